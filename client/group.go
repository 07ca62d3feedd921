package client

import (
	"context"
	"fmt"
)

// A Group takes jobs at any time, and gives their results in the order in which
// they finish. It is safe for concurrent use, and needs no closing.
type Group[In, Out any] struct {
	// OnResult, if set, is called inside Next and TryNext with each result, which it
	// may change, before that is returned.
	OnResult func(*Result[In, Out])

	inbox *inbox[In, Out]
}

// Group returns an empty group, whose jobs end when ctx does.
func (t Task[In, Out]) Group(ctx context.Context, p *Pool) *Group[In, Out] {
	t, done := t.submitting(ctx, p)
	done(nil)
	return &Group[In, Out]{inbox: t.newInbox(ctx, p)}
}

// Add queues a job for each input. It never waits, whether for workers or for
// results to be read. On an error it has added none: the queue is full
// ([ErrBusy]), the pool is closed, or the group was stopped by its context or by
// FailFast. An input that cannot be encoded fails its own job.
func (g *Group[In, Out]) Add(inputs ...In) error {
	b := g.inbox
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	// Encoding runs the application's marshalers, and may be long, so it is done
	// without the lock. The pieces count as accepted once the first does.
	for first := true; len(inputs) > 0; first = false {
		jobs := b.task.prepare(b.pool, s, inputs, len(inputs))
		if err := g.add(inputs, &jobs, first); err != nil {
			return fmt.Errorf("adding to a group of %s: %w", b.name(), err)
		}
		inputs = inputs[jobs.count:]
	}
	return nil
}

// add submits the jobs that were prepared from the first of the inputs.
func (g *Group[In, Out]) add(inputs []In, jobs *prepared, first bool) error {
	b, p, n := g.inbox, g.inbox.pool, jobs.count
	p.mu.Lock()
	defer p.mu.Unlock()
	if first {
		if err := b.admission(len(inputs)); err != nil {
			jobs.discard()
			return err
		}
		p.calls++
	}
	for i := range inputs[:n] {
		b.inputs.put(input[In]{value: inputs[i]})
	}
	b.unread += n
	b.submit(jobs, b.interruption())
	if n == len(inputs) {
		p.callDone()
	}
	return nil
}

// Pending returns how many jobs have been added and not yet taken.
func (g *Group[In, Out]) Pending() int {
	p := g.inbox.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	return g.inbox.unread
}

// Next waits for a result. It returns false if nothing is pending.
func (g *Group[In, Out]) Next() (Result[In, Out], bool) { return g.next(true) }

// TryNext returns a result if one is ready, and never waits.
func (g *Group[In, Out]) TryNext() (Result[In, Out], bool) { return g.next(false) }

func (g *Group[In, Out]) next(wait bool) (Result[In, Out], bool) {
	b := g.inbox
	var one [1]In
	b.pool.mu.Lock()
	for wait && len(b.ready) == 0 && b.unread > 0 {
		b.changed.Wait()
	}
	o, inputs := b.take(1, one[:0])
	if b.unread == 0 {
		b.changed.Broadcast()
	}
	b.pool.mu.Unlock()
	if o.count == 0 {
		return Result[In, Out]{}, false
	}
	r := &Result[In, Out]{In: inputs[0]}
	s := scratches.Get().(*scratch)
	b.read(&s.dec, &o, 0, r)
	scratches.Put(s)
	if g.OnResult != nil {
		g.OnResult(r)
	}
	return *r, true
}
