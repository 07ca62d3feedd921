package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/bossworker/bossworker/internal/attrs"
	"github.com/bossworker/bossworker/internal/shm"
	"github.com/bossworker/bossworker/internal/span"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	// Inputs at least this large are sent from their own buffer; smaller ones are
	// copied together, up to fullBatch.
	largeInput = 32 << 10
	fullBatch  = 256 << 10
	// Groups without jobs are closed with the next submission, which saves a
	// message, unless there are this many.
	maxEmptyGroups = 64
	// The boss and the handlers have a context's deadline too, later by the time that it
	// took to reach them. A cancel is sent only this long after it, so that handlers see
	// DeadlineExceeded and not Canceled.
	deadlineLag = 100 * time.Millisecond
)

// A group is the untyped part of every way to submit: jobs with one plan and one
// context. It is open at the boss only while it has jobs there. All its methods
// need the pool's lock.
type group struct {
	pool     *Pool
	ctx      context.Context
	plan     *plan
	failFast bool
	sink     sink

	key        uint64 // at the boss; 0 while it is not open
	unwatch    func() bool
	next       int      // the position of the next job
	unanswered span.Set // jobs that the boss has not answered
	pending    int      // jobs that the sink has not been given
	listed     bool     // in pool.empty
	stop       error    // why no more jobs start
	output     outputQueue
	limit      startLimit
}

// A sink is the typed side of a group. It is called with the pool's lock held.
type sink interface {
	// collect takes the results of some jobs, and must not block.
	collect(outcomes)
	// printer returns the function for a piece of a job's output, to be called
	// without the lock, or nil for the application's own streams.
	printer(index int) func(Output)
	// closed says that the group is no longer open at the boss.
	closed()
}

func (p *Pool) newGroup(ctx context.Context, plan *plan, failFast bool, sink sink) *group {
	return &group{pool: p, ctx: ctx, plan: plan, failFast: failFast, sink: sink, limit: startLimit{sent: noLimit, wanted: noLimit}}
}

func (g *group) name() string { return g.plan.steps[0].task }

// stopped returns why the group's jobs no longer start, or nil.
func (g *group) stopped() error {
	if g.stop == nil && g.ctx.Err() != nil {
		g.cancel(contextError(g.ctx))
	}
	return g.stop
}

// refusal returns why the group takes no more jobs, or nil.
func (g *group) refusal() error {
	if err := g.stopped(); err != nil || g.pool.closing.Err() == nil {
		return err
	}
	return context.Cause(g.pool.closing)
}

// interruption returns why jobs that the group has accepted cannot run, or nil.
// Unlike a refusal, Shutdown is no such reason.
func (g *group) interruption() error {
	if g.pool.forced || g.pool.err != nil {
		return g.refusal()
	}
	return g.stopped()
}

// capacity returns how many of the group's jobs the workers can run at once.
func (g *group) capacity() int { return g.pool.workers * g.plan.perWorker }

// admission returns why n more jobs cannot be accepted at once, or nil.
func (g *group) admission(n int) error {
	p := g.pool
	err := g.refusal()
	if err == nil && p.config.MaxQueued > 0 && p.unfinished+n-g.capacity() > p.config.MaxQueued {
		return ErrBusy
	}
	return err
}

// contextError returns an error that matches both a context's error and its cause.
func contextError(ctx context.Context) error {
	if err, cause := ctx.Err(), context.Cause(ctx); err != cause { //nolint:errorlint // identity is the question
		return fmt.Errorf("%w: %w", err, cause)
	}
	return ctx.Err()
}

// submit accepts jobs. It sends them, unless they could not be prepared or there is a
// reason to skip them.
func (g *group) submit(jobs *prepared, skip error) {
	switch {
	case skip != nil:
		jobs.discard()
		g.reject(jobs.count, StatusSkipped, skip)
	case jobs.err != nil:
		g.reject(jobs.count, StatusFailed, jobs.err)
	default:
		g.send(jobs)
	}
}

