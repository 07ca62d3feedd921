package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

type submitOptions struct {
	job             jobFlags
	waiting         waitFlags
	input           run.InputFlags
	command         run.CommandFlags
	inputFlags      *pflag.FlagSet // the flags of those two
	task, graph     string
	key             string
	after, afterEnd []client.JobID
	env             []string
	wait            bool
}

func newSubmitCommand() *cobra.Command {
	o := &submitOptions{job: defaultJobFlags(), inputFlags: pflag.NewFlagSet("inputs", pflag.ContinueOnError)}
	cmd := &cobra.Command{
		Use:   "submit [flags] {COMMAND... [::: INPUT...] | --graph FILE | --task NAME}",
		Short: "Give the daemon jobs, and print their ids",
		Long: `Give the daemon jobs, and print their ids once all are on disk.

A command runs in this directory, with this environment. Several words meet no
shell; a single word is a shell line. Flags end at the first command word.

With inputs (":::", "::::" or -a FILE) there is a job for each, with the placeholders
of run. Without them, braces are text; so is ":::" in a command that follows "--".

With --graph, each line of FILE is a job, as in
  {"name": "test", "command": "make test", "after": ["build"], "timeout": "5m"}

With --task, each line of stdin is the JSON input of one job.`,
		Example: `  id=$(bossworker submit --timeout 2h make release)
  bossworker submit --after "$id" --at 02:00 ./publish
  bossworker submit --label logs gzip {} ::: *.log
  jq -c '.[]' images.json | bossworker submit --task resize --wait`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			source, err := o.source(cmd, args)
			if err != nil {
				return err
			}
			return o.waiting.socket.use(func(pool *client.Pool) error { return o.submit(cmd.Context(), pool, source) })
		},
	}
	fs := cmd.Flags()
	fs.SetInterspersed(false)
	fs.SortFlags = false
	driver.Group(fs, "Jobs", func() {
		fs.StringVar(&o.graph, "graph", "", "submit the commands in `FILE`, a JSON object a line (- is stdin)")
		fs.StringVar(&o.task, "task", "", "submit jobs of the workers' task `NAME`, with JSON inputs from stdin")
		o.job.register(fs)
		fs.Func("after", "start when the jobs `IDS` were ok, and skip if one was not", idsFlag(&o.after))
		fs.Func("after-end", "start when the jobs `IDS` have ended, ok or not", idsFlag(&o.afterEnd))
		fs.StringVar(&o.key, "key", "", "if jobs with this `KEY` are kept, print their ids and submit nothing")
		fs.StringSliceVar(&o.env, "env", nil, "in a cluster, pass on the variable `NAME`; no others travel")
	})
	o.inputFlags.SortFlags = false
	o.input.Register(o.inputFlags)
	o.command.Register(o.inputFlags)
	driver.Group(fs, "Inputs", func() { fs.AddFlagSet(o.inputFlags) })
	fs.BoolVar(&o.wait, "wait", false, "print the results instead of the ids, and exit as wait does")
	o.waiting.register(cmd)
	return cmd
}

func idsFlag(ids *[]client.JobID) func(string) error {
	return func(value string) error {
		parsed, err := parseIDs([]string{value})
		*ids = append(*ids, parsed...)
		return err
	}
}

// A jobSource stores the jobs of one of submit's forms.
type jobSource func(context.Context, *submission) error

// source checks the command line, and returns the form that it has.
func (o *submitOptions) source(cmd *cobra.Command, args []string) (jobSource, error) {
	forms := slices.DeleteFunc([]bool{len(args)+len(o.input.Files) > 0, o.graph != "", o.task != ""}, func(given bool) bool { return !given })
	switch flags := cmd.Flags(); {
	case len(forms) != 1 || !utf8.ValidString(o.task):
		return nil, errors.New("give either a command or --task NAME or --graph FILE; " + advice(cmd, "", nil))
	case o.task != "" && len(o.env) > 0:
		return nil, errors.New("--env is for a command; a task has the environment of its worker")
	case o.task != "" && (o.job.maxMemory > 0 || flags.Changed("shell")):
		return nil, errors.New("--max-memory and --shell are for a command, not for --task")
	case flags.Changed("key") && o.key == "":
		return nil, errors.New("--key is empty")
	case flags.Changed("at") && flags.Changed("in"):
		return nil, errors.New("give either --at or --in")
	case o.waiting.report != "" && !o.wait:
		return nil, errors.New("--report needs --wait")
	}
	if err := cmp.Or(o.job.check(), o.waiting.check()); err != nil {
		return nil, err
	}
	literal := cmd.ArgsLenAtDash() >= 0 && run.HasInputs(args)
	switch {
	case literal && len(o.input.Files) > 0:
		return nil, errors.New(`with -a, ":::" cannot follow "--"; leave out "--" to make it a list of inputs`)
	case literal:
		remark(`":::" is text in a command that follows "--"; leave out "--" to submit a job for each input`)
	case len(o.input.Files) > 0 || run.HasInputs(args):
		return func(ctx context.Context, s *submission) error { return s.submitBatch(ctx, args) }, nil
	}
	if err := o.refuseInputFlags(); err != nil {
		return nil, err
	}
	switch {
	case o.task != "":
		return func(ctx context.Context, s *submission) error { return s.submitTask(ctx) }, nil
	case o.graph != "":
		return func(ctx context.Context, s *submission) error { return s.submitGraph(ctx) }, nil
	default:
		return func(ctx context.Context, s *submission) error { return s.submitCommand(ctx, args) }, nil
	}
}

