package client

import (
	"context"
	"iter"
	"slices"
	"sync"

	"github.com/tinylib/msgp/msgp"
)

// Middleware runs around submissions and handlers, and can send a trace or a request's
// id from the one to the other. Either function may be nil.
type Middleware struct {
	// Submit runs in the application at the start of each Submit, Map, iteration, Group,
	// Enqueue and Call. What it sets in the carrier goes with all of that call's jobs.
	//
	// If it returns a function, that is called at the end: with the job's error after
	// Submit, with the call's after Map, Enqueue and Call, and with nil after an
	// iteration. A Group has no end, so there it is called at once.
	Submit func(ctx context.Context, task string, carrier *Carrier) (done func(error))
	// Handle runs in the worker, around each attempt. It must call next at most once, with
	// a context derived from ctx, and may change its error. Panics pass through it.
	Handle func(ctx context.Context, task string, carrier *Carrier, next func(context.Context) error) error
}

// Use adds middleware to all the program's pools. The first added is the outermost.
// Call it before [Main].
func Use(m Middleware) {
	pkg := declarer("Use")
	application.middleware = append(application.middleware, declared[Middleware]{m, pkg})
}

// A Carrier holds a few short strings by name. It is an OpenTelemetry TextMapCarrier,
// and is valid only during the call that it was passed to.
type Carrier struct {
	data []byte // names and values by turns, each a msgpack string
}

// entries yields the names and values in the order in which they were set.
func (c *Carrier) entries() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for rest := c.data; len(rest) > 0; {
			name, afterName, nameErr := msgp.ReadStringZC(rest)
			value, afterValue, valueErr := msgp.ReadStringZC(afterName)
			if nameErr != nil || valueErr != nil || !yield(name, value) {
				return
			}
			rest = afterValue
		}
	}
}

// Set stores a value under a name, in place of any earlier one.
func (c *Carrier) Set(name, value string) {
	c.data = msgp.AppendString(msgp.AppendString(c.data, name), value)
}

// Get returns the value under a name, or "".
func (c *Carrier) Get(name string) string {
	var found []byte
	for key, value := range c.entries() {
		if string(key) == name {
			found = value
		}
	}
	return string(found)
}

// Keys returns the names that have values.
func (c *Carrier) Keys() []string {
	var names []string
	for name := range c.entries() {
		if !slices.Contains(names, string(name)) {
			names = append(names, string(name))
		}
	}
	return names
}

var carriers = sync.Pool{New: func() any { return new(Carrier) }}

// beginSubmission runs the Submit middleware. It returns the carrier's bytes, and the
// function for the submission's end, or nil if none is wanted.
func (p *program) beginSubmission(ctx context.Context, task string) (carrier string, done func(error)) {
	if len(p.middleware) == 0 {
		return "", nil
	}
	c := carriers.Get().(*Carrier)
	defer carriers.Put(c)
	c.data = c.data[:0]
	for _, m := range p.middleware {
		if m.value.Submit != nil {
			done = innerFirst(m.value.Submit(ctx, task, c), done)
		}
	}
	return string(c.data), done
}

func innerFirst(inner, outer func(error)) func(error) {
	switch {
	case inner == nil:
		return outer
	case outer == nil:
		return inner
	}
	return func(err error) {
		inner(err)
		outer(err)
	}
}

// submitting runs the Submit middleware for a call on a pool. It returns the task with
// its carrier, and the function to call at the end.
func (t Task[In, Out]) submitting(ctx context.Context, p *Pool) (Task[In, Out], func(error)) {
	carrier, done := p.program.beginSubmission(ctx, t.plan.steps[0].task)
	t.plan = t.plan.carrying(carrier)
	if done == nil {
		done = func(error) {}
	}
	return t, done
}

// handleThrough calls handle inside the Handle middleware.
func handleThrough(ctx context.Context, middleware []declared[Middleware], task string, carrier *Carrier, handle func(context.Context) error) error {
	for len(middleware) > 0 && middleware[0].value.Handle == nil {
		middleware = middleware[1:]
	}
	if len(middleware) == 0 {
		return handle(ctx)
	}
	next := handle
	if inner := middleware[1:]; len(inner) > 0 {
		next = func(ctx context.Context) error { return handleThrough(ctx, inner, task, carrier, handle) }
	}
	return middleware[0].value.Handle(ctx, task, carrier, next)
}
