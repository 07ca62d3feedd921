package cli

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"os"
	"strings"
	"sync/atomic"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/joblog"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/command"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/template"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// commandRun is one `bossworker run` under way.
type commandRun struct {
	*runOptions
	command *template.Template
	base    command.Job // what all jobs share
	log     *joblog.Log // nil without --joblog
	skipped atomic.Int64
	outputs *outputs

	// The result in hand, between describe and done.
	result client.Result[command.Job, command.Exit]
	output *jobOutput
}

func (o *runOptions) run(args []string) (err error) {
	plan, err := o.plan(args)
	if err != nil {
		return err
	}
	r := &commandRun{runOptions: o, command: plan.command}
	work := plan.batches(o.verbatim, r.skip)
	if o.dryRun {
		return r.show(work)
	}
	config := driver.PoolConfig{Grace: command.PoolGrace(o.grace)}
	if r.base = (command.Job{Grace: o.grace, MaxMemory: o.maxMemory}); o.onDaemon {
		if config.Dial, err = o.socket.dial, fromHere(&r.base); err != nil {
			return err
		}
	}
	session, err := driver.Open(&o.Flags, config)
	if err != nil {
		return err
	}
	defer session.Close()
	if err := o.env.pass(&r.base, session.InCluster()); err != nil {
		return err
	}
	if o.joblog != "" {
		if r.log, err = joblog.Open(o.joblog, r.work(), o.resume); err != nil {
			return err
		}
		defer func() { err = cmp.Or(r.log.Close(), err) }()
	}
	r.outputs = newOutputs(session.Stdout(), session.Stderr(), cmp.Or(o.Jobs, 64))
	r.outputs.tag, r.outputs.live, r.outputs.ordered = o.tag, o.lineBuffer, o.KeepOrder
	defer r.outputs.spool.Close()

	spec := driver.Spec[command.Job, command.Exit]{
		Title: strings.TrimSpace("bossworker run " + text.Clip(template.Join(r.command.Words), 500)),
		Task: command.Task.With(session.Options("")).OnOutput(func(_ command.Job, output client.Output) {
			if err := r.outputs.receive(output); err != nil {
				session.Fail(err)
			}
		}),
		Stream:   r.jobs(work),
		Describe: r.describe,
		Print:    func(*driver.Job) error { return r.outputs.print(r.output) },
		Done:     r.done,
	}
	if plan.listed { // so that every input has a result, however early the run stops
		r.outputs.atOnce = math.MaxInt
		for job := range spec.Stream { //nolint:errcheck // only a file can be bad
			spec.List = append(spec.List, job)
		}
		spec.Stream = nil
	}
	outcome := driver.Do(session, spec)
	if n := r.skipped.Load(); n > 0 {
		outcome.Notes = append(outcome.Notes, text.Count(int(n), "input")+" done in an earlier run")
	}
	outcome.Notes = append(outcome.Notes, o.notes.all()...)
	session.Summarize(outcome)
	return outcome.Err()
}

func (r *commandRun) work() joblog.Work {
	dir, _ := os.Getwd() // a directory that has gone has no name, and is still one place
	return joblog.Work{Dir: dir, Command: r.command.Words, Settings: append([]string{r.replace}, r.command.Columns...)}
}

func (r *commandRun) skip(row []string) bool {
	done := r.log != nil && r.log.Skip(row)
	if done {
		r.skipped.Add(1)
	}
	return done
}

func (r *commandRun) jobs(work iter.Seq2[batch, error]) iter.Seq2[command.Job, error] {
	return func(yield func(command.Job, error) bool) {
		index := 0
		for b, err := range work {
			job := r.base
			if err == nil {
				var refusal error
				if job.Argv, refusal = r.command.Argv(b.seq, b.rows); refusal != nil {
					job.Refusal = refusal.Error()
				}
				job.Refusal = cmp.Or(b.doubt, job.Refusal)
				r.outputs.expect(index, b)
				index++
			}
			if !yield(job, err) {
				return
			}
		}
	}
}

func (r *commandRun) describe(result client.Result[command.Job, command.Exit], job *driver.Job) {
	r.result, r.output = result, r.outputs.finished(result.Index, result.Attempts)
	job.Seq, job.Input = r.output.seq, r.output.String()
	if r.output.lost != nil {
		job.Status, job.Error = driver.Failed, "its output was lost"
		r.output.reset()
	}
	stdout, stderr := &r.output.streams[0], &r.output.streams[1]
	if r.JSON {
		code, signal := result.Out.Status()
		job.Fields = []driver.Field{
			{Name: "exit_code", Value: code}, {Name: "signal", Value: signal},
			{Name: "stdout", Value: stdout}, {Name: "stderr", Value: stderr},
		}
		if values := r.output.values(); len(values) > 1 {
			job.Fields = append(job.Fields, driver.Field{Name: "values", Value: values})
		}
	}
	if r.Report != "" && job.Status != driver.OK && job.Attempts > 0 {
		line, _ := r.command.Show(job.Seq, r.output.rows)
		job.Detail = fmt.Sprintf("$ %s\n%s%s%s", text.Clip(line, 1000), stdout.tail(1000), stderr.tail(2000), job.Detail)
	}
}

// done logs a job once its output has been written, and not before.
func (r *commandRun) done(job *driver.Job) error {
	err := r.output.lost
	if err == nil && r.log != nil && job.Status != driver.Skipped {
		entry := joblog.Entry{
			Seq: job.Seq, Input: job.Input, Status: job.Status, Error: job.Error, Attempts: job.Attempts,
			Start: job.Start, DurationMS: text.Milliseconds(job.Duration),
		}
		entry.ExitCode, entry.Signal = r.result.Out.Status()
		var succeeded [][]string
		if job.Status == driver.OK {
			succeeded = r.output.rows
		}
		err = r.log.Record(entry, succeeded)
	}
	return cmp.Or(err, r.outputs.release(r.result.Index))
}
