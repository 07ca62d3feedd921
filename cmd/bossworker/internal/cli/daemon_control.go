package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// A control is a command that changes the daemon or some of its jobs.
type control struct {
	socket    socket
	selection selection
	json      bool
}

func (c *control) command(use, short, long string, run func(*cobra.Command, []string) error) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Long: long, DisableFlagsInUseLine: true, RunE: run}
	cmd.Flags().BoolVar(&c.json, "json", false, "print the result as JSON")
	c.socket.register(cmd)
	return cmd
}

// jobsCommand is command for a control that takes a selection.
func (c *control) jobsCommand(use, short, long string, run func(*cobra.Command, []string) error) *cobra.Command {
	cmd := c.command(use, short, long+selectionHelp, run)
	c.selection.register(cmd.Flags())
	return cmd
}

// print writes a control's result: a line, or under --json a value.
func (c *control) print(line string, value any) error {
	if c.json {
		return driver.NewJSONWriter(os.Stdout).Value(value)
	}
	_, err := fmt.Println(line)
	return err
}

// A jobsAction is a control of jobs, with the words that report it.
type jobsAction struct {
	apply func(*client.Pool, context.Context, client.Selection) (client.Change, error)
	done  string // as in "paused"
	// To name a job in one of the states refused is an error, and why says why.
	refused []client.State
	why     string
	// always makes it an error however the job was selected.
	always bool
}

// change applies an action to the selected jobs, and reports what it did and did not do.
func (c *control) change(ctx context.Context, pool *client.Pool, action jobsAction) error {
	if err := c.selection.checkLabels(ctx, pool); err != nil {
		return err
	}
	change, err := action.apply(pool, ctx, c.selection.forControl())
	if err != nil {
		return err
	}
	line := action.done + " " + text.Count(len(change.Changed), "job")
	if len(change.Changed) > 0 {
		line += ": " + formatIDs(change.Changed)
	}
	none := []client.JobID{} // not null in JSON
	err = c.print(line, map[string][]client.JobID{"changed": append(none, change.Changed...), "unchanged": append(none, change.Unchanged...)})
	if err != nil || len(change.Unchanged) == 0 || !c.selection.exact() && !action.always {
		return err
	}
	missed := change.Unchanged
	if action.refused != nil {
		missed, err = findIDs(ctx, pool, client.Query{IDs: missed, Filter: client.Filter{States: action.refused}})
	}
	if err != nil || len(missed) == 0 {
		return err
	}
	remark("not %s, since %s: %s", action.done, action.why, nameJobs(missed))
	return errIncomplete
}

func (c *control) dialAndChange(ctx context.Context, action jobsAction) error {
	return c.socket.use(func(pool *client.Pool) error { return c.change(ctx, pool, action) })
}

var onlyEnded = []client.State{client.Ended}

func newCancelCommand() *cobra.Command {
	c := new(control)
	return c.jobsCommand("cancel [flags] ID...", "Stop some of the daemon's jobs", `Stop some of the daemon's jobs, and print how each has ended.

A job that had started is then "cancelled", and one that had not is "skipped". One
that had ended already stays as it was.`, func(cmd *cobra.Command, args []string) error {
		if err := c.selection.require(args, "cancel"); err != nil {
			return err
		}
		return c.socket.use(func(pool *client.Pool) error { return c.cancel(cmd.Context(), pool) })
	})
}

func (c *control) cancel(ctx context.Context, pool *client.Pool) error {
	if err := c.selection.checkLabels(ctx, pool); err != nil {
		return err
	}
	change, err := pool.CancelJobs(ctx, c.selection.forControl())
	if err != nil {
		return err
	}
	shown := change.Changed
	if c.selection.exact() {
		shown = c.selection.ids
	}
	if len(shown) == 0 {
		remark("no unfinished job is selected")
		return nil
	}
	out := bufio.NewWriter(os.Stdout)
	asJSON := driver.NewJSONWriter(out)
	err = eachRecord(ctx, pool, client.Query{IDs: shown, Values: c.json}, func(r client.Record) error {
		if c.json {
			return asJSON.Value(view(r))
		}
		_, err := fmt.Fprintln(out, r.ID, statusName(r))
		return err
	})
	return cmp.Or(err, out.Flush())
}

