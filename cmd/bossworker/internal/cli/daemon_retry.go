package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/command"
)

func newRetryCommand() *cobra.Command {
	c := new(control)
	return c.jobsCommand("retry [flags] ID...", "Run some of the daemon's finished jobs again",
		`Run finished jobs again, with the jobs that were skipped for them. Each keeps its id,
command, directory and options, and gets this environment. If a variable that a command
names has changed since it was submitted, nothing is retried.`, func(cmd *cobra.Command, args []string) error {
			if err := c.selection.require(args, "retry"); err != nil {
				return err
			}
			return c.dialAndChange(cmd.Context(), jobsAction{apply: retryFromHere, done: "retried", why: "not yet ended"})
		})
}

// retryFromHere retries jobs with this process's environment, if that suits them all.
func retryFromHere(pool *client.Pool, ctx context.Context, selected client.Selection) (client.Change, error) { //nolint:revive // the order of a method expression
	selected.DryRun = true
	planned, err := pool.RetryJobs(ctx, selected, command.Environment{})
	if err != nil || len(planned.Changed) == 0 {
		return planned, err
	}
	passed := map[string]bool{}
	err = eachRecord(ctx, pool, client.Query{IDs: planned.Changed, Values: true}, func(r client.Record) error {
		if r.Task != command.TaskName {
			return nil
		}
		origin := command.StoredTask.Result(r).In.Origin
		if name := origin.Changed(pool.InCluster()); name != "" {
			return fmt.Errorf("nothing was retried: job %d uses $%s, which was different when it was submitted; set it as it was, or submit a new job", r.ID, name)
		}
		for _, name := range origin.Passed {
			passed[name] = true
		}
		return nil
	})
	if err != nil {
		return client.Change{}, err
	}
	env, err := command.CallerEnvironment(pool.InCluster(), slices.Sorted(maps.Keys(passed)))
	if err != nil {
		return client.Change{}, err
	}
	// Only the jobs that were checked, whatever the selection would match by now.
	change, err := pool.RetryJobs(ctx, client.Selection{IDs: planned.Changed}, env)
	change.Unchanged = append(change.Unchanged, planned.Unchanged...)
	slices.Sort(change.Unchanged)
	return change, err
}
