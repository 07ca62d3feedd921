package client

import (
	"context"
	"sync"

	"github.com/bossworker/bossworker/internal/codec"
	"github.com/bossworker/bossworker/internal/shm"
)

// An inbox is the sink of the iterators and of Group: it keeps each job's input,
// and its result until that is read. Its methods need the pool's lock.
type inbox[In, Out any] struct {
	*group
	task    Task[In, Out]
	changed sync.Cond // a result has come, or the jobs have stopped

	inputs pagedMap[input[In]]
	unread int // jobs accepted, and not yet taken
	bytes  int // of their inputs

	ready   []outcomes       // in order of arrival, unless ordered is set
	ordered map[int]outcomes // by position
	taken   int
	waiting int  // bytes of results that have come and not been taken
	paced   bool // hold jobs back while those are too many
	left    bool // the reader has gone
}

type input[In any] struct {
	value In
	size  int
}

func (t Task[In, Out]) newInbox(ctx context.Context, p *Pool) *inbox[In, Out] {
	b := &inbox[In, Out]{task: t}
	b.group = p.newGroup(ctx, t.plan, t.plan.failFast, b)
	b.changed.L = &p.mu
	return b
}

// take removes up to most results that can be read now, and appends their inputs.
func (b *inbox[In, Out]) take(most int, inputs []In) (outcomes, []In) {
	var o outcomes
	if b.ordered != nil {
		rest := b.ordered[b.taken]
		delete(b.ordered, b.taken)
		o = rest.cut(min(most, rest.count))
		if rest.count > 0 {
			b.ordered[rest.index] = rest
		}
	} else if len(b.ready) > 0 {
		o = b.ready[0].cut(min(most, b.ready[0].count))
		if b.ready[0].count == 0 {
			b.ready[0], b.ready = outcomes{}, b.ready[1:]
		}
	}
	for i := range o.count {
		in := b.inputs.take(o.index + i)
		b.bytes -= in.size
		inputs = append(inputs, in.value)
	}
	b.unread -= o.count
	b.taken += o.count
	b.waiting -= shm.Size(o.outputs.Data)
	b.pace()
	return o, inputs
}

// pace holds back all jobs but the one that the reader may be waiting for.
func (b *inbox[In, Out]) pace() {
	if !b.paced {
		return
	}
	switch behind := b.waiting > maxUnread || (b.limit.wanted != noLimit && b.waiting > maxUnread/2); {
	case !behind:
		b.limit.wanted = noLimit
	case b.ordered != nil:
		b.limit.wanted = uint64(b.taken + 1)
	default:
		b.limit.wanted = 0
	}
	b.regulate()
}

// read decodes the i-th of some outcomes, which must be read in order, into r. It
// must be called without the lock.
func (b *inbox[In, Out]) read(d *codec.Decoder, o *outcomes, i int, r *Result[In, Out]) {
	r.describe(o.source, o.index+i)
	r.Err = decode(b.task.out, b.plan, d, o.output(), o.err, &r.Out)
	if r.Err != nil && o.err == nil {
		b.failedToDecode()
	}
}

func (b *inbox[In, Out]) collect(o outcomes) {
	switch {
	case b.left:
		return
	case b.ordered != nil:
		b.ordered[o.index] = o
	default:
		b.ready = append(b.ready, o)
	}
	b.waiting += shm.Size(o.outputs.Data)
	b.pace()
	b.changed.Broadcast()
}

func (b *inbox[In, Out]) printer(index int) func(Output) {
	return b.task.printer(b.inputs.peek(index).value)
}

func (*inbox[In, Out]) closed() {}
