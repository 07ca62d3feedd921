// Package run is the engine of `bossworker run`. Its inputs and its plan, which
// makes commands from them, also serve the other commands that take inputs.
package run

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"math"
	"strings"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/joblog"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/command"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/output"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/template"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// Options are what the flags of `bossworker run` say.
type Options struct {
	Shared  driver.Flags
	Input   InputFlags
	Command CommandFlags
	Log     joblog.Flags

	Tag, LineBuffer, DryRun bool
	Grace                   time.Duration
	MaxMemory               int64

	// Dial, if not nil, gives a pool on a daemon.
	Dial func() (*client.Pool, error)
	// Env names the variables that travel to a cluster.
	Env []string
}

type result = client.Result[command.Job, command.Exit]

// An engine is one run under way.
type engine struct {
	options *Options
	plan    *Plan
	session *driver.Session
	base    command.Job // what all jobs share
	pending *pending
	outputs *output.Collector

	// The job in hand, from describe to done.
	index  int
	output *output.Job
}

// Run runs the command in args for each of its inputs. Its error is for driver.ExitCode.
func Run(o *Options, args []string) (err error) {
	err = o.check()
	if err != nil {
		return err
	}
	plan, err := NewPlan(&o.Input, &o.Command, args)
	if err != nil {
		return err
	}
	if o.DryRun {
		return o.dryRun(plan)
	}
	o.Shared.Jobs = plan.Inputs.AtMost(o.Shared.Jobs)
	session, err := driver.Open(&o.Shared, driver.PoolConfig{Grace: command.PoolGrace(o.Grace), Dial: o.Dial})
	if err != nil {
		return err
	}
	defer session.Close()
	e := &engine{options: o, plan: plan, session: session, pending: newPending(cmp.Or(o.Shared.Jobs, 64))}
	e.base, err = o.baseJob(session)
	if err != nil {
		return err
	}
	log, err := o.Log.Open(plan.Work())
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(log.Close(), err) }()
	return e.run(log)
}

func (o *Options) check() error {
	if o.Shared.JSON && (o.Tag || o.LineBuffer || o.DryRun) {
		return errors.New("--json does not go with --tag, --line-buffer or --dry-run")
	}
	return o.Log.Check()
}

func (o *Options) baseJob(session *driver.Session) (command.Job, error) {
	job := command.Job{Grace: o.Grace, MaxMemory: o.MaxMemory}
	if o.Dial != nil {
		err := job.FromCaller(session.InCluster(), o.Env)
		return job, err
	}
	// Our own workers have inherited everything, so this only checks the names.
	_, err := command.CallerEnvironment(false, o.Env)
	return job, err
}

func (e *engine) run(log *joblog.Log) error {
	o, session := e.options, e.session
	mode := output.Mode{Live: o.LineBuffer, Ordered: o.Shared.KeepOrder}
	if o.Tag {
		mode.Tag = func(index int) string { return text.Line(e.pending.get(index).String()) }
	}
	e.outputs = output.New(session.Stdout(), session.Stderr(), mode)
	defer e.outputs.Close()

	spec := driver.Spec[command.Job, command.Exit]{
		Title:    strings.TrimSpace("bossworker run " + text.Clip(template.Join(e.plan.Command.Words), 500)),
		Task:     command.Task.With(session.Options("")).OnOutput(e.receive),
		Stream:   e.jobs(e.plan.Batches(log)),
		Name:     func(index int, _ command.Job) string { return e.pending.get(index).String() },
		Describe: e.describe,
		Print:    func(*driver.Job) error { return e.outputs.Print(e.output) },
		Done:     e.done,
		Log:      log,
	}
	if log != nil && !o.Shared.JSON {
		spec.Silent = func(r result) bool { return r.Err == nil && e.outputs.Finished(r.Index, r.Attempts).Empty() }
	}
	if e.plan.Inputs.Listed { // so that every input has a result, however early the run stops
		e.pending.atOnce = math.MaxInt
		for job := range spec.Stream { //nolint:errcheck // only a file can be bad
			spec.List = append(spec.List, job)
		}
		spec.Stream = nil
	}
	outcome := driver.Do(session, spec)
	outcome.Notes = append(outcome.Notes, e.plan.Notes()...)
	session.Summarize(outcome)
	return outcome.Err()
}

func (e *engine) jobs(batches iter.Seq2[Batch, error]) iter.Seq2[command.Job, error] {
	return func(yield func(command.Job, error) bool) {
		index := 0
		for b, err := range batches {
			if err != nil {
				yield(command.Job{}, err)
				return
			}
			e.pending.add(index, b)
			index++
			if !yield(e.job(b), nil) {
				return
			}
		}
	}
}

func (e *engine) job(b Batch) command.Job {
	job := e.base
	argv, err := e.plan.Argv(b)
	job.Argv = argv
	if err != nil {
		job.Refusal = err.Error()
	}
	return job
}

func (e *engine) receive(_ command.Job, piece client.Output) {
	err := e.outputs.Receive(piece)
	if err != nil {
		e.session.Fail(err)
	}
}

func (e *engine) describe(r result, job *driver.Job) {
	e.index, e.output = r.Index, e.outputs.Finished(r.Index, r.Attempts)
	b := e.pending.get(r.Index)
	job.Seq, job.Input, job.Rows = b.Seq, b.String(), b.Rows
	job.ExitCode, job.Signal = r.Out.Status()
	if e.output.Lost != nil {
		job.Status, job.Error = driver.Failed, "its output was lost"
	}
	stdout, stderr := &e.output.Stdout, &e.output.Stderr
	if e.options.Shared.JSON {
		job.Fields = []driver.Field{
			{Name: "exit_code", Value: job.ExitCode}, {Name: "signal", Value: job.Signal},
			{Name: "stdout", Value: stdout}, {Name: "stderr", Value: stderr},
		}
		if values := b.Values(); len(values) > 1 {
			job.Fields = append(job.Fields, driver.Field{Name: "values", Value: values})
		}
	}
	if e.options.Shared.Report != "" && job.Status != driver.OK && job.Attempts > 0 {
		line, _ := e.plan.Show(b)
		job.Detail = fmt.Sprintf("$ %s\n%s%s%s", text.Clip(line, 1000), stdout.Tail(1000), stderr.Tail(2000), job.Detail)
	}
}

func (e *engine) done(*driver.Job) error {
	e.pending.remove(e.index)
	return cmp.Or(e.output.Lost, e.outputs.Release(e.output))
}
