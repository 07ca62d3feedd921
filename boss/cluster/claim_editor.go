package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// Results go into one transaction up to this size, so that they can be stored as room comes.
const resultsPerTransaction = 1 << 20

// A claimEditor writes what happens to claimed jobs into their batches. Another boss may
// change a batch too, as by a cancel. The claimEditor's next write then fails, and it tells
// the boss of that change before it writes again. So no job starts in ignorance of it.
type claimEditor struct {
	conn    *connection
	demand  *demand
	leases  *leases
	space   *space
	index   *index
	editor  *editor
	inputs  *inputStore
	outputs *outputStore
	writer  *writer
	notices *notices
	updater *updater

	// full says that the last call of record failed for lack of room.
	full atomic.Bool

	// These belong to the caller of record. The boss repeats a call that fails, and
	// output must not be written twice.
	changes   *queue.Changes
	unwritten map[*claim][]*queue.Changes
}

func (d *claimEditor) record(ctx context.Context, changes *queue.Changes) error {
	if d.changes != changes {
		d.changes, d.unwritten = changes, map[*claim][]*queue.Changes{}
		for c, part := range d.leases.byClaim(changes) {
			d.unwritten[c] = portions(part, d.space.maxResult())
		}
	}
	claims := slices.Collect(maps.Keys(d.unwritten))
	rest, errs := make([][]*queue.Changes, len(claims)), make([]error, len(claims))
	stream.Concurrently(len(claims), func(i int) { rest[i], errs[i] = d.recordClaim(ctx, claims[i], d.unwritten[claims[i]]) })
	var failure error
	for i, c := range claims {
		// When a lease ends its jobs are revoked, and there is nothing more to say of them.
		if errs[i] == nil || c.lease.ctx.Err() != nil {
			delete(d.unwritten, c)
		} else {
			d.unwritten[c], failure = rest[i], errs[i]
		}
	}
	if failure == nil {
		d.changes = nil
	}
	d.full.Store(errors.Is(failure, stream.ErrFull))
	d.demand.wake() // results that are stored need no room reserved
	return failure
}

// portions divides a claim's changes into transactions, in order. A result that is
// larger than a limit becomes a failure.
func portions(changes *queue.Changes, limit int) []*queue.Changes {
	last := &queue.Changes{Marks: changes.Marks, Output: changes.Output}
	all, bytes := []*queue.Changes{last}, 0
	add := func(result *pb.Run) {
		size := len(result.Outcome.GetOutputs().GetData())
		if size > limit {
			result = queue.Unstorable(result, fmt.Errorf("at %d MiB it is more than half the size of the queue", size>>20))
			size = 0
		}
		if bytes > 0 && bytes+size > resultsPerTransaction {
			last, bytes = new(queue.Changes), 0
			all = append(all, last)
		}
		last.Results = append(last.Results, result)
		bytes += size
	}
	for _, result := range changes.Results {
		if len(result.Outcome.GetOutputs().GetData()) <= packSize {
			add(result)
			continue
		}
		for id := range uint64(result.Count) {
			add(span.Cut(result, span.One(result.Id+id)))
		}
	}
	last.Deferred, last.Returned = changes.Deferred, changes.Returned
	return all
}

// recordClaim returns the portions that it could not write.
func (d *claimEditor) recordClaim(ctx context.Context, c *claim, portions []*queue.Changes) ([]*queue.Changes, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.lease.ctx, cancel)()
	for i, changes := range portions {
		if err := d.rewrite(ctx, c, func(e *edit) error { return d.apply(ctx, c, e, changes) }); err != nil {
			return portions[i:], err
		}
		if c.spec.FailFast && slices.ContainsFunc(changes.Results, failedByItself) {
			// The owner's boss makes it certain, but hears of it later.
			_, err := d.updater.update(ctx, span.Set{c.submission}, queue.Cancel{Cause: pb.Cause_CAUSE_FAIL_FAST})
			d.conn.background.report("cannot stop the other jobs after a failure", err)
		}
	}
	return nil, nil
}

func failedByItself(result *pb.Run) bool {
	failure := result.Outcome.Failure
	return failure != nil && failure.Cause == pb.Cause_CAUSE_UNSPECIFIED
}

func (d *claimEditor) apply(ctx context.Context, c *claim, e *edit, changes *queue.Changes) error {
	leased := e.old.ids()
	for ids, event := range changes.Events() {
		e.apply(ids, event)
	}
	for _, deferred := range changes.Deferred {
		job := span.One(deferred.ID)
		e.apply(job, queue.Tick{Now: time.Now()}) // it may need no timer
		if deferred.Step == 0 || !leased.Has(job) {
			continue
		}
		input, err := d.storeStepInput(ctx, deferred.Input, job)
		if err != nil {
			return err
		}
		if e.data.StepInputs == nil {
			e.data.StepInputs = map[uint64]*pb.StoredValue{}
		}
		e.data.StepInputs[deferred.ID] = input
	}
	e.inputs = c.inputs
	return d.outputs.add(e, changes.Output)
}

