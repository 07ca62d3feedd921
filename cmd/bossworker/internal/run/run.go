// Package run is the engine of `bossworker run`. Its inputs and its plan, which
// makes commands from them, also serve the other commands that take inputs.
package run

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"strings"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/joblog"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/command"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/output"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/template"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
	"github.com/bossworker/bossworker/internal/process"
)

type (
	result = client.Result[command.Job, command.Exit]
	spec   = driver.Spec[command.Job, command.Exit]
)

// unknownField is how the workers of an older daemon refuse a job. Nothing else tells their version.
const unknownField = "command.Job: it has no field"

var errOldDaemon = errors.New("the daemon is older than this program; restart it with the new version")

// An engine is one run under way.
type engine struct {
	options   *Options
	plan      *Plan
	tagger    tagger
	resources *Resources
	session   *driver.Session
	base      command.Job // what all jobs share
	pending   *pending
	outputs   *output.Collector
	results   *resultsDir // nil without --results

	// The job in hand, from describe to done.
	result result
	output *output.Job
}

// Run runs the command in args for each of its inputs. Its error is for driver.ExitCode.
func Run(o *Options, args []string) (err error) {
	e, err := newEngine(o, args)
	if err != nil {
		return err
	}
	if o.DryRun {
		return o.dryRun(e.plan)
	}
	if e.plan.Command.Rows > 1 { // such jobs make much garbage, and keep little
		process.KeepHeadroom(32 << 20)
	}
	e.resources.FitJobs(&o.Shared, e.plan.Inputs)
	e.session, err = driver.Open(&o.Shared, driver.PoolConfig{Grace: command.PoolGrace(o.Grace), FitMemory: true, Dial: o.Dial})
	if err != nil {
		return err
	}
	defer e.session.Close()
	err = e.prepareJobs()
	if err != nil {
		return err
	}
	log, err := o.Log.Open(e.plan.Work())
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(log.Close(), err) }()
	if o.Output.ResultsDir != "" {
		e.results, err = openResultsDir(o.Output.ResultsDir, e.plan.Inputs.Columns, log)
		if err != nil {
			return err
		}
		defer func() { _ = e.results.root.Close() }()
	}
	return e.run(log)
}

func newEngine(o *Options, args []string) (e *engine, err error) {
	err = o.check()
	if err != nil {
		return nil, err
	}
	e = &engine{options: o, pending: newPending(cmp.Or(o.Shared.Jobs, 64))}
	e.plan, err = o.plan(args)
	if err != nil {
		return nil, err
	}
	e.resources, err = o.Resources.Parse(e.plan.Command.Config)
	if err != nil {
		return nil, err
	}
	e.tagger, err = newTagger(&o.Output, e.plan)
	return e, err
}

// prepareJobs sets what depends on where the jobs run.
func (e *engine) prepareJobs() error {
	o := e.options
	e.base = command.Job{Grace: o.Grace, MaxMemory: o.MaxMemory}
	if o.Dial == nil {
		// Our own workers have inherited everything, so this only checks the names.
		_, err := command.CallerEnvironment(false, o.Env)
		return err
	}
	inCluster := e.session.InCluster()
	if inCluster {
		e.base.Origin = e.origin(e.plan.Command.Variables())
	}
	err := e.base.FromCaller(inCluster, o.Env)
	if err == nil && inCluster && e.plan.pipe != nil {
		err = e.plan.pipe.stopSharingFile()
	}
	return err
}

// origin lets a boss on another machine check that it has the variables that a command uses.
func (e *engine) origin(variables []string) *command.Origin {
	return &command.Origin{Passed: e.options.Env, Digests: command.Digests(variables)}
}

func (e *engine) run(log *joblog.Log) error {
	o, session := e.options, e.session
	mode := output.Mode{Live: o.Output.live(), Partial: o.Output.Ungroup, Ordered: o.Shared.KeepOrder}
	if o.Output.tagged() {
		mode.Tag = e.tag
	}
	e.outputs = output.New(session.Stdout(), session.Stderr(), mode)
	defer e.outputs.Close()
	if o.Dial == nil {
		e.base.Spool = e.outputs.Share()
	}

	s := spec{
		Title:    strings.TrimSpace("bossworker run " + text.Clip(template.Join(e.plan.Command.Words), 500)),
		Task:     e.task(),
		Name:     func(index int, _ command.Job) string { return e.pending.get(index).String() },
		Describe: e.describe,
		Done:     e.done,
		Log:      log,
	}
	if e.results == nil {
		s.Print = func(*driver.Job) error { return e.outputs.Print(e.output) }
	}
	if log != nil && !o.Shared.JSON {
		s.Silent = e.isSilent
	}
	if o.Output.Verbose {
		s.Starting = e.announce
	}
	err := e.setInput(&s, e.plan.Batches(log))
	if err != nil {
		return err
	}
	outcome := driver.Do(session, s)
	outcome.Notes = append(outcome.Notes, e.plan.Notes()...)
	session.Summarize(outcome)
	return outcome.Err()
}

