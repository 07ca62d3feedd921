package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/command"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/template"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// A commandKind makes the jobs of commands that have the same flags.
type commandKind struct {
	flags     jobFlags
	resources *run.Resources
	task      client.Task[command.Stored, command.Exit]
	base      command.Stored
}

// newCommandKind also puts the environment into the submission, as its secret. Inputs
// describes what the placeholders in the flags can name.
func (s *submission) newCommandKind(flags jobFlags, inputs template.Config) (*commandKind, error) {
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
	resources, err := flags.resources.Parse(inputs)
	if err != nil {
		return nil, err
	}
	task := run.WithResources(command.StoredTask.With(flags.commandOptions()), resources,
		func(job command.Stored) (string, client.Needs) { return job.Key, job.Needs })
	return &commandKind{flags: flags, resources: resources, task: task, base: base}, nil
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

// add gives a job the key and the needs for its inputs, and adds it to jobs.
func (k *commandKind) add(jobs *client.Graph, job command.Stored, inputs run.Batch, placement client.Placement) (_ client.Node, err error) {
	job.Key, job.Needs, err = k.resources.Of(inputs.Seq, inputs.Rows)
	if err != nil {
		return 0, err
	}
	return k.task.AddTo(jobs, job, placement)
}

var noInputs = run.Batch{Seq: 1}

func (s *submission) submitCommand(ctx context.Context, words []string) error {
	kind, err := s.newCommandKind(s.options.job, template.Config{})
	if err != nil {
		return err
	}
	job, err := kind.literalJob(words, s.options.command.Shell)
	if err == nil && !s.options.command.PassOperators {
		err = template.RefuseShellSyntax(words)
	}
	if err != nil {
		return err
	}
	var jobs client.Graph
	if _, err := kind.add(&jobs, job, noInputs, client.Placement{}); err != nil {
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
	plan, err := run.NewPlan(&s.options.input, &s.options.command, args)
	if err != nil {
		return err
	}
	kind, err := s.newCommandKind(s.options.job, plan.Command.Config)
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
			_, err = kind.add(&jobs, kind.job(argv, line, digests), batch, client.Placement{})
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
