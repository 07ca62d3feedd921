package client

import (
	"cmp"
	"context"
	"slices"
	"sync"
)

// mapSlice is Map, inside the middleware.
func (t Task[In, Out]) mapSlice(ctx context.Context, p *Pool, inputs []In) ([]Out, error) {
	m := &mapping[In, Out]{task: t, inputs: inputs, outputs: make([]Out, len(inputs)), failed: MapError{Total: len(inputs)}}
	m.group = p.newGroup(ctx, t.plan, t.plan.failFast, m)
	m.changed.L = &p.mu

	p.mu.Lock()
	if err := m.group.refusal(); err != nil && len(inputs) > 0 {
		m.group.reject(len(inputs), StatusSkipped, err)
	}
	p.calls++
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.callDone()
	}()

	for m.read < len(inputs) {
		m.step()
	}
	if len(m.failed.Failures) == 0 {
		return m.outputs, nil
	}
	failed := m.failed
	failed.first = failed.Failures[0]
	slices.SortFunc(failed.Failures, func(a, b Failure) int { return cmp.Compare(a.Index, b.Index) })
	return m.outputs, &failed
}

// A mapping is one call of Map. It feeds and reads by turns, on the caller's
// goroutine, so that it holds only a window of encoded values.
type mapping[In, Out any] struct {
	group   *group
	task    Task[In, Out]
	inputs  []In
	outputs []Out
	failed  MapError
	read    int
	scratch scratch
	away    []sent // batches that may still be unanswered, oldest first
	bytes   int    // in them

	// These are guarded by the pool's lock.
	changed sync.Cond
	ready   []outcomes
}

type sent struct{ end, bytes int }

// step sends a batch if the window has room, and decodes the results that have come.
func (m *mapping[In, Out]) step() {
	g := m.group
	g.pool.mu.Lock()
	next, room := g.next, m.room()
	for room == 0 && len(m.ready) == 0 {
		m.changed.Wait()
		room = m.room()
	}
	ready := take(&m.ready)
	if err := g.interruption(); err != nil && next < len(m.inputs) {
		g.reject(len(m.inputs)-next, StatusSkipped, err)
		room = 0
	}
	g.pool.mu.Unlock()

	if room > 0 {
		jobs := m.task.prepare(g.pool, &m.scratch, m.inputs[next:], room)
		m.away, m.bytes = append(m.away, sent{next + jobs.count, jobs.size()}), m.bytes+jobs.size()
		g.pool.mu.Lock()
		g.submit(&jobs, g.interruption())
		g.pool.mu.Unlock()
	}
	for i := range ready {
		m.decode(&ready[i])
	}
}

// room returns how many more jobs to send now.
func (m *mapping[In, Out]) room() int {
	g := m.group
	// Jobs finish roughly in order, so their number tells which batches are done.
	for len(m.away) > 0 && m.away[0].end <= g.next-g.pending {
		m.away, m.bytes = m.away[1:], m.bytes-m.away[0].bytes
	}
	return max(0, min(g.window(m.bytes)-g.pending, len(m.inputs)-g.next))
}

func (m *mapping[In, Out]) decode(o *outcomes) {
	for i := o.index; i < o.index+o.count; i++ {
		err := decode(m.task.out, m.task.plan, &m.scratch.dec, o.output(), o.err, &m.outputs[i])
		if err == nil {
			continue
		}
		m.failed.Failures = append(m.failed.Failures, Failure{i, err})
		if o.err == nil {
			m.group.failedToDecode()
		}
	}
	m.read += o.count
}

func (m *mapping[In, Out]) collect(o outcomes) {
	m.ready = append(m.ready, o)
	m.changed.Signal()
}

func (m *mapping[In, Out]) printer(index int) func(Output) { return m.task.printer(m.inputs[index]) }

func (*mapping[In, Out]) closed() {}
