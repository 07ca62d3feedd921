package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/joblog"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// Spec describes one run. Unless it says otherwise, its functions are called on Do's
// goroutine, for one job at a time, in the order of output.
type Spec[In, Out any] struct {
	Title string   // the report's heading
	Noun  string   // what a job is called; "job" if empty
	Steps []string // the columns of the report's grid, if it has one

	Task client.Task[In, Out]
	// Results, if not nil, runs the jobs in place of Task. It must behave as
	// Task.InOrder does under -k, and otherwise as Task.AsCompleted.
	Results func(context.Context, *client.Pool, iter.Seq[In]) iter.Seq[client.Result[In, Out]]

	// List is input that is known in full. Every item gets a result, even if
	// the run stops before it was sent.
	List List[In]
	// Stream is input to read lazily, in place of List. An error ends it: the
	// jobs before it finish, and then it is the run's error.
	Stream iter.Seq2[In, error]
	// Short says that Stream is small enough to be read whole, and is to be treated as a List.
	Short bool
	// Window, if not zero, is how many items may be under way at once, over all
	// the steps of a chain.
	Window int

	// Name, if not nil, lets the progress bar name the job that has run longest. It is
	// called on another goroutine, before the job is submitted.
	Name func(index int, in In) string
	// Starting, if not nil, is called on another goroutine just before a job starts. Jobs
	// are then submitted only when they can start.
	Starting func(index int)
	// Silent, if not nil, reports that a job has nothing to print. Under -k such a job
	// does not wait for its turn, so it is logged even if the run is killed before then.
	Silent func(client.Result[In, Out]) bool
	// Describe completes a job that was filled in from its result. It sets
	// Input, and may change the rest.
	Describe func(client.Result[In, Out], *Job)
	// Print writes a job's text output. It is not called under --json, and may be nil.
	Print func(*Job) error
	// Done, if not nil, is called once a job's output has been written.
	Done func(*Job) error
	// Log, if not nil, gets each job after Done.
	Log *joblog.Log

	// OwnFailures leaves the list of failures out of the summary.
	OwnFailures bool
}

// A List is input that is known in full. At makes an item only when it is needed, and
// may be called on any goroutine.
type List[In any] struct {
	Len int
	At  func(index int) In
}

// ListOf returns the items of a slice as a List.
func ListOf[In any](items []In) List[In] {
	return List[In]{Len: len(items), At: func(index int) In { return items[index] }}
}

// An execution is one call of Do.
type execution[In, Out any] struct {
	session  *Session
	flags    *Flags
	spec     Spec[In, Out]
	recorder *recorder
	json     *JSONWriter // nil for text

	ctx      context.Context // owns the jobs
	cancel   context.CancelCauseFunc
	halted   atomic.Bool           // by --halt: nothing more is submitted
	inputErr atomic.Pointer[error] // set by the client's reading goroutine
	fault    error                 // after one, nothing more is printed
}

// Do runs every input through the task, and writes the output and the report.
// A session may be used for one run after another.
func Do[In, Out any](s *Session, spec Spec[In, Out]) *Outcome {
	if spec.Stream != nil && (spec.Short || s.flags.Halt.NeedsTotal()) {
		items, err := ReadWhole(spec.Stream)
		if err != nil {
			return newRecorder(spec.Noun).finish(err)
		}
		spec.List, spec.Stream = ListOf(items), nil
	}
	e := newExecution(s, spec)
	e.ctx, e.cancel = context.WithCancelCause(s.ctx)
	defer e.cancel(nil)
	if s.flags.Deadline > 0 {
		var release context.CancelFunc
		e.ctx, release = context.WithTimeoutCause(e.ctx, s.flags.Deadline, ErrDeadline)
		defer release()
	}
	outcome := e.recorder.outcome
	stopProgress, stopWatching := e.showProgress(), e.watchMemory()

	for result := range e.results() {
		e.checkStop(result)
		if result.Index < 0 {
			outcome.inputCut = true
		} else {
			e.record(result)
		}
	}
	if spec.Stream == nil {
		// Jobs are accepted in order, so the ones left are the end of the list.
		for i := outcome.Total; i < spec.List.Len; i++ {
			e.record(client.Result[In, Out]{In: spec.List.At(i), Index: i, Err: &client.JobError{Status: client.StatusSkipped}})
		}
		outcome.inputCut = false
	} else if e.halted.Load() && e.recorder.progress.total.Load() == 0 {
		outcome.inputCut = true
	}
	e.fault = cmp.Or(e.fault, s.console.flush())
	stopProgress()
	stopWatching()
	outcome.Notes = append(spec.Log.Notes(), s.memoryNotes()...)
	return e.recorder.finish(e.whyStopped())
}

// ReadWhole returns all items of a stream, or ErrTooMuchToCount.
func ReadWhole[In any](stream iter.Seq2[In, error]) ([]In, error) {
	const maxItems = 1_000_000
	var items []In
	for item, err := range stream {
		if err != nil {
			return nil, err
		}
		if len(items) == maxItems {
			return nil, ErrTooMuchToCount
		}
		items = append(items, item)
	}
	return items, nil
}

