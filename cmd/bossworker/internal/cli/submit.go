package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/command"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/template"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

type submitOptions struct {
	waitOptions
	options   client.Options
	task, key string
	grace     time.Duration
	wait      bool
	env       passedNames

	ids []client.JobID // accepted so far, under --wait
	out *bufio.Writer
}

func newSubmitCommand() *cobra.Command {
	o := &submitOptions{options: client.Options{Backoff: driver.FirstBackoff}, grace: time.Second}
	cmd := &cobra.Command{
		Use:   "submit [flags] {COMMAND... | --task NAME}",
		Short: "Give the daemon a job, and print its id",
		Long: `Give the daemon a job, and print its id once the job is on disk.

The command runs in this directory, with this environment. Several words meet no
shell; a single word is a line for /bin/sh. Flags end at the first command word.

With --task, each line of stdin is the JSON input of one job.`,
		Example: `  id=$(bossworker submit --timeout 2h -- make release)
  bossworker submit --key backup-$(date +%F) --attempts 3 -- ./backup
  jq -c '.[]' images.json | bossworker submit --task resize --wait`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch flags := cmd.Flags(); {
			case (len(args) == 0) == (o.task == "") || !utf8.ValidString(o.task):
				return errors.New("give either a command or --task NAME; " + advice(cmd, "", nil))
			case o.task != "" && len(o.env) > 0:
				return errors.New("--env is for a command; a task has the environment of its worker")
			case o.options.Attempts < 1:
				return errors.New("--attempts must be 1 or more")
			case flags.Changed("key") && o.key == "":
				return errors.New("--key is empty")
			}
			return o.use(func(pool *client.Pool) error { return o.submit(cmd.Context(), pool, args) })
		},
	}
	fs := cmd.Flags()
	fs.SetInterspersed(false)
	fs.SortFlags = false
	fs.StringVar(&o.task, "task", "", "submit jobs of the workers' task `NAME`, with JSON inputs from stdin")
	fs.Var(driver.Duration(&o.options.Timeout), "timeout", "stop the job after this `TIME`: 1.5 (seconds) or 1m30s")
	fs.Var(driver.Duration(&o.grace), "grace", "`TIME` from SIGTERM to SIGKILL when a command is stopped")
	fs.IntVar(&o.options.Attempts, "attempts", 1, "try the job up to `N` times")
	fs.IntVar(&o.options.Priority, "priority", 0, "start before waiting jobs with a lower `N`")
	fs.BoolVar(&o.options.Idempotent, "idempotent", false, "the job may run again if the daemon dies during it")
	fs.StringVar(&o.key, "key", "", "if a job with this `KEY` is kept, print its id and submit nothing")
	o.env.register(fs)
	fs.BoolVar(&o.wait, "wait", false, "print the result instead of the id, and exit as wait does")
	o.register(cmd)
	return cmd
}

func (o *submitOptions) submit(ctx context.Context, pool *client.Pool, words []string) (err error) {
	o.out = bufio.NewWriter(os.Stdout)
	if o.task != "" {
		err = o.submitLines(ctx, pool)
	} else {
		err = o.submitCommand(ctx, pool, words)
	}
	if !o.wait || len(o.ids) == 0 {
		return err
	}
	if err != nil {
		return fmt.Errorf("%w\nthe %s before that will run; the first is %d", err, text.Count(len(o.ids), "job"), o.ids[0])
	}
	// Plain outputs do not say whose they are.
	o.keepOrder = !o.json && len(o.ids) > 1
	return o.await(ctx, pool, o.ids)
}

func (o *submitOptions) submitCommand(ctx context.Context, pool *client.Pool, words []string) error {
	job, label := command.Job{Argv: words, Grace: o.grace}, template.Join(words)
	if len(words) == 1 {
		job.Argv, label = []string{"/bin/sh", "-c", words[0]}, words[0]
	}
	if label == "" {
		return errors.New("the command is empty")
	}
	if err := errors.Join(fromHere(&job), o.env.pass(&job, pool.InCluster())); err != nil {
		return err
	}
	return o.accepted(command.Task.With(o.options).Enqueue(ctx, pool, client.Filing{Key: o.key, Label: text.Clip(label, 4000), Private: true}, job))
}

// accepted reports the ids of jobs that are on disk.
func (o *submitOptions) accepted(ids []client.JobID, err error) error {
	switch {
	case errors.Is(err, client.ErrClosed):
		return errors.New("the daemon went away before it answered, and may have accepted the submission; with --key it is safe to submit again")
	case err != nil:
		return err
	case o.wait:
		o.ids = append(o.ids, ids...)
		return nil
	}
	format := "%d\n"
	if o.json {
		format = `{"id":%d}` + "\n"
	}
	for _, id := range ids {
		fmt.Fprintf(o.out, format, id)
	}
	return o.out.Flush()
}
