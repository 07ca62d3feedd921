package cluster

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	// The most jobs of one claim, so that all that happens to them fits in one transaction.
	maxClaim = 512
	// Jobs that this boss cannot run are offered again, to any, after this long.
	infeasibleDelay = 250 * time.Millisecond
)

// A claimer makes this boss the holder of ready jobs. It keeps as many of a batch's
// jobs as the boss can start, and puts the rest back as a new batch. The conditional
// write is what keeps two bosses from both having them, whatever JetStream delivers.
type claimer struct {
	conn    *connection
	demand  *demand
	leases  *leases
	index   *index
	editor  *editor
	inputs  *inputStore
	writer  *writer
	notices *notices
}

// An offer is a new claim, and what the boss gets of it.
type offer struct {
	claim    *claim
	runnable []*pb.Run
	// available is how many jobs the batch had.
	available uint64
}

// claim takes the first jobs of an item's batch: at least one, and at most so many jobs
// and bytes. It returns nil, and has answered the item, if there are none to have.
func (c *claimer) claim(item stream.Item, jobs, bytes uint64) *offer {
	l := c.leases.active.Load()
	if l == nil {
		item.Redeliver(0)
		return nil
	}
	for {
		o, err := c.try(l, item, min(jobs, maxClaim), bytes)
		switch {
		case errors.Is(err, stream.ErrConflict):
			continue
		case err != nil && l.ctx.Err() == nil:
			c.conn.background.log(slog.LevelError, "cannot take jobs", err.Error())
			item.Redeliver(c.conn.options.Lease)
		case err != nil:
			item.Redeliver(0)
		}
		return o
	}
}

func (c *claimer) try(l *lease, item stream.Item, jobs, bytes uint64) (*offer, error) {
	ctx := l.ctx
	b, err := c.readReady(l, item)
	if b == nil {
		return nil, err
	}
	ids := c.choose(b, jobs)
	if len(ids) == 0 {
		item.Redeliver(infeasibleDelay)
		return nil, nil
	}
	chosen, _ := divide(b.data.Runs, ids)
	inputs, runnable, err := c.prepare(ctx, b, chosen, bytes)
	if errors.Is(err, errDamaged) {
		return nil, c.failUnreadable(ctx, b, chosen, err)
	} else if err != nil {
		return nil, err
	}

	e := b.edit()
	e.data.Holder, e.data.Lease = c.conn.bossID, l.number
	ids = idsOf(runnable)
	for _, s := range ids {
		e.apply(s, queue.Lease{})
	}
	claimed, err := c.editor.commit(ctx, e, c.writer.commit)
	if err != nil {
		return nil, err
	}
	mine := &claim{
		lease: l, item: item, subject: b.subject, spec: b.data.Spec, submission: fromWire(b.data.Submission),
		since: time.Now(), ids: ids, inputs: inputs, batch: claimed,
	}
	return &offer{claim: mine, runnable: runnable, available: b.ids().Len()}, nil
}

// readReady returns an item's batch if that is ready and up to date. Otherwise it
// answers the item, or fails.
func (c *claimer) readReady(l *lease, item stream.Item) (*batch, error) {
	ctx := l.ctx
	b, err := c.index.read(ctx, string(item.Data()))
	if err != nil {
		return nil, err
	}
	if b == nil {
		item.Ack()
		return nil, nil
	}
	members := c.index.members()
	held, err := members.heldFor(ctx, b)
	if err != nil {
		return nil, err
	}
	if held > 0 {
		// Not for the whole lease, since the holder may be giving the batch back just now.
		item.Redeliver(min(held, c.conn.options.Lease/3))
		return nil, nil
	}
	if delay := c.notices.delay(b.ids()); delay > 0 {
		item.Redeliver(delay)
		return nil, nil
	}
	orphaned, err := members.orphaned(ctx, b, l)
	if err != nil {
		return nil, err
	}
	var cancelled span.Set
	if orphaned {
		cancelled = b.ids()
	}
	e, _, _ := b.revise(false, cancelled, queue.Cancel{Cause: pb.Cause_CAUSE_CANCEL})
	if e == nil && routeOf(b.data.Spec, b.data.Runs[0]).name() != b.data.WorkQueue {
		e = b.edit() // a chain of format 1, which moves to its route
	}
	if e == nil {
		return b, nil
	}
	return nil, c.commitAndReread(ctx, e)
}

