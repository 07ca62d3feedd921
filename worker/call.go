package worker

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

// An error's text, or a panic's, is cut at this many bytes.
const maxMessage = 1 << 20

var (
	goexit       = &pb.Failure{Status: pb.Status_STATUS_FAILED, Message: []byte("the handler called runtime.Goexit")}
	timedOut     = &pb.Failure{Status: pb.Status_STATUS_TIMEOUT}
	pastDeadline = &pb.Failure{Status: pb.Status_STATUS_CANCELLED, Cause: pb.Cause_CAUSE_DEADLINE}
)

// An Advice wraps an error with what to do about retrying it.
type Advice struct {
	Err       error
	Permanent bool
	After     time.Duration
	// Throttle makes the wait hold for the job's whole key, and the attempt free.
	Throttle bool
}

func (a *Advice) Error() string { return a.Err.Error() }
func (a *Advice) Unwrap() error { return a.Err }

func (w *worker) handler(task string) Handler {
	if newHandler := w.Tasks[task]; newHandler != nil {
		return newHandler()
	}
	return func(context.Context, []byte, []byte) ([]byte, error) {
		return nil, &Advice{Permanent: true, Err: fmt.Errorf("the worker has no task %q; define it whatever the arguments, before client.Main", task)}
	}
}

// call runs a handler, and turns its error or panic into a failure.
func (w *worker) call(ctx context.Context, handler Handler, input, dst []byte) (output []byte, failure *pb.Failure) {
	defer func() {
		if r := recover(); r != nil {
			output, failure = nil, &pb.Failure{Status: pb.Status_STATUS_FAILED, Message: Clip(fmt.Sprintf("panic: %v", r)), Report: debug.Stack()}
		}
	}()
	output, err := handler(ctx, input, dst)
	if err != nil {
		failure = w.describe(err)
	}
	return output, failure
}

func (w *worker) describe(err error) *pb.Failure {
	failure := &pb.Failure{Status: pb.Status_STATUS_FAILED, Message: Clip(err.Error())}
	w.Identify(err, failure)
	for advice, ok := errors.AsType[*Advice](err); ok; advice, ok = errors.AsType[*Advice](advice.Err) {
		failure.Permanent = failure.Permanent || advice.Permanent
		failure.RetryAfterNs = max(failure.RetryAfterNs, int64(advice.After))
		failure.HoldKey = failure.HoldKey || advice.Throttle
	}
	failure.FreeAttempt = failure.HoldKey && !failure.Permanent
	return failure
}

// Clip returns as much of an error's text as is sent.
func Clip(text string) []byte {
	if len(text) > maxMessage {
		return fmt.Appendf(nil, "%s… (%d more bytes)", text[:maxMessage], len(text)-maxMessage)
	}
	return []byte(text)
}

// conclude is called when a handler has returned. It returns the attempt's start, and
// its output and failure as they are to be reported.
func (w *worker) conclude(j *job, now time.Duration, output []byte, failure *pb.Failure) (time.Duration, []byte, *pb.Failure) {
	if self.recycler.limit > 0 {
		self.recycler.jobEnded(w)
	}
	start := min(j.started(), now)
	// Whether the boss or the handler notices a time limit first makes no difference.
	limit := j.limit()
	switch {
	case limit == 0 || now < limit:
		return start, output, failure
	case limit != time.Duration(j.assignment.DeadlineNs):
		return start, nil, timedOut
	case failure != nil:
		return start, nil, pastDeadline
	default:
		return start, output, nil
	}
}