func (o *submitOptions) refuseInputFlags() (err error) {
	o.inputFlags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && flag.Name != "shell" && flag.Name != "pass-operators" {
			err = fmt.Errorf(`--%s is for a command with inputs: give ":::" or -a FILE, where - is stdin`, flag.Name)
		}
	})
	return err
}

// A submission is one submit under way.
type submission struct {
	options *submitOptions
	pool    *client.Pool
	filing  client.Filing
	ids     []client.JobID // accepted so far, under --wait
	out     *bufio.Writer
	json    *driver.JSONWriter
}

func (o *submitOptions) submit(ctx context.Context, pool *client.Pool, source jobSource) error {
	s := &submission{options: o, pool: pool, out: bufio.NewWriter(os.Stdout)}
	s.json = driver.NewJSONWriter(s.out)
	s.filing = client.Filing{Key: o.key, After: o.after, AfterEnd: o.afterEnd, WholeOutput: o.wait}
	err := source(ctx, s)
	if !o.wait || len(s.ids) == 0 {
		return err
	}
	if err != nil {
		return fmt.Errorf("%w\nthe %s before that will run; the first is %d", err, text.Count(len(s.ids), "job"), s.ids[0])
	}
	// The results of a task do not say whose they are.
	o.waiting.keepOrder = !o.waiting.json && o.task != "" && len(s.ids) > 1
	slices.Sort(s.ids)
	return o.waiting.await(ctx, pool, s.ids)
}

// enqueue stores jobs, all or none.
func (s *submission) enqueue(ctx context.Context, jobs *client.Graph) (client.Receipt, error) {
	receipt, err := s.pool.EnqueueGraph(ctx, s.filing, jobs)
	if errors.Is(err, client.ErrClosed) {
		return receipt, errors.New("the daemon went away before it answered, and may have accepted the submission; with --key it is safe to submit again")
	}
	if err == nil && receipt.Existing {
		s.remarkExisting(ctx, receipt.IDs)
	}
	return receipt, err
}

// store is enqueue, and reports the ids.
func (s *submission) store(ctx context.Context, jobs *client.Graph) error {
	receipt, err := s.enqueue(ctx, jobs)
	if err != nil {
		return err
	}
	return s.report(receipt.IDs, nil)
}

// remarkExisting says what has become of the earlier jobs that have the key.
func (s *submission) remarkExisting(ctx context.Context, ids []client.JobID) {
	notOK := client.Filter{Statuses: allStatuses[1:]}
	var failed []client.JobID
	var first string
	_ = eachRecord(ctx, s.pool, client.Query{IDs: ids, Filter: notOK}, func(r client.Record) error { // it only adds to the remark
		failed = append(failed, r.ID)
		first = cmp.Or(first, statusName(r))
		return nil
	})
	message := "nothing was submitted: the key is that of " + nameJobs(ids)
	switch {
	case len(failed) == 0 && s.options.waiting.quiet:
	case len(failed) == 0:
		remark("%s", message)
	case len(ids) == 1:
		remark("%s, which ended as %s; `bossworker retry %d` runs it again, and `remove` frees the key", message, first, ids[0])
	default:
		remark("%s, of which %d failed or did not finish; `bossworker retry` runs %s again", message, len(failed), nameJobs(failed))
	}
}

// report prints the ids of jobs that are on disk, or under --wait keeps them. Names,
// unless nil, are those of the jobs in their graph.
func (s *submission) report(ids []client.JobID, names []string) error {
	if s.options.wait {
		s.ids = append(s.ids, ids...)
		return nil
	}
	for i, id := range ids {
		if !s.options.waiting.json {
			fmt.Fprintln(s.out, id)
			continue
		}
		fields := []driver.Field{{Name: "id", Value: id}}
		if names != nil && names[i] != "" {
			fields = append(fields, driver.Field{Name: "name", Value: names[i]})
		}
		_ = s.json.Object(fields...) // Flush reports a failure
	}
	return s.out.Flush()
}