// commitAndReread ends in a conflict even when it succeeds, since the batch has changed.
func (c *claimer) commitAndReread(ctx context.Context, e *edit) error {
	if _, err := c.editor.commit(ctx, e, c.writer.commit); err != nil {
		return err
	}
	return stream.ErrConflict
}

// choose returns the first jobs of a batch that this boss can run, as far as their
// inputs lie together.
func (c *claimer) choose(b *batch, jobs uint64) (ids span.Set) {
	abilities, schedule := c.demand.abilities.Load(), 0
	for _, r := range b.data.Runs {
		withSpec := span.Copy(r)
		withSpec.Spec = b.data.Spec
		ids = append(ids, queue.Feasible(withSpec, abilities)...)
		schedule = max(schedule, proto.Size(r.Schedule))
	}
	// Marks can give each job a run of its own, with a copy of its schedule.
	jobs = min(jobs, uint64(max(2*maxBatchSize/(schedule+1), 1)))
	ids = lowest(ids, jobs)
	return ids.Within(b.firstChunks(ids, 1))
}

// prepare returns the first of some jobs that fit into so many bytes, with their own
// inputs and as the boss gets them.
func (c *claimer) prepare(ctx context.Context, b *batch, chosen []*pb.Run, bytes uint64) (inputs, runnable []*pb.Run, err error) {
	secret, err := c.inputs.value(ctx, b, b.data.Secret)
	if err != nil {
		return nil, nil, err
	}
	filled, err := c.inputs.fill(ctx, b, chosen, nil)
	if err != nil {
		return nil, nil, err
	}
	for _, own := range filled {
		r := span.Copy(own)
		r.Spec, r.Leased = b.data.Spec, true
		if queue.FirstStep(r) > 0 {
			r.Inputs, err = c.stepInputs(ctx, b, span.Of(r), bytes)
			if err != nil {
				return nil, nil, err
			}
		}
		n := queue.Fitting(r.Inputs.GetSizes(), len(secret), bytes)
		r, err = queue.Runnable(span.Cut(r, span.Span{From: r.Id, To: r.Id + uint64(n)}), secret)
		if err != nil {
			return nil, nil, damaged(b.subject)
		}
		inputs, runnable = append(inputs, own), append(runnable, r)
		size := uint64(len(r.Inputs.GetData()))
		if r.Count < own.Count || size >= bytes {
			break
		}
		bytes -= size
	}
	return inputs, runnable, nil
}

// stepInputs returns the inputs of jobs that go on at a later step. Once it has so many
// bytes, it leaves the others empty.
func (c *claimer) stepInputs(ctx context.Context, b *batch, ids span.Span, bytes uint64) (*pb.Values, error) {
	values := &pb.Values{Sizes: make([]uint32, ids.Len())}
	for i := range values.Sizes {
		if i > 0 && uint64(len(values.Data)) > bytes {
			break
		}
		input, err := c.inputs.value(ctx, b, b.data.StepInputs[ids.From+uint64(i)])
		if err != nil {
			return nil, err
		}
		values.Sizes[i], values.Data = uint32(len(input)), append(values.Data, input...)
	}
	return values, nil
}

// failUnreadable ends jobs whose input is lost, so that they hold up no others.
func (c *claimer) failUnreadable(ctx context.Context, b *batch, jobs []*pb.Run, cause error) error {
	e := b.edit()
	for _, r := range jobs {
		e.apply(span.Of(r), queue.Unreadable(r, cause))
	}
	return c.commitAndReread(ctx, e)
}
