package driver

import (
	"context"
	"iter"

	"github.com/bossworker/bossworker/client"
)

// results feeds the input to the task, and yields results in the order of output.
func (r *run[In, Out]) results(ctx context.Context) iter.Seq[client.Result[In, Out]] {
	switch {
	case r.spec.Window > 0:
		return r.windowed(ctx)
	case r.flags.KeepOrder:
		return r.spec.Task.InOrder(ctx, r.pool, r.inputs)
	}
	return r.spec.Task.AsCompleted(ctx, r.pool, r.inputs)
}

// windowed orders results itself: under InOrder, items that had finished would
// keep their places in the window behind a slow one.
func (r *run[In, Out]) windowed(ctx context.Context) iter.Seq[client.Result[In, Out]] {
	places := make(chan struct{}, r.spec.Window)
	inputs := func(yield func(In) bool) {
		r.inputs(func(in In) bool {
			select {
			case places <- struct{}{}:
				return yield(in)
			case <-ctx.Done():
				return false
			}
		})
	}
	return func(yield func(client.Result[In, Out]) bool) {
		early, next := map[int]client.Result[In, Out]{}, 0
		for result := range r.spec.Task.AsCompleted(ctx, r.pool, inputs) {
			if result.Index < 0 {
				continue // the rest of the list is recorded as skipped
			}
			<-places
			if r.flags.KeepOrder {
				early[result.Index] = result
			} else {
				early[next] = result
			}
			for ready, ok := early[next]; ok; ready, ok = early[next] {
				delete(early, next)
				next++
				if !yield(ready) {
					return
				}
			}
		}
	}
}

func (r *run[In, Out]) inputs(yield func(In) bool) {
	send := func(in In) bool {
		r.progress.read.Add(1)
		return yield(in)
	}
	if r.spec.Stream == nil {
		for _, in := range r.spec.List {
			if !send(in) {
				return
			}
		}
		return
	}
	for in, err := range r.spec.Stream {
		if err != nil {
			r.inputErr.Store(&err)
			return
		}
		if !send(in) {
			return
		}
	}
	r.progress.total.Store(r.progress.read.Load())
}
