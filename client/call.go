package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"time"

	"github.com/bossworker/bossworker/internal/codec"
	"github.com/bossworker/bossworker/worker"
)

// Call runs one job in this process, for unit tests and debuggers. Values are encoded
// as they would be for a worker, and a job that times out or is cancelled has the
// [*JobError] that a pool would give. But there is one attempt, the handler's own
// errors and panics come as they are, and nothing is killed: a handler that outlasts
// its Timeout and its grace is left running.
func (t Task[In, Out]) Call(ctx context.Context, in In) (out Out, err error) {
	steps := t.plan.resolved()
	carrier, done := running.program.beginSubmission(ctx, steps[0].task)
	if done != nil {
		defer func() { done(err) }()
	}
	data, err := t.in.Append(new(codec.Encoder), nil, &in)
	if err != nil {
		return out, localError(StatusFailed, steps[0].task, inputError(err))
	}
	if ctx.Err() != nil {
		return out, localError(StatusSkipped, steps[0].task, contextError(ctx))
	}
	ctx = context.WithValue(ctx, carrierKey{}, []byte(carrier))
	for _, s := range steps {
		data, err = s.call(ctx, data)
		if err != nil && s.out != reflect.TypeFor[Out]() {
			return out, err
		}
		if err != nil {
			break
		}
	}
	err = decode(t.out, t.plan, new(codec.Decoder), data, err, &out)
	return out, err
}

// Call passes its carrier to the handler under this key.
type carrierKey struct{}

// carrierOf returns the carrier of the job that ctx belongs to.
func carrierOf(ctx context.Context) []byte {
	if carrier, inJob := worker.Carrier(ctx); inJob {
		return carrier
	}
	carrier, _ := ctx.Value(carrierKey{}).([]byte)
	return carrier
}

func (s step) call(ctx context.Context, input []byte) ([]byte, error) {
	newHandler := s.handler
	if newHandler == nil {
		newHandler = application.tasks[s.task].value
	}
	if newHandler == nil {
		return nil, fmt.Errorf("%w: this program does not define %q", ErrUnknownTask, s.task)
	}
	jobCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	var output []byte
	var err error
	if s.options.Timeout > 0 {
		jobCtx, cancel = context.WithTimeout(jobCtx, s.options.Timeout)
		defer cancel()
		output, err = callWithGrace(jobCtx, cmp.Or(s.options.Grace, defaultGrace), newHandler(), input)
	} else {
		output, err = newHandler()(jobCtx, input, nil)
	}
	switch {
	case ctx.Err() != nil:
		stopped := localError(StatusCancelled, s.task, contextError(ctx))
		stopped.Attempts = 1
		return nil, stopped
	case errors.Is(jobCtx.Err(), context.DeadlineExceeded):
		return nil, &JobError{Status: StatusTimeout, Task: s.task, Message: fmt.Sprint("timed out after ", s.options.Timeout), Attempts: 1}
	default:
		return output, err
	}
}

// callWithGrace runs a handler on a goroutine of its own, and stops waiting for it when
// ctx has ended and the grace is over. A panic or a Goexit goes on in the caller.
func callWithGrace(ctx context.Context, grace time.Duration, handle worker.Handler, input []byte) ([]byte, error) {
	type ending struct {
		output   []byte
		err      error
		returned bool
		panic    any
	}
	ended := make(chan ending, 1)
	go func() {
		var e ending
		defer func() {
			e.panic = recover()
			ended <- e
		}()
		e.output, e.err = handle(ctx, input, nil)
		e.returned = true
	}()
	var e ending
	select {
	case e = <-ended:
	case <-ctx.Done():
		select {
		case e = <-ended:
		case <-time.After(grace):
			return nil, ctx.Err()
		}
	}
	if e.panic != nil {
		panic(e.panic)
	}
	if !e.returned {
		runtime.Goexit()
	}
	return e.output, e.err
}
