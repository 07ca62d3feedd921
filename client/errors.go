package client

import (
	"errors"
	"fmt"
	"strings"
	"syscall"

	pb "github.com/bossworker/bossworker/proto"
)

// These match with [errors.Is]. A [*JobError] has the detail.
var (
	// ErrTimeout means that a job passed its own timeout.
	ErrTimeout = errors.New("the job timed out")
	// ErrCrashed means that a job's process died.
	ErrCrashed = errors.New("the job's process died")
	// ErrMemory means that a job was killed for the memory that it held.
	ErrMemory = errors.New("the job used too much memory")
	// ErrCancelled means that a job was stopped from outside after it had started.
	ErrCancelled = errors.New("the job was cancelled")
	// ErrSkipped means that a job never started.
	ErrSkipped = errors.New("the job never started")

	// ErrBusy means that the pool's queue was at [Config].MaxQueued.
	ErrBusy = errors.New("the pool's queue is full")
	// ErrClosed means that the pool had ended, or was ending.
	ErrClosed = errors.New("the pool is closed")
	// ErrFailFast means that a job was stopped because another had failed.
	ErrFailFast = errors.New("another job failed")
	// ErrUnknownTask means that the workers do not have a [Remote] task.
	ErrUnknownTask = errors.New("unknown task")
	// ErrInputCut marks the extra, last result of an iteration that stopped before
	// the end of its input.
	ErrInputCut = errors.New("the input was not read to its end")
	// ErrNoWorkers means that a waiting job was given up because the pool has no
	// worker left, and starting one keeps failing.
	ErrNoWorkers = errors.New("no worker can be started")
	// ErrUnsatisfiable means that a job's [Needs] are more than the pool has in all.
	ErrUnsatisfiable = errors.New("the job needs more than the pool has")
)

// Status says how a job ended.
type Status int

// Every accepted job ends in exactly one of these ways.
const (
	StatusOK        = Status(pb.Status_STATUS_UNSPECIFIED)
	StatusFailed    = Status(pb.Status_STATUS_FAILED)    // with an error or a panic
	StatusTimeout   = Status(pb.Status_STATUS_TIMEOUT)   // see ErrTimeout
	StatusCrashed   = Status(pb.Status_STATUS_CRASHED)   // see ErrCrashed
	StatusCancelled = Status(pb.Status_STATUS_CANCELLED) // see ErrCancelled
	StatusSkipped   = Status(pb.Status_STATUS_SKIPPED)   // see ErrSkipped
)

var statuses = map[Status]struct {
	name     string
	sentinel error
}{
	StatusOK: {"ok", nil}, StatusFailed: {"failed", nil}, StatusTimeout: {"timeout", ErrTimeout},
	StatusCrashed: {"crashed", ErrCrashed}, StatusCancelled: {"cancelled", ErrCancelled}, StatusSkipped: {"skipped", ErrSkipped},
}

// String returns "ok", "failed", "timeout", "crashed", "cancelled" or "skipped".
func (s Status) String() string { return statuses[s].name }

// StatusOf returns the status of a job that ended with err.
func StatusOf(err error) Status {
	if err == nil {
		return StatusOK
	}
	if e, ok := errors.AsType[*JobError](err); ok {
		return e.Status
	}
	return StatusFailed
}

// A JobError says why a job was not ok. Besides the error for its status, it
// matches what stopped the job (its context's error, say) and the registered
// errors that the handler's own error matched.
type JobError struct {
	Status Status
	// Task is the task's name; in a chain, that of the step where the job ended.
	Task string
	// Message is the handler's error, or else what happened to the job.
	Message string
	// Signal is what killed the worker of a crashed job. If it is 0, the worker
	// exited with ExitCode.
	Signal   syscall.Signal
	ExitCode int
	// Report is a panic's stack, or the beginning of a crash report.
	Report string
	// Attempts is how often the job started.
	Attempts int

	causes []error
}

func (e *JobError) Error() string {
	text := e.Task + ": " + e.Message
	if e.Status >= StatusCrashed {
		text = fmt.Sprintf("%s: %s: %s", e.Task, e.Status, e.Message)
	}
	if e.Attempts > 1 {
		text += fmt.Sprintf(" (attempt %d)", e.Attempts)
	}
	return text
}

// Is matches the error for e's status.
func (e *JobError) Is(target error) bool {
	return target != nil && target == statuses[e.Status].sentinel
}

// Unwrap returns what stopped the job, and the registered errors that it matched.
func (e *JobError) Unwrap() []error { return e.causes }

// localError describes a job that was ended in the application.
func localError(status Status, task string, cause error) *JobError {
	return &JobError{Status: status, Task: task, Message: cause.Error(), causes: []error{cause}}
}

// remoteError describes a failure that the boss reported. Cause may be nil.
func remoteError(f *pb.Failure, task string, attempts int, cause error) *JobError {
	e := &JobError{
		Status: Status(f.Status), Task: task, Message: string(f.Message), Report: string(f.Report),
		Signal: syscall.Signal(f.Signal), ExitCode: int(f.ExitCode), Attempts: attempts,
	}
	if cause != nil {
		e.causes = []error{cause}
		e.Message = cause.Error()
		if len(f.Message) > 0 {
			e.Message += ": " + string(f.Message)
		}
	}
	if f.OutOfMemory {
		e.causes = append(e.causes, ErrMemory)
	}
	e.causes = append(e.causes, recognise(f)...)
	return e
}

// A ProgramError is how a handler tells of a failure in a program that it runs, such
// as a script. Its fields become those of the job's [JobError].
type ProgramError struct {
	Message string
	// Report is the program's stack trace, or the like.
	Report string
	// Died makes the job's status crashed, with Signal or ExitCode. The worker lives on.
	Died     bool
	Signal   syscall.Signal
	ExitCode int
}

func (e *ProgramError) Error() string { return e.Message }

// A MapError lists the jobs of a [Task.Map] that were not ok. It matches whatever
// any of their errors does, and [errors.As] finds the one that came first.
type MapError struct {
	Total    int
	Failures []Failure // by index

	first Failure
}

// A Failure is the error of the job at Index.
type Failure struct {
	Index int
	Err   error
}

func (e *MapError) Error() string {
	const shown = 10
	var text strings.Builder
	fmt.Fprintf(&text, "%d of %d jobs were not ok", len(e.Failures), e.Total)
	listed := false
	for _, f := range e.Failures[:min(shown, len(e.Failures))] {
		fmt.Fprintf(&text, "\n[%d] %v", f.Index, f.Err)
		listed = listed || f.Index == e.first.Index
	}
	if more := len(e.Failures) - shown; more > 0 {
		fmt.Fprintf(&text, "\nand %d more", more)
	}
	if !listed && e.first.Err != nil {
		fmt.Fprintf(&text, "; the first to come was [%d] %v", e.first.Index, e.first.Err)
	}
	return text.String()
}

// Unwrap returns the failures' errors, beginning with the one that came first.
func (e *MapError) Unwrap() []error {
	var errs []error
	if e.first.Err != nil {
		errs = append(errs, e.first.Err)
	}
	for _, f := range e.Failures {
		if f.Index != e.first.Index || e.first.Err == nil {
			errs = append(errs, f.Err)
		}
	}
	return errs
}
