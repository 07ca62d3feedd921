package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver/report"
)

// waitFlags are those of wait that submit has too.
type waitFlags struct {
	socket              socket
	json, quiet         bool
	keepOrder           bool
	deadline, reconnect time.Duration
	report              string
}

func (f *waitFlags) register(cmd *cobra.Command) {
	fs := cmd.Flags()
	f.reconnect = time.Minute
	fs.Var(driver.Duration(&f.reconnect), "reconnect", "if the daemon goes away, wait this `TIME` for its restart")
	fs.StringVar(&f.report, "report", "", "write a report of the jobs to `FILE.html`")
	fs.BoolVar(&f.json, "json", false, "print one JSON object a line for every job")
	fs.BoolVarP(&f.quiet, "quiet", "q", false, "no progress bar, and no summary unless something failed")
	f.socket.register(cmd)
}

func (f *waitFlags) check() error {
	if f.report == "" {
		return nil
	}
	return report.Check(f.report)
}

func newWaitCommand() *cobra.Command {
	var (
		flags      waitFlags
		selected   selection
		unfinished bool
	)
	cmd := &cobra.Command{
		Use:   "wait [flags] [ID...]",
		Short: "Wait for the daemon's jobs, and print their results",
		Long: `Wait for the daemon's jobs, and print each one's result when it has ended. With no
selection, it is every job that the daemon keeps. To stop waiting does not stop the jobs.

Exit status: 0 all were ok; 1 some were not, or output is missing; 124 the deadline passed.` + selectionHelp,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := cmp.Or(selected.parse(args), flags.check()); err != nil {
				return err
			}
			return flags.awaitSelected(cmd.Context(), &selected, unfinished)
		},
	}
	fs := cmd.Flags()
	fs.SortFlags = false
	selected.register(fs)
	fs.BoolVar(&unfinished, "unfinished", false, "leave out the jobs that have ended already")
	fs.Var(driver.Duration(&flags.deadline), "deadline", "stop waiting after this `TIME`, and exit 124")
	fs.BoolVarP(&flags.keepOrder, "keep-order", "k", false, "wait for all, and then print them in the order of their ids")
	_ = fs.SetAnnotation("deadline", elsewhere, []string{"timeout"})
	flags.register(cmd)
	return cmd
}

// awaitSelected prints the results of the jobs that a selection has now. A restart of the
// daemon is waited for from the first request on.
func (f *waitFlags) awaitSelected(ctx context.Context, selected *selection, unfinished bool) error {
	query := selected.query()
	query.Unfinished = unfinished
	pool, err := f.socket.dial()
	for {
		if errors.Is(err, client.ErrClosed) {
			pool, err = f.redial(ctx, os.Stderr)
		}
		if err != nil {
			return err
		}
		var ids []client.JobID
		ids, err = findIDs(ctx, pool, query)
		if err == nil {
			err = selected.checkLabels(ctx, pool)
		}
		if err == nil {
			return f.await(ctx, pool, ids)
		}
		_ = pool.Close()
	}
}
