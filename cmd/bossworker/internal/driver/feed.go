package driver

import (
	"iter"
	"time"

	"github.com/bossworker/bossworker/client"
)

// maxUnprinted is how far the input is read ahead of the first result that has not
// been printed. It is the same as the client's own window.
const maxUnprinted = 32 << 10

// results feeds the input to the task, and yields results in the order of output.
func (e *execution[In, Out]) results() iter.Seq[client.Result[In, Out]] {
	pool := e.session.pool
	switch {
	case e.spec.Results != nil:
		return e.spec.Results(e.ctx, pool, e.inputs)
	case !e.flags.KeepOrder:
		return e.completed(e.inputs)
	case e.window() > 0 || e.spec.Silent != nil:
		return e.reordered
	}
	return e.spec.Task.InOrder(e.ctx, pool, e.inputs)
}

// controlsStarts reports whether each job must be held here until it can start. One
// that waited in the boss would start unannounced, and even after a halt.
func (e *execution[In, Out]) controlsStarts() bool {
	return e.flags.Halt.enabled() || e.spec.Starting != nil
}

// window is how many jobs may be submitted and unfinished, or 0 for the client's
// limit.
func (e *execution[In, Out]) window() int {
	if !e.controlsStarts() {
		return e.spec.Window
	}
	if e.flags.Jobs > 0 {
		return e.flags.Jobs
	}
	return max(1, len(e.session.stats().Workers))
}

// completed yields results as they finish. It keeps to the window, and applies --halt.
func (e *execution[In, Out]) completed(inputs iter.Seq[In]) iter.Seq[client.Result[In, Out]] {
	window := e.window()
	if window == 0 {
		return e.spec.Task.AsCompleted(e.ctx, e.session.pool, inputs)
	}
	return func(yield func(client.Result[In, Out]) bool) {
		unfinished := make(chan struct{}, window)
		halt := &e.flags.Halt
		needed := halt.threshold(e.spec.List.Len)
		for result := range e.spec.Task.AsCompleted(e.ctx, e.session.pool, e.starts(e.limited(inputs, unfinished))) {
			if result.Index >= 0 {
				if halt.enabled() && halt.matches(result.Status().String()) {
					needed--
					if needed == 0 {
						e.halt()
					}
				}
				<-unfinished
			}
			// Cancelling also ends the wait for an input that may never come.
			if e.halted.Load() && (halt.now || len(unfinished) == 0) {
				e.cancel(halt.reason())
			}
			if !yield(result) {
				return
			}
		}
	}
}

func (e *execution[In, Out]) halt() {
	e.halted.Store(true)
	e.recorder.outcome.halted = e.flags.Halt.reason().Error()
	e.recorder.outcome.goalMet = e.flags.Halt.counts == "success"
}

// reordered is InOrder for runs that must also see each result when it finishes.
func (e *execution[In, Out]) reordered(yield func(client.Result[In, Out]) bool) {
	unprinted := make(chan struct{}, max(maxUnprinted, e.spec.List.Len))
	early := map[int]*client.Result[In, Out]{} // nil for one that has been yielded
	next := 0
	for result := range e.completed(e.limited(e.inputs, unprinted)) {
		if result.Index == next || result.Index < 0 || e.spec.Silent != nil && e.spec.Silent(result) {
			early[result.Index] = nil
			if !yield(result) {
				return
			}
		} else {
			early[result.Index] = &result
		}
		for waiting, ok := early[next]; ok; waiting, ok = early[next] {
			delete(early, next)
			next++
			<-unprinted
			if waiting != nil && !yield(*waiting) {
				return
			}
		}
	}
}

// limited puts a token into a channel before each input, and so waits while that is full.
func (e *execution[In, Out]) limited(inputs iter.Seq[In], tokens chan<- struct{}) iter.Seq[In] {
	return func(yield func(In) bool) {
		for in := range inputs {
			select {
			case tokens <- struct{}{}:
			case <-e.ctx.Done():
				return
			}
			if !yield(in) {
				return
			}
		}
	}
}

// starts passes on the inputs that may start now: it keeps to --rate, and ends at a halt.
func (e *execution[In, Out]) starts(inputs iter.Seq[In]) iter.Seq[In] {
	if !e.controlsStarts() {
		return inputs
	}
	return func(yield func(In) bool) {
		var due time.Time
		index := 0
		for in := range inputs {
			if rate := e.flags.Rate.All; rate > 0 {
				select {
				case <-time.After(time.Until(due)):
				case <-e.ctx.Done():
					return
				}
				due = time.Now().Add(time.Duration(float64(time.Second) / rate))
			}
			if e.halted.Load() {
				return
			}
			if e.spec.Starting != nil {
				e.spec.Starting(index)
			}
			index++
			if !yield(in) {
				return
			}
		}
	}
}

func (e *execution[In, Out]) inputs(yield func(In) bool) {
	progress := &e.recorder.progress
	send := func(in In) bool {
		index := int(progress.read.Add(1)) - 1
		if progress.names != nil {
			progress.name(index, e.spec.Name(index, in))
		}
		return yield(in)
	}
	if e.spec.Stream == nil {
		for index := range e.spec.List.Len {
			if !send(e.spec.List.At(index)) {
				return
			}
		}
		return
	}
	for in, err := range e.spec.Stream {
		if err != nil {
			e.inputErr.Store(&err)
			return
		}
		if !send(in) {
			return
		}
	}
	progress.total.Store(progress.read.Load())
}
