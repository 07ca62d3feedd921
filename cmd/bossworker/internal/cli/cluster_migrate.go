package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/bossworker/bossworker/boss/cluster"
)

func newMigrateCommand() *cobra.Command {
	var options cluster.Options
	output := new(control)
	cmd := &cobra.Command{
		Use:   "migrate --nats URL [flags]",
		Short: "Convert a cluster's queue from the first release's format",
		Long: `Convert a cluster's queue from the first release's format, and keep all its jobs.

Stop the old bosses first. They cannot use the queue afterwards, and that cannot be
undone. If the command is interrupted, run it again.`,
		Example:               `  bossworker migrate --nats tls://a.example.com --nats-creds boss.creds`,
		DisableFlagsInUseLine: true,
		Args:                  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case options.URL == "":
				return errors.New("migrate is for a cluster, and needs --nats URL; a lone daemon converts its state when it starts")
			case options.Name == "":
				return errors.New("--queue cannot be empty")
			}
			options.User, options.Password = takeLogin()
			changed, err := cluster.Migrate(cmd.Context(), options)
			if err != nil {
				return err
			}
			line := fmt.Sprintf("the queue %q has the current format already", options.Name)
			if changed {
				line = fmt.Sprintf("migrated the queue %q: new bosses can start, and old ones can no longer use it", options.Name)
			}
			return output.print(line, map[string]bool{"migrated": changed})
		},
	}
	fs := cmd.Flags()
	fs.SortFlags = false
	fs.StringVar(&options.URL, "nats", "", "the queue is on the NATS servers at `URL`,URL...")
	fs.StringVar(&options.Name, "queue", cluster.DefaultName, "the queue's `NAME`")
	registerLogin(fs, &options)
	fs.BoolVar(&output.json, "json", false, "print the result as JSON")
	return cmd
}
