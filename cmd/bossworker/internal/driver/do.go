package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver/report"
)

// Spec describes one run. Its functions are called on Do's goroutine, for one
// job at a time, in the order of output.
type Spec[In, Out any] struct {
	Title string   // the report's heading
	Noun  string   // what a job is called; "job" if empty
	Steps []string // the columns of the report's grid, if it has one

	Task client.Task[In, Out]

	// List is input that is known in full. Every item gets a result, even if
	// the run stops before it was sent.
	List []In
	// Window, if not zero, is how many items of List may be under way at once,
	// over all the steps of a chain.
	Window int
	// Stream is input to read lazily, in place of List. An error ends it: the
	// jobs before it finish, and then it is the run's error.
	Stream iter.Seq2[In, error]

	// Describe completes a job that was filled in from its result. It sets
	// Input, and may change the rest.
	Describe func(client.Result[In, Out], *Job)
	// Print writes a job's text output. It is not called under --json, and may be nil.
	Print func(*Job) error
	// Done, if not nil, is called once a job's output has been written.
	Done func(*Job) error

	// OwnFailures leaves the list of failures out of the summary.
	OwnFailures bool
}

// Do runs every input through the task, and writes the output and the report.
// A session may be used for one run after another.
func Do[In, Out any](s *Session, spec Spec[In, Out]) *Outcome {
	r := newRun(s, spec)
	ctx, cancel := context.WithCancel(s.ctx)
	if s.flags.Deadline > 0 {
		cancel()
		ctx, cancel = context.WithTimeoutCause(s.ctx, s.flags.Deadline, ErrDeadline)
	}
	defer cancel()
	stopProgress := func() {}
	if s.console.interactive && !s.flags.Quiet {
		stopProgress = r.progress.show(s.console, s.flags.KeepOrder && spec.Window == 0, func() (running, queued int) {
			stats, _ := s.pool.Stats() // a dead boss shows in the results
			return stats.Running, stats.Queued
		})
	}

	for result := range r.results(ctx) {
		if status := result.Status(); s.flags.Deadline > 0 && errors.Is(result.Err, context.DeadlineExceeded) &&
			(status == client.StatusCancelled || status == client.StatusSkipped || result.Index < 0) {
			<-ctx.Done() // the boss keeps the deadline too, and may be a moment ahead
		}
		if jobErr, ok := errors.AsType[*client.JobError](result.Err); ok && errors.Is(jobErr, client.ErrNoWorkers) {
			r.Fail(errors.New(jobErr.Message))
		}
		if result.Index < 0 {
			r.outcome.inputCut = true
		} else {
			r.record(ctx, result)
		}
	}
	if spec.Stream == nil {
		// Jobs are accepted in order, so the ones left are the end of the list.
		for i := r.outcome.Total; i < len(spec.List); i++ {
			r.record(ctx, client.Result[In, Out]{In: spec.List[i], Index: i, Err: &client.JobError{Status: client.StatusSkipped}})
		}
		r.outcome.inputCut = false
	}
	stopProgress()
	return r.finish(ctx)
}

type run[In, Out any] struct {
	*Session
	spec     Spec[In, Out]
	outcome  *Outcome
	progress progress
	page     report.Run
	json     *jsonLines
	inputErr atomic.Pointer[error] // set by the client's reading goroutine
	fault    error                 // after one, nothing more is written
}

func newRun[In, Out any](s *Session, spec Spec[In, Out]) *run[In, Out] {
	noun := cmp.Or(spec.Noun, "job")
	r := &run[In, Out]{
		Session: s, spec: spec,
		outcome: &Outcome{Counts: map[string]int{}, noun: noun, failFast: s.flags.FailFast},
		page:    report.Run{Title: spec.Title, Noun: noun, Steps: spec.Steps, Start: time.Now()},
	}
	r.progress.total.Store(int64(len(spec.List)))
	if !spec.OwnFailures {
		r.outcome.failures = &failures{}
	}
	if s.flags.JSON {
		r.json = newJSONLines(s.Stdout())
	}
	return r
}

func (r *run[In, Out]) record(ctx context.Context, result client.Result[In, Out]) {
	job := &Job{
		Seq: result.Index + 1, Status: result.Status().String(), Error: r.explain(ctx, result.Err),
		Attempts: result.Attempts, Slot: result.Slot, Start: result.Start, Duration: result.Duration,
	}
	if jobErr, ok := errors.AsType[*client.JobError](result.Err); ok {
		job.Detail = jobErr.Report
	}
	r.spec.Describe(result, job)
	if r.fault == nil {
		if r.fault = r.write(job); r.fault != nil {
			r.Fail(r.fault)
		}
	}
	r.outcome.add(job)
	r.progress.done.Add(1)
	if job.failure() {
		r.progress.failed.Add(1)
	}
	if r.flags.Report != "" {
		r.page.Add(report.Row{
			Seq: job.Seq, Input: job.Input, Status: job.Status, Error: job.Error,
			Detail: job.Detail, Attempts: job.Attempts, Slot: job.Slot,
			Start: job.Start, Duration: job.Duration, Steps: job.Steps,
		})
	}
}

// explain words a job's error for someone who gave flags, not a context.
func (r *run[In, Out]) explain(ctx context.Context, err error) string {
	if err == nil {
		return ""
	}
	if status := client.StatusOf(err); status == client.StatusCancelled || status == client.StatusSkipped {
		if cause := context.Cause(ctx); cause != nil {
			return cause.Error()
		}
		if r.flags.FailFast && r.pool.Err() == nil {
			return "stopped by --fail-fast"
		}
	}
	if jobErr, ok := errors.AsType[*client.JobError](err); ok && jobErr.Message != "" {
		return jobErr.Message
	}
	return err.Error()
}

func (r *run[In, Out]) write(job *Job) error {
	var err error
	if r.json != nil {
		err = r.json.write(job)
	} else if r.spec.Print != nil {
		err = r.spec.Print(job)
	}
	if err != nil || r.spec.Done == nil {
		return err
	}
	return r.spec.Done(job)
}

func (r *run[In, Out]) finish(ctx context.Context) *Outcome {
	o := r.outcome
	o.Elapsed = time.Since(r.page.Start)
	inputErr := r.inputErr.Load()
	switch {
	case r.fault != nil:
		o.Stopped = r.fault
	case r.ctx.Err() != nil:
		o.Stopped = context.Cause(r.ctx)
	case r.pool.Err() != nil:
		o.Stopped = fmt.Errorf("the run was cut short: %w", r.pool.Err())
	case inputErr != nil:
		o.Stopped, o.inputCut = *inputErr, true
	case ctx.Err() != nil && (o.inputCut || o.Counts[Cancelled]+o.Counts[Skipped] > 0):
		// A deadline that passed while results were only being printed cost nothing.
		o.Stopped = context.Cause(ctx)
	}
	if r.flags.Report != "" {
		r.page.Elapsed, r.page.Stopped = o.Elapsed, o.whyStopped()
		if err := r.page.Save(r.flags.Report); err != nil {
			if _, fault := ExitCode(o.Stopped); fault {
				err = fmt.Errorf("%w; %w", o.Stopped, err)
			}
			o.Stopped = err
		}
	}
	return o
}
