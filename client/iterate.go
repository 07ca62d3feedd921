package client

import (
	"context"
	"fmt"
	"iter"
	"sync"

	"github.com/bossworker/bossworker/internal/codec"
)

// Map runs a job for each input, and returns the outputs in the same order. The
// slice always has its full length. Every job runs, unless FailFast is set or ctx
// ends; if any was not ok, the error is a [*MapError].
func (t Task[In, Out]) Map(ctx context.Context, p *Pool, inputs []In) ([]Out, error) {
	t, done := t.submitting(ctx, p)
	outputs, err := t.mapSlice(ctx, p, inputs)
	done(err)
	return outputs, err
}

// InOrder runs a job for each input, and yields the results in the order of the
// inputs. It is otherwise like [Task.AsCompleted], except that a slow job holds up
// the others once the window is full.
func (t Task[In, Out]) InOrder(ctx context.Context, p *Pool, inputs iter.Seq[In]) iter.Seq[Result[In, Out]] {
	return func(yield func(Result[In, Out]) bool) {
		t, done := t.submitting(ctx, p)
		defer done(nil)
		b := t.newInbox(ctx, p)
		b.ordered = map[int]outcomes{}
		iterate(b, inputs, yield)
	}
}

// AsCompleted runs a job for each input, and yields the results as they finish.
// Leaving the loop cancels what is left.
//
// The input may be endless, or block: it is read on a goroutine of its own, at
// most about 32,000 jobs or 32 MiB ahead of the loop. An input that is blocked
// when the loop ends is told to stop at its next value.
//
// If the jobs are stopped (by ctx, FailFast or the pool's end) before the input has
// ended, one more result follows theirs. Its Index is -1, and its error matches
// [ErrInputCut] and the cause.
func (t Task[In, Out]) AsCompleted(ctx context.Context, p *Pool, inputs iter.Seq[In]) iter.Seq[Result[In, Out]] {
	return func(yield func(Result[In, Out]) bool) {
		t, done := t.submitting(ctx, p)
		defer done(nil)
		iterate(t.newInbox(ctx, p), inputs, yield)
	}
}

// An iteration is a feeder, which reads the input, and a reader of results.
type iteration[In, Out any] struct {
	*inbox[In, Out]
	room      sync.Cond
	exhausted bool   // the input has ended
	rethrow   func() // how it ended, if not by returning
}

func iterate[In, Out any](b *inbox[In, Out], inputs iter.Seq[In], yield func(Result[In, Out]) bool) {
	it := &iteration[In, Out]{inbox: b}
	it.room.L, b.paced = &b.pool.mu, true
	defer context.AfterFunc(b.ctx, it.wake)()
	defer context.AfterFunc(b.pool.closing, it.wake)()
	defer it.leave()
	go it.feed(inputs)

	var d codec.Decoder
	var ins []In
	r := new(Result[In, Out])
	for {
		o, cut := it.next(&ins)
		if cut != nil {
			yield(Result[In, Out]{Index: -1, Err: localError(StatusSkipped, b.name(), fmt.Errorf("%w: %w", ErrInputCut, cut))})
		}
		if o.count == 0 {
			break
		}
		for i := range o.count {
			r.In = take(&ins[i])
			b.read(&d, &o, i, r)
			if !yield(take(r)) {
				return
			}
		}
	}
	if rethrow := it.ending(); rethrow != nil {
		rethrow()
	}
}

func (it *iteration[In, Out]) hasRoom() bool { return it.unread < it.window(it.bytes) }

func (it *iteration[In, Out]) wake() {
	it.pool.mu.Lock()
	defer it.pool.mu.Unlock()
	it.changed.Broadcast()
	it.room.Signal()
}

// next waits for results. At the end there are none, and cut says why the input
// was not read to its end, if it was not.
func (it *iteration[In, Out]) next(inputs *[]In) (o outcomes, cut error) {
	it.pool.mu.Lock()
	defer it.pool.mu.Unlock()
	for {
		o, *inputs = it.take(256, (*inputs)[:0])
		if o.count > 0 {
			if it.hasRoom() {
				it.room.Signal()
			}
			return o, nil
		}
		if it.unread == 0 {
			if it.exhausted {
				return o, nil
			}
			cut = it.refusal()
			if cut != nil {
				it.left = true
				return o, cut
			}
		}
		it.changed.Wait()
	}
}

func (it *iteration[In, Out]) ending() func() {
	it.pool.mu.Lock()
	defer it.pool.mu.Unlock()
	return it.rethrow
}

func (it *iteration[In, Out]) leave() {
	it.pool.mu.Lock()
	defer it.pool.mu.Unlock()
	it.left = true
	// The pool may keep the group for a while, and these may hold shared memory.
	it.ready = nil
	clear(it.ordered)
	if it.unread > 0 {
		it.cancel(context.Canceled)
		it.dropOutput()
	}
	it.room.Signal()
}

// feed reads the input. If that panics, the jobs read so far finish, and then the
// panic goes on in the reader's goroutine, where it would have been without us.
func (it *iteration[In, Out]) feed(inputs iter.Seq[In]) {
	returned, wanted := false, true
	defer func() {
		cause := recover()
		it.pool.mu.Lock()
		defer it.pool.mu.Unlock()
		switch {
		case cause != nil && it.left:
			panic(cause)
		case cause != nil:
			it.rethrow = func() { panic(cause) }
		case !returned:
			it.rethrow = func() { panic("bossworker: the input iterator called runtime.Goexit") }
		}
		// An input that watches the context ends early without being told to.
		it.exhausted = wanted && it.ctx.Err() == nil
		it.changed.Broadcast()
	}()
	it.pool.mu.Lock()
	wanted = it.refusal() == nil
	it.pool.mu.Unlock()
	if wanted {
		var s scratch
		cell := make([]In, 1)
		for cell[0] = range inputs {
			job := it.task.prepare(it.pool, &s, cell, 1)
			wanted = it.offer(take(&cell[0]), &job)
			if !wanted {
				break
			}
		}
	}
	returned = true
}

// offer submits a job, and waits for room for the next. It reports whether that
// should be read.
func (it *iteration[In, Out]) offer(in In, job *prepared) bool {
	it.pool.mu.Lock()
	defer it.pool.mu.Unlock()
	if it.left {
		job.discard()
		return false
	}
	refusal := it.refusal()
	it.inputs.put(input[In]{in, job.size()})
	it.unread++
	it.bytes += job.size()
	it.submit(job, refusal)
	for !it.hasRoom() && refusal == nil && !it.left {
		it.room.Wait()
		refusal = it.refusal()
	}
	return refusal == nil && !it.left
}