func (d *claimEditor) storeStepInput(ctx context.Context, input []byte, job span.Span) (*pb.StoredValue, error) {
	release, err := d.space.reserve(ctx, len(input), resultLevel)
	if err != nil {
		return nil, err
	}
	defer release()
	return d.inputs.storeValue(ctx, input, job)
}

// rewrite changes a claim's batch, as often as another boss's change comes between.
func (d *claimEditor) rewrite(ctx context.Context, c *claim, change func(*edit) error) error {
	if err := stream.Sleep(ctx, d.notices.delay(c.ids)); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.batch != nil {
		e := c.batch.edit()
		if err := change(e); err != nil {
			return err
		}
		err := d.commit(ctx, c, e)
		if !errors.Is(err, stream.ErrConflict) {
			return err
		}
		c.batch, err = d.reread(ctx, c, c.batch)
		if err != nil {
			return err
		}
	}
	return nil
}

// commit stores an edit of a claim, and ends the claim if no job stays in it. The
// caller has the claim's lock.
func (d *claimEditor) commit(ctx context.Context, c *claim, e *edit) error {
	next, err := d.editor.commit(ctx, e, func(ctx context.Context, t *transaction) error {
		d.leases.count(c, e.table.Runs)
		// A result that arrives after the lease has ended is still better than none.
		d.writer.start(d.conn.background.ctx, t)
		return d.writer.await(ctx, t)
	})
	if err != nil {
		d.leases.count(c, c.batch.data.Runs)
		return err
	}
	d.outputs.trim(c, e)
	if next != nil && next.data.Holder != 0 {
		c.batch = next
		return nil
	}
	c.batch = nil
	d.leases.remove(c)
	if next == nil {
		c.item.Ack()
	} else {
		c.item.Redeliver(0) // jobs that all go back keep their item, and with it their turn
	}
	return nil
}

// reread returns a claim's batch as it is now, and tells the boss what that asks of it.
// If it is no longer this boss's, it revokes the claim and returns nil. After an error
// it returns the known batch.
func (d *claimEditor) reread(ctx context.Context, c *claim, known *batch) (*batch, error) {
	b, err := d.index.read(ctx, c.subject)
	switch {
	case err != nil && !errors.Is(err, errDamaged):
		return known, err
	case b != nil && b.seq < known.seq:
		return known, errOutdated
	case b != nil && b.data.Holder == d.conn.bossID && b.data.Lease == c.lease.number:
		d.leases.notify(b)
		return b, nil
	}
	d.leases.revoke(c)
	return nil, nil
}

// refresh looks for other bosses' changes to a claim, and for reasons to end its jobs.
// What fails is tried again by extend.
func (d *claimEditor) refresh(c *claim, members *memberCache) {
	ctx := c.lease.ctx
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.batch == nil {
		return
	}
	c.batch, _ = d.reread(ctx, c, c.batch)
	if c.batch == nil {
		return
	}
	e, changed := c.batch.edit(), false
	if orphaned, _ := members.orphaned(ctx, c.batch, c.lease); orphaned {
		changed = len(e.apply(span.All, queue.Cancel{Cause: pb.Cause_CAUSE_CANCEL})) > 0
	}
	// The boss records nothing while a result waits for room, and a cancel must not wait.
	for _, jobs := range c.batch.data.Runs {
		if d.full.Load() && jobs.Schedule.GetCancel() != pb.Cause_CAUSE_UNSPECIFIED {
			e.apply(span.Of(jobs), queue.Release{})
			changed = true
		}
	}
	if !changed {
		return
	}
	e.inputs = c.inputs
	if err := d.commit(ctx, c, e); err == nil && c.batch != nil {
		d.leases.notify(c.batch)
	}
}

// refreshAll is refresh for the claims that have any of ids.
func (d *claimEditor) refreshAll(ids span.Set) {
	claims := slices.DeleteFunc(d.leases.list(), func(c *claim) bool { return len(c.ids.And(ids)) == 0 })
	members := d.index.members()
	stream.Concurrently(len(claims), func(i int) { d.refresh(claims[i], members) })
}

// extend keeps the items of long jobs, and catches the changes whose notice was lost.
func (d *claimEditor) extend() {
	var old []span.Span
	for _, c := range d.leases.list() {
		if time.Since(c.since) >= d.conn.options.pollInterval()/2 {
			c.item.Extend() // or else another boss gets it, and leaves it
			old = append(old, c.ids...)
		}
	}
	d.refreshAll(span.Collect(old))
}
