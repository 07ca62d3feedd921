package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/bossworker/bossworker/client"
)

func newCancelCommand() *cobra.Command {
	var at socket
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "cancel [flags] ID...",
		Short: "Stop some of the daemon's jobs",
		Long: `Stop some of the daemon's jobs, and print how each has ended.

An ID may be a range, such as 5-9. A job that had started is then "cancelled", and
one that had not is "skipped". One that had ended already stays as it was.`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			ids, err := parseIDs(args)
			if err == nil && len(ids) == 0 {
				err = errors.New("give the ids of the jobs to cancel; bossworker status lists them")
			}
			if err != nil {
				return err
			}
			return at.use(func(pool *client.Pool) error {
				if err := pool.Cancel(cmd.Context(), ids...); err != nil {
					return err
				}
				out := bufio.NewWriter(os.Stdout)
				return cmp.Or(eachRecord(cmd.Context(), pool, client.Query{IDs: ids, Values: asJSON}, func(r client.Record) error {
					if asJSON {
						return jsonEncoder(out).Encode(view(r))
					}
					_, err := fmt.Fprintln(out, r.ID, client.StatusOf(r.Err))
					return err
				}), out.Flush())
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object a line for every job")
	at.register(cmd)
	return cmd
}
