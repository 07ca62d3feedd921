package worker

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/bossworker/bossworker/internal/ledger"
	pb "github.com/bossworker/bossworker/proto"
)

// An error's text, or a panic's, is cut at this many bytes.
const maxMessage = 1 << 20

var (
	goexit   = &pb.Failure{Status: pb.Status_STATUS_FAILED, Message: []byte("the handler called runtime.Goexit")}
	timedOut = &pb.Failure{Status: pb.Status_STATUS_TIMEOUT}
)

// An Advice wraps an error with what to do about retrying it.
type Advice struct {
	Err       error
	Permanent bool
	After     time.Duration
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
			output, failure = nil, &pb.Failure{Status: pb.Status_STATUS_FAILED, Message: clip(fmt.Sprintf("panic: %v", r)), Report: debug.Stack()}
		}
	}()
	output, err := handler(ctx, input, dst)
	if err != nil {
		failure = w.describe(err)
	}
	return output, failure
}

func (w *worker) describe(err error) *pb.Failure {
	failure := &pb.Failure{Status: pb.Status_STATUS_FAILED, Message: clip(err.Error())}
	for name, sentinel := range w.Sentinels {
		if errors.Is(err, sentinel) {
			failure.Sentinels = append(failure.Sentinels, []byte(name))
		}
	}
	for advice, ok := errors.AsType[*Advice](err); ok; advice, ok = errors.AsType[*Advice](advice.Err) {
		failure.Permanent = failure.Permanent || advice.Permanent
		failure.RetryAfterNs = max(failure.RetryAfterNs, int64(advice.After))
	}
	return failure
}

func clip(text string) []byte {
	if len(text) > maxMessage {
		return fmt.Appendf(nil, "%s… (%d more bytes)", text[:maxMessage], len(text)-maxMessage)
	}
	return []byte(text)
}

// finish ends a job and records its result. It returns whether it may have had
// to wait, and how many bytes of the outbox are unsent.
func (w *worker) finish(j *job, now time.Duration, output []byte, failure *pb.Failure) (waited bool, backlog int) {
	duration := now - j.start
	// Whether the boss or the handler notices a timeout first makes no difference.
	if timeout := j.timeout(); timeout > 0 && duration >= timeout {
		output, failure = nil, timedOut
	}
	cleaned := j.end(failure == nil)
	record := ledger.Record{Kind: ledger.Result, Number: j.number, Start: j.start, Duration: duration, Body: output}
	waited, backlog = w.reporter.result(&record, failure, j.assignment.FailFast)
	return waited || cleaned, backlog
}