func newPauseCommand() *cobra.Command {
	c := new(control)
	return c.jobsCommand("pause [flags] [ID...]", "Keep the daemon's queue, or some jobs, from starting",
		`Keep some jobs from starting until they are resumed; with no selection, the whole
queue. Running jobs finish, and submissions are still accepted.`, func(cmd *cobra.Command, args []string) error {
			if err := c.selection.parse(args); err != nil {
				return err
			}
			if !c.selection.empty() {
				return c.dialAndChange(cmd.Context(), jobsAction{apply: (*client.Pool).PauseJobs, done: "paused", refused: onlyEnded, why: "already ended"})
			}
			return c.socket.use(func(pool *client.Pool) error {
				if err := pool.PauseQueue(cmd.Context()); err != nil {
					return err
				}
				return c.print("paused the queue", map[string]bool{"paused": true})
			})
		})
}

func newResumeCommand() *cobra.Command {
	c := new(control)
	return c.jobsCommand("resume [flags] [ID...]", "Undo pause",
		"Let paused jobs start; with no selection, the paused queue; with --all, both.", func(cmd *cobra.Command, args []string) error {
			if err := c.selection.parse(args); err != nil {
				return err
			}
			return c.socket.use(func(pool *client.Pool) error { return c.resume(cmd.Context(), pool) })
		})
}

func (c *control) resume(ctx context.Context, pool *client.Pool) (err error) {
	wholeQueue := len(c.selection.ids) == 0 && !c.selection.filtered()
	if wholeQueue {
		if err := pool.ResumeQueue(ctx); err != nil {
			return err
		}
	}
	if c.selection.empty() {
		err = c.print("resumed the queue", map[string]bool{"paused": false})
	} else {
		err = c.change(ctx, pool, jobsAction{apply: (*client.Pool).ResumeJobs, done: "resumed", refused: onlyEnded, why: "already ended"})
	}
	status, _ := pool.Status(ctx) // it only adds a hint
	if status.QueuePaused {
		remark("the queue is still paused; `bossworker resume` resumes it")
	} else if c.selection.empty() && status.Paused > 0 {
		remark("still paused one by one: %s; `bossworker resume --all` resumes every job", text.Count(status.Paused, "job"))
	}
	return err
}

func newPriorityCommand() *cobra.Command {
	c := new(control)
	cmd := c.jobsCommand("priority [flags] N ID...", "Change the priority of some of the daemon's jobs",
		"Give unfinished jobs the priority N. They start before waiting jobs with a lower one.", func(cmd *cobra.Command, args []string) error {
			args, err := parseFlagsAroundNegative(cmd, args)
			if err != nil {
				return err
			}
			if help, _ := cmd.Flags().GetBool("help"); help {
				return cmd.Help()
			}
			if len(args) == 0 {
				return errors.New("give a priority and the jobs, as in: bossworker priority 5 12-14")
			}
			priority, err := strconv.Atoi(args[0])
			if err != nil {
				return fmt.Errorf("the priority %q is not a whole number", args[0])
			}
			if err := c.selection.require(args[1:], "prioritize"); err != nil {
				return err
			}
			apply := func(pool *client.Pool, ctx context.Context, s client.Selection) (client.Change, error) {
				return pool.PrioritizeJobs(ctx, s, priority)
			}
			return c.dialAndChange(cmd.Context(), jobsAction{apply: apply, done: "prioritized", refused: onlyEnded, why: "already ended"})
		})
	cmd.DisableFlagParsing = true
	return cmd
}

// parseFlagsAroundNegative returns the arguments that are not flags. A negative number,
// which would be taken for one, comes first.
func parseFlagsAroundNegative(cmd *cobra.Command, args []string) ([]string, error) {
	var number []string
	if at := slices.IndexFunc(args, regexp.MustCompile(`^-\d+$`).MatchString); at >= 0 {
		number = []string{args[at]}
		args = slices.Concat(args[:at], args[at+1:])
	}
	if err := cmd.Flags().Parse(args); err != nil {
		return nil, explainFlag(cmd, err)
	}
	return append(number, cmd.Flags().Args()...), nil
}

func newRemoveCommand() *cobra.Command {
	c := new(control)
	return c.jobsCommand("remove [flags] ID...", "Delete some of the daemon's jobs",
		`Delete jobs with their output and key. Those that wait never start, and those that
are running are left alone.`, func(cmd *cobra.Command, args []string) error {
			if err := c.selection.require(args, "remove"); err != nil {
				return err
			}
			return c.dialAndChange(cmd.Context(), jobsAction{apply: (*client.Pool).RemoveJobs, done: "removed", why: "still running (cancel first)", always: true})
		})
}
