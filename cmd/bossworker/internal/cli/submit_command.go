package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/graph"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/input"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/command"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/template"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// A commandKind makes the jobs of commands that have the same flags.
type commandKind struct {
	flags jobFlags
	task  client.Task[command.Stored, command.Exit]
	base  command.Stored
}

// newCommandKind also puts the environment into the submission, as its secret.
func (s *submission) newCommandKind(flags jobFlags) (*commandKind, error) {
	if s.filing.Secret == nil {
		env, err := command.CallerEnvironment(s.pool.InCluster(), s.options.env)
		if err != nil {
			return nil, err
		}
		s.filing.Secret = env
	}
	var here command.Job
	if err := here.FromHere(); err != nil {
		return nil, err
	}
	base := command.Stored{Dir: here.Dir, Umask: here.Umask, Grace: flags.commandGrace(), MaxMemory: flags.maxMemory}
	base.Origin.Passed = s.options.env
	return &commandKind{flags: flags, task: command.StoredTask.With(flags.commandOptions()), base: base}, nil
}

// job returns a job that runs argv, which lists show as line.
func (k *commandKind) job(argv []string, line string, digests map[string][]byte) command.Stored {
	job := k.base
	job.Argv, job.Origin.Digests = argv, digests
	if line != template.Join(argv) {
		job.Origin.Line = line
	}
	return job
}

// literalJob is job for a command without placeholders. One word is a shell line.
func (k *commandKind) literalJob(words []string, shell string) (command.Stored, error) {
	if words[0] == "" {
		return command.Stored{}, errors.New("the command is empty")
	}
	argv, err := template.Literal(words, shell)
	line := words[0]
	if len(words) > 1 {
		line = template.Join(words)
	}
	return k.job(argv, line, command.Digests(template.VariablesOf(line), k.base.Origin.Passed)), err
}

func (k *commandKind) placement() client.Placement {
	return client.Placement{Label: k.flags.label, NotBefore: k.flags.notBefore}
}

func (s *submission) submitCommand(ctx context.Context, words []string) error {
	kind, err := s.newCommandKind(s.options.job)
	if err != nil {
		return err
	}
	job, err := kind.literalJob(words, s.options.command.Shell)
	if err != nil {
		return err
	}
	var jobs client.Graph
	if _, err := kind.task.AddTo(&jobs, job, client.Placement{}); err != nil {
		return err
	}
	s.shareFlags()
	return s.store(ctx, &jobs)
}

// shareFlags gives all jobs the label and the time of the command line.
func (s *submission) shareFlags() {
	flags := &s.options.job
	s.filing.Label, s.filing.NotBefore = flags.label, flags.notBefore
	flags.remarkTime("")
}

// submitBatch submits a command for each input, or none if any input is refused.
func (s *submission) submitBatch(ctx context.Context, args []string) error {
	kind, err := s.newCommandKind(s.options.job)
	if err != nil {
		return err
	}
	plan, err := run.NewPlan(&s.options.input, &s.options.command, args)
	if err != nil {
		return err
	}
	var jobs client.Graph
	digests := command.Digests(plan.Command.Variables(), s.options.env)
	count := 0
	for batch, err := range plan.Batches(nil) {
		if err != nil {
			return fmt.Errorf("nothing was submitted: %w", err)
		}
		if len(plan.Command.Words) == 0 { // each input is a command
			digests = command.Digests(template.VariablesOf(batch.String()), s.options.env)
		}
		argv, err := plan.Argv(batch)
		if err == nil {
			line, _ := plan.Show(batch) // it fails only if Argv does
			_, err = kind.task.AddTo(&jobs, kind.job(argv, line, digests), client.Placement{})
		}
		if err != nil {
			return fmt.Errorf("nothing was submitted: job %d (%s): %w", batch.Seq, text.Clip(batch.String(), 200), err)
		}
		count++
	}
	if notes := plan.Notes(); len(notes) > 0 {
		remark("%s", strings.Join(notes, "; "))
	}
	if count == 0 {
		remark("there are no inputs, so nothing was submitted")
		return nil
	}
	s.shareFlags()
	return s.store(ctx, &jobs)
}

// submitGraph submits the jobs of --graph, and reports their ids in the order of its lines.
func (s *submission) submitGraph(ctx context.Context) error {
	lines, err := input.OpenLines(s.options.graph)
	if err != nil {
		return err
	}
	listed, order, err := graph.Read(lines)
	if err != nil {
		return fmt.Errorf("nothing was submitted: %w", err)
	}
	if len(listed) == 0 {
		remark("the graph is empty, so nothing was submitted")
		return nil
	}
	b := &graphBuilder{submission: s, nodes: make([]client.Node, len(listed)), kinds: map[string]*commandKind{}}
	for _, position := range order {
		b.nodes[position], err = b.add(&listed[position])
		if err != nil {
			return fmt.Errorf("nothing was submitted: line %d: %w", listed[position].Line, err)
		}
	}
	receipt, err := s.enqueue(ctx, &b.jobs)
	if err != nil {
		return err
	}
	if len(receipt.IDs) != len(listed) { // the key is that of other jobs
		return s.report(receipt.IDs, nil)
	}
	ids, names := make([]client.JobID, len(listed)), make([]string, len(listed))
	for position, node := range b.nodes {
		ids[position], names[position] = receipt.IDs[node], listed[position].Name
	}
	return s.report(ids, names)
}

// A graphBuilder turns the lines of a graph into jobs.
type graphBuilder struct {
	submission *submission
	jobs       client.Graph
	nodes      []client.Node           // of the lines that have been added, by position
	kinds      map[string]*commandKind // by a line's options
}

func (b *graphBuilder) add(line *graph.Job) (client.Node, error) {
	kind, err := b.kindOf(line)
	if err != nil {
		return 0, err
	}
	words := line.Words
	if line.ShellLine != "" {
		words = []string{line.ShellLine}
	}
	var job command.Stored
	if len(line.Words) == 1 { // a program without arguments, which meets no shell
		job = kind.job(words, template.Join(words), command.Digests(kind.base.Origin.Passed))
	} else {
		job, err = kind.literalJob(words, b.submission.options.command.Shell)
	}
	if err != nil {
		return 0, err
	}
	job.Origin.Name = line.Name
	placement := kind.placement()
	placement.After, placement.AfterEnd = b.nodesOf(line.After), b.nodesOf(line.AfterEnd)
	return kind.task.AddTo(&b.jobs, job, placement)
}

func (b *graphBuilder) kindOf(line *graph.Job) (*commandKind, error) {
	options := fmt.Sprintf("%q", line.Options)
	if kind := b.kinds[options]; kind != nil {
		return kind, nil
	}
	flags, err := b.submission.options.job.with(line.Options)
	if err != nil {
		return nil, err
	}
	flags.remarkTime(fmt.Sprintf("line %d is ", line.Line))
	b.kinds[options], err = b.submission.newCommandKind(flags)
	return b.kinds[options], err
}

func (b *graphBuilder) nodesOf(positions []int) []client.Node {
	nodes := make([]client.Node, len(positions))
	for i, position := range positions {
		nodes[i] = b.nodes[position]
	}
	return nodes
}