// send submits jobs. It copies a small batch, and takes over a large one's memory.
func (g *group) send(jobs *prepared) {
	p, index, inputs := g.pool, g.next, &jobs.inputs
	g.accept(jobs.count)
	g.unanswered.Add(span.Span{From: uint64(index), To: uint64(g.next)})
	p.closeEmptyGroups()
	if g.key == 0 {
		g.open()
	}
	p.loans.Add(inputs.Data)
	p.out.Add(len(inputs.Data)+len(jobs.attributes.GetKeys())+4*jobs.count, func(m *pb.SessionRequest) {
		small := len(inputs.Data) < largeInput
		if n := len(m.Jobs); small && n > 0 {
			last := m.Jobs[n-1]
			data := &m.Payloads[last.Payload]
			follows := last.Group == g.key && int(last.Index)+len(last.Sizes) == index
			if follows && len(*data) < fullBatch && !shm.IsReference(*data) && !shm.IsReference(inputs.Data) {
				last.Attributes = attrs.Append(last.Attributes, len(last.Sizes), jobs.attributes, jobs.count)
				last.Sizes, *data = append(last.Sizes, inputs.Sizes...), appendDoubling(*data, inputs.Data)
				return
			}
		}
		data := inputs.Data
		if small {
			data = slices.Clone(data)
		}
		m.Jobs = append(m.Jobs, &pb.Jobs{
			Group: g.key, Index: uint64(index), Sizes: slices.Clone(inputs.Sizes), Payload: wire.Attach(&m.Payloads, data),
			Attributes: attrs.Append(nil, 0, jobs.attributes, jobs.count),
		})
	})
}

// appendDoubling is append, which grows a large slice by only a quarter, and so would
// copy each byte of a batch about four times.
func appendDoubling(data, more []byte) []byte {
	if size := len(data) + len(more); size > cap(data) {
		data = append(make([]byte, 0, max(size, min(2*size, fullBatch+largeInput))), data...)
	}
	return append(data, more...)
}

func (g *group) accept(n int) {
	g.next += n
	g.pending += n
	g.pool.unfinished += n
}

// reject accepts n jobs and ends them at once.
func (g *group) reject(n int, status Status, cause error) {
	index := g.next
	g.accept(n)
	g.deliver(outcomes{index: index, count: n, err: localError(status, g.name(), cause)})
}

func (g *group) open() {
	p := g.pool
	p.lastGroup++
	g.key, g.limit.sent = p.lastGroup, noLimit
	p.groups[g.key] = g
	open := &pb.Open{Group: g.key, Steps: g.plan.wire(p.config.Timeout), FailFast: g.failFast}
	if deadline, ok := g.ctx.Deadline(); ok {
		open.DeadlineNs = int64(max(time.Until(deadline), 1))
	}
	p.out.Add(64*len(open.Steps), func(m *pb.SessionRequest) { m.Opens = append(m.Opens, open) })
	g.unwatch = context.AfterFunc(g.ctx, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		_ = g.stopped()
	})
	g.regulate()
}

func (g *group) control(c *pb.Control) {
	c.Group = g.key
	if g.key != 0 {
		g.pool.out.Add(16, func(m *pb.SessionRequest) { m.Controls = append(m.Controls, c) })
	}
}

// cancel stops the group, and has the boss end its jobs.
func (g *group) cancel(why error) {
	if g.stop != nil {
		return
	}
	g.stop = why
	request := &pb.Control{Action: &pb.Control_Cancel{Cancel: pb.Cause_CAUSE_CANCEL}}
	if !errors.Is(g.ctx.Err(), context.DeadlineExceeded) {
		g.control(request)
		return
	}
	time.AfterFunc(deadlineLag, func() {
		g.pool.mu.Lock()
		defer g.pool.mu.Unlock()
		g.control(request)
	})
}

// noteEmpty notes that a group has no jobs left.
func (p *Pool) noteEmpty(g *group) {
	if !g.listed {
		g.listed = true
		p.empty = append(p.empty, g)
	}
	// A group's limits bind others for as long as it is open.
	if g.plan.limited || len(p.empty) >= maxEmptyGroups {
		p.closeEmptyGroups()
	}
}

var closeAction = &pb.Control_Close{Close: true}

func (p *Pool) closeEmptyGroups() {
	for i, g := range p.empty {
		p.empty[i], g.listed = nil, false
		if g.pending > 0 {
			continue
		}
		if g.key != 0 {
			g.control(&pb.Control{Action: closeAction})
			g.unwatch()
			delete(p.groups, take(&g.key))
		}
		g.sink.closed()
	}
	p.empty = p.empty[:0]
}
