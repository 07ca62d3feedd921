package client

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"unicode/utf8"

	"github.com/bossworker/bossworker/internal/codec"
	"github.com/bossworker/bossworker/worker"
)

// A Task is a kind of work, with its options. It is a small immutable value, safe
// for concurrent use and with any pool.
type Task[In, Out any] struct {
	plan     *plan
	in       codec.Codec[In]
	out      codec.Codec[Out]
	onOutput func(In, Output)
}

// Define declares a task. Its name must be unique in the program, and it must be
// called before [Main], usually for a package-level variable. It panics if In or
// Out has a part that would not survive the trip, such as an unexported field.
//
// The context of fn ends when the job times out, is cancelled or returns.
func Define[In, Out any](name string, fn func(context.Context, In) (Out, error)) Task[In, Out] {
	call := fmt.Sprintf("Define(%q)", name)
	mustPrecedeMain(call)
	switch {
	case name == "" || !utf8.ValidString(name) || fn == nil:
		panic("bossworker: " + call + " needs a name in UTF-8, and a function")
	case tasks[name] != nil:
		panic("bossworker: " + call + " is called twice; give each task a name of its own")
	}
	t := newTask[In, Out](call, name)
	tasks[name] = func() worker.Handler {
		h := &handler[In, Out]{task: t, fn: fn}
		return h.run
	}
	return t
}

// A handler is the typed shell round a task's function, with scratch space.
type handler[In, Out any] struct {
	task Task[In, Out]
	fn   func(context.Context, In) (Out, error)
	in   In
	out  Out
	enc  codec.Encoder
	dec  codec.Decoder
}

func (h *handler[In, Out]) run(ctx context.Context, input, dst []byte) (output []byte, err error) {
	err = h.task.in.Decode(&h.dec, input, &h.in)
	in := take(&h.in)
	if err != nil {
		return nil, Permanent(fmt.Errorf("decoding the input: %w", err))
	}
	h.out, err = h.fn(ctx, in)
	output, encodeErr := h.task.out.Append(&h.enc, dst, &h.out)
	take(&h.out)
	if err == nil && encodeErr != nil {
		err = Permanent(fmt.Errorf("encoding the output: %w", encodeErr))
	}
	return output, err
}

// take returns *p and leaves it zero, so that scratch space holds on to nothing.
func take[T any](p *T) T {
	var v T
	v, *p = *p, v
	return v
}

// With returns the task with the non-zero options set. On a chain they are
// defaults, for the steps that do not set their own.
func (t Task[In, Out]) With(options Options) Task[In, Out] {
	t.plan = newPlan(t.plan.steps, options.or(t.plan.defaults))
	return t
}

// Then joins two tasks into a chain, which is a task too. The boss passes each
// step's output to the next, items advance independently, and later steps go
// first. A step that fails ends its item, and [JobError].Task names it.
//
// Options hold per step, except FailFast, which covers the chain if any step has it.
// Set [Task.OnOutput] on the whole chain.
func Then[A, B, C any](first Task[A, B], second Task[B, C]) Task[A, C] {
	steps := slices.Concat(first.plan.resolved(), second.plan.resolved())
	return Task[A, C]{plan: newPlan(steps, Options{}), in: first.in, out: second.out, onOutput: first.onOutput}
}

// An Output is a piece of what a job wrote to its [JobInfo] streams.
type Output struct {
	Index   int // of the job, as in its Result; 0 for a Submit
	Attempt int
	Stderr  bool
	Data    []byte // the receiver may keep it
}

// OnOutput returns the task with its jobs' output going to fn, instead of to the
// application's stdout and stderr. For each call or group, fn gets one piece at a
// time, on a goroutine of its own, and all of a job's before its result arrives.
// While fn blocks, writers and results wait.
func (t Task[In, Out]) OnOutput(fn func(In, Output)) Task[In, Out] {
	t.plan, t.onOutput = newPlan(t.plan.steps, t.plan.defaults), fn
	return t
}

// printer returns the function for the output of the job with this input, or nil.
func (t Task[In, Out]) printer(in In) func(Output) {
	if t.onOutput == nil {
		return nil
	}
	return func(o Output) { t.onOutput(in, o) }
}

// Call runs one job in this process, for unit tests and debuggers. Values are
// encoded as they would be for a worker, and a Timeout ends the context; but there
// is one attempt, nothing is killed, and errors and panics come as they are.
func (t Task[In, Out]) Call(ctx context.Context, in In) (Out, error) {
	var out Out
	data, err := t.in.Append(new(codec.Encoder), nil, &in)
	if err != nil {
		return out, inputError(err)
	}
	for _, s := range t.plan.resolved() {
		if data, err = s.call(ctx, data); err != nil {
			if s.out == reflect.TypeFor[Out]() {
				_ = t.out.Decode(new(codec.Decoder), data, &out) // there may be none
			}
			return out, err
		}
	}
	return out, t.out.Decode(new(codec.Decoder), data, &out)
}

func (s step) call(ctx context.Context, input []byte) ([]byte, error) {
	if s.options.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.options.Timeout)
		defer cancel()
	}
	if tasks[s.task] == nil {
		return nil, fmt.Errorf("%w: this program does not define %q", ErrUnknownTask, s.task)
	}
	return tasks[s.task]()(ctx, input, nil)
}