func newExecution[In, Out any](s *Session, spec Spec[In, Out]) *execution[In, Out] {
	r := newRecorder(spec.Noun)
	r.reportPath, r.page.Title, r.page.Steps = s.flags.Report, spec.Title, spec.Steps
	r.outcome.failFast = s.flags.FailFast
	r.progress.total.Store(int64(spec.List.Len))
	if spec.OwnFailures {
		r.outcome.failures = nil
	}
	e := &execution[In, Out]{session: s, flags: s.flags, spec: spec, recorder: r}
	if s.flags.JSON {
		e.json = NewJSONWriter(s.Stdout())
	}
	return e
}

func (e *execution[In, Out]) showProgress() (stop func()) {
	if !e.session.console.interactive || e.flags.Quiet {
		return func() {}
	}
	if e.spec.Name != nil {
		e.recorder.progress.names = map[int]string{}
	}
	return e.recorder.progress.show(e.session.console, e.flags.KeepOrder && e.spec.Window == 0, e.session.stats)
}

// watchMemory samples the pool's memory for the report.
func (e *execution[In, Out]) watchMemory() (stop func()) {
	if e.flags.Report == "" {
		return func() {}
	}
	return e.recorder.page.WatchMemory(func() int64 { return e.session.stats().Memory.InUse })
}

// checkStop handles a result that says that the whole run cannot go on.
func (e *execution[In, Out]) checkStop(result client.Result[In, Out]) {
	if result.Err == nil {
		return
	}
	status := result.Status()
	stopped := status == client.StatusCancelled || status == client.StatusSkipped
	if stopped && e.flags.Deadline > 0 && errors.Is(result.Err, context.DeadlineExceeded) {
		<-e.ctx.Done() // the boss keeps the deadline too, and may be a moment ahead
	}
	jobErr, ok := errors.AsType[*client.JobError](result.Err)
	if ok && errors.Is(jobErr, client.ErrNoWorkers) {
		e.session.Fail(errors.New(jobErr.Message))
	}
}

func (e *execution[In, Out]) record(result client.Result[In, Out]) {
	job := &Job{
		Seq: result.Index + 1, Status: result.Status().String(), Error: e.explain(result.Err),
		Attempts: result.Attempts, Slot: result.Slot, Start: result.Start, Duration: result.Duration,
		Earlier: result.Earlier(), CPU: result.CPU, PeakMemory: result.PeakMemory,
	}
	jobErr, ok := errors.AsType[*client.JobError](result.Err)
	if ok {
		job.Detail, job.unsatisfiable = jobErr.Report, errors.Is(jobErr, client.ErrUnsatisfiable)
	}
	e.spec.Describe(result, job)
	if e.fault == nil {
		e.fault = e.write(job)
	}
	logErr := e.log(job)
	e.fault = cmp.Or(e.fault, logErr)
	if e.fault != nil {
		e.session.Fail(e.fault)
	}
	e.recorder.progress.finished(result.Index)
	e.recorder.add(job)
}

// explain words a job's error for someone who gave flags, not a context.
func (e *execution[In, Out]) explain(err error) string {
	if err == nil {
		return ""
	}
	status := client.StatusOf(err)
	if status == client.StatusCancelled || status == client.StatusSkipped && !errors.Is(err, client.ErrUnsatisfiable) {
		switch {
		case e.halted.Load():
			return "stopped by --halt"
		case e.ctx.Err() != nil:
			return context.Cause(e.ctx).Error()
		case e.flags.FailFast && e.session.pool.Err() == nil:
			return "stopped by --fail-fast"
		}
	}
	jobErr, ok := errors.AsType[*client.JobError](err)
	if ok && jobErr.Message != "" {
		return jobErr.Message
	}
	return err.Error()
}

func (e *execution[In, Out]) write(job *Job) (err error) {
	if e.json != nil {
		err = e.json.job(job)
	} else if e.spec.Print != nil {
		err = e.spec.Print(job)
	}
	if err == nil && e.spec.Log != nil {
		err = e.session.console.flush()
	}
	if err != nil || e.spec.Done == nil {
		return err
	}
	return e.spec.Done(job)
}

// log adds a job to the job log. It counts as done only if its output has been written.
func (e *execution[In, Out]) log(job *Job) error {
	if e.spec.Log == nil || job.Status == Skipped {
		return nil
	}
	entry := joblog.Entry{
		Seq: job.Seq, Input: job.Input, Status: job.Status, Error: job.Error, ExitCode: job.ExitCode, Signal: job.Signal,
		Attempts: job.Attempts, Start: job.Start, DurationMS: text.Milliseconds(job.Duration),
		Process: job.Process, Results: job.Results,
	}
	if e.fault != nil && job.Status == OK {
		entry.Status, entry.Error = Failed, "its output was not written"
	}
	rows := job.Rows
	if rows == nil {
		rows = [][]string{{job.Input}}
	}
	return e.spec.Log.Record(entry, rows, entry.Status == OK)
}

// whyStopped returns the value of Outcome.Stopped.
func (e *execution[In, Out]) whyStopped() error {
	o := e.recorder.outcome
	inputErr := e.inputErr.Load()
	switch {
	case e.fault != nil:
		return e.fault
	case e.session.ctx.Err() != nil:
		return context.Cause(e.session.ctx)
	case e.session.pool.Err() != nil:
		return fmt.Errorf("the run was cut short: %w", e.session.pool.Err())
	case inputErr != nil:
		o.inputCut = true
		return *inputErr
	case errors.Is(context.Cause(e.ctx), ErrDeadline) && (o.inputCut || o.Counts[Cancelled]+o.Counts[Skipped] > 0):
		// A deadline that passed while results were only being printed cost nothing.
		return ErrDeadline
	}
	return nil
}