func (e *engine) task() client.Task[command.Job, command.Exit] {
	options := e.session.Options("")
	// The result waits for a stopped command, so that what it says after SIGTERM is kept.
	options.Grace, options.AwaitStop = command.PoolGrace(e.options.Grace), true
	task := command.Task.With(options).OnOutput(e.receive)
	return WithResources(task, e.resources, func(job command.Job) (string, client.Needs) { return job.Key, job.Needs })
}

// setInput gives the driver a stream, or a list if the number of jobs is to be known. Of
// a list it keeps only the inputs, which take much less memory than their jobs.
func (e *engine) setInput(s *spec, batches iter.Seq2[Batch, error]) error {
	if !e.plan.Inputs.Listed && !e.options.Shared.Halt.NeedsTotal() {
		s.Stream = e.jobs(batches)
		return nil
	}
	err := e.pending.readWhole(batches)
	s.List.Len = len(e.pending.whole)
	s.List.At = func(index int) command.Job { return e.job(e.pending.get(index)) }
	return err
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
	var err error
	job.Argv, err = e.plan.Argv(b)
	if err == nil {
		job.Key, job.Needs, err = e.resources.Of(b.Seq, b.Rows)
	}
	if err != nil {
		job.Refusal = err.Error()
	}
	if job.Origin != nil && e.plan.inputsAreCommands() {
		job.Origin = e.origin(template.VariablesOf(b.String()))
	}
	if b.stdin != nil {
		job.Stdin, job.StdinBlob, job.StdinFile = b.stdin.bytes, b.stdin.blob, b.stdin.part
	}
	return job
}

func (e *engine) announce(index int) {
	line, err := e.plan.Show(e.pending.get(index))
	if err == nil { // or the job fails without running, and says why
		fmt.Fprintln(e.session.Stderr(), text.Lines(line))
	}
}

func (e *engine) receive(_ command.Job, piece client.Output) {
	err := e.outputs.Receive(piece)
	if err != nil {
		e.session.Fail(err)
	}
}

func (e *engine) tag(index int) string {
	slot := 0
	if !e.options.Output.live() { // so the job is the one in hand
		slot = e.result.Slot
	}
	return e.tagger.tag(e.pending.get(index), slot)
}

func (e *engine) isSilent(r result) bool {
	return r.Err == nil && (e.results != nil || e.outputs.Finished(r.Index, r.Attempts).Empty())
}

func (e *engine) describe(r result, job *driver.Job) {
	e.result, e.output = r, e.outputs.Finished(r.Index, r.Attempts)
	b := e.pending.get(r.Index)
	job.Seq, job.Rows = b.Seq, b.logRows()
	job.ExitCode, job.Signal = r.Out.Status()
	if e.options.Dial != nil && job.Status == driver.Failed && strings.Contains(job.Error, unknownField) {
		e.session.Fail(errOldDaemon)
	}
	if e.output.Lost != nil {
		job.Status, job.Error = driver.Failed, "its output was lost"
	}
	// The text of thousands of inputs is costly, and most runs show only that of a failure.
	if o := e.options; job.Status != driver.OK || o.Shared.JSON || o.Shared.Report != "" || o.Log.Path != "" {
		job.Input = b.String()
	}
	stdout, stderr := &e.output.Stdout, &e.output.Stderr
	if e.options.Shared.JSON {
		job.Fields = []driver.Field{
			{Name: "exit_code", Value: job.ExitCode}, {Name: "signal", Value: job.Signal},
			{Name: "stdout", Value: stdout}, {Name: "stderr", Value: stderr},
		}
		job.Fields = append(job.Fields, job.UsageFields()...)
		if values := b.Values(); len(values) > 1 {
			job.Fields = append(job.Fields, driver.Field{Name: "values", Value: values})
		}
	}
	if e.options.Shared.Report != "" && job.Status != driver.OK && job.Attempts > 0 {
		line, _ := e.plan.Show(b)
		job.Detail = fmt.Sprintf("$ %s\n%s%s", text.Clip(line, 1000), e.output.Tail(), job.Detail)
	}
}

func (e *engine) done(job *driver.Job) error {
	err := e.output.Lost
	if err == nil && e.results != nil && job.Status != driver.Skipped {
		job.Results, err = e.results.save(e.pending.get(e.result.Index), e.output)
	}
	e.pending.remove(e.result.Index)
	return cmp.Or(err, e.outputs.Release(e.output))
}
