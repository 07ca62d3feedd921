package client

import (
	"context"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/bossworker/bossworker/internal/codec"
	"github.com/bossworker/bossworker/internal/shm"
	"github.com/bossworker/bossworker/worker"
)

// A Task is a kind of work, with its options. It is a small immutable value, safe
// for concurrent use and with any pool.
type Task[In, Out any] struct {
	plan     *plan
	in       codec.Codec[In]
	out      codec.Codec[Out]
	onOutput func(In, Output)
	keyBy    func(In) string
	needsBy  func(In) Needs
}

// Define declares a task. Its name must be unique in the program, and it must be
// called before [Main], usually for a package-level variable. It panics if In or
// Out has a part that would not survive the trip, such as an unexported field.
//
// The context of fn ends when the job times out, is cancelled or returns.
func Define[In, Out any](name string, fn func(context.Context, In) (Out, error)) Task[In, Out] {
	call := fmt.Sprintf("Define(%q)", name)
	pkg := declarer(call)
	switch {
	case name == "" || !utf8.ValidString(name) || fn == nil:
		panic("bossworker: " + call + " needs a name in UTF-8, and a function")
	case application.tasks[name].value != nil:
		panic("bossworker: " + call + " is called twice; give each task a name of its own")
	}
	t := newTask[In, Out](call, name)
	newHandler := func() worker.Handler {
		h := &handler[In, Out]{task: t, fn: fn}
		h.callInner = h.call
		return h.run
	}
	t.plan.steps[0].handler = newHandler
	application.tasks[name] = declared[worker.Task]{newHandler, pkg}
	return t
}

// A handler is the typed wrapper round a task's function, with scratch space.
type handler[In, Out any] struct {
	task Task[In, Out]
	fn   func(context.Context, In) (Out, error)
	in   In
	out  Out
	enc  codec.Encoder
	dec  codec.Decoder

	carrier   Carrier
	callInner func(context.Context) error // call, bound once
}

func (h *handler[In, Out]) run(ctx context.Context, input, dst []byte) (output []byte, err error) {
	// A job whose middleware panicked may have left these filled.
	take(&h.in)
	take(&h.out)
	h.enc.Arena = worker.Destination(ctx)
	defer h.closeBlobs(shm.LastSerial())
	if err := h.task.in.Decode(&h.dec, input, &h.in); err != nil {
		take(&h.in)
		return nil, Permanent(fmt.Errorf("decoding the input: %w", err))
	}
	if middleware := running.program.middleware; len(middleware) > 0 {
		h.carrier.data = slices.Clip(carrierOf(ctx))
		err = handleThrough(ctx, middleware, h.task.plan.steps[0].task, &h.carrier, h.callInner)
		take(&h.in)
	} else {
		h.out, err = h.fn(ctx, take(&h.in))
	}
	output, encodeErr := h.task.out.Append(&h.enc, dst, &h.out)
	take(&h.out)
	if err == nil && encodeErr != nil {
		err = Permanent(fmt.Errorf("encoding the output: %w", encodeErr))
	}
	return output, err
}

// closeBlobs closes the blobs of the job's input, and those that it made and returned.
func (h *handler[In, Out]) closeBlobs(jobStart shm.Serial) {
	h.dec.CloseBlobs()
	h.enc.CloseBlobs(jobStart)
}

func (h *handler[In, Out]) call(ctx context.Context) (err error) {
	h.out, err = h.fn(ctx, h.in)
	return err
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
// Set [Task.OnOutput], [Task.KeyBy] and [Task.NeedsBy] on the whole chain. Then panics
// if second has keys or needs, since the application never sees that step's input.
func Then[A, B, C any](first Task[A, B], second Task[B, C]) Task[A, C] {
	if second.keyBy != nil || second.needsBy != nil {
		panic("bossworker: Then was given a second step with KeyBy or NeedsBy; call those on the whole chain")
	}
	steps := slices.Concat(first.plan.resolved(), second.plan.resolved())
	return Task[A, C]{plan: newPlan(steps, Options{}), in: first.in, out: second.out, onOutput: first.onOutput, keyBy: first.keyBy, needsBy: first.needsBy}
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
