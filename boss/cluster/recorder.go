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

// A recorder writes what happens to claimed jobs into their batches. Another boss may
// change a batch too, as by a cancel. The recorder's next write then fails, and it tells
// the boss of that change before it writes again. So no job starts in ignorance of it.
type recorder struct {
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

func (r *recorder) record(ctx context.Context, changes *queue.Changes) error {
	if r.changes != changes {
		r.changes, r.unwritten = changes, map[*claim][]*queue.Changes{}
		for c, part := range r.leases.byClaim(changes) {
			r.unwritten[c] = portions(part, r.space.maxResult())
		}
	}
	claims := slices.Collect(maps.Keys(r.unwritten))
	rest, errs := make([][]*queue.Changes, len(claims)), make([]error, len(claims))
	stream.Concurrently(len(claims), func(i int) { rest[i], errs[i] = r.recordClaim(ctx, claims[i], r.unwritten[claims[i]]) })
	var failure error
	for i, c := range claims {
		// When a lease ends its jobs are revoked, and there is nothing more to say of them.
		if errs[i] == nil || c.lease.ctx.Err() != nil {
			delete(r.unwritten, c)
		} else {
			r.unwritten[c], failure = rest[i], errs[i]
		}
	}
	if failure == nil {
		r.changes = nil
	}
	r.full.Store(errors.Is(failure, stream.ErrFull))
	r.demand.wake() // results that are stored need no room reserved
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
func (r *recorder) recordClaim(ctx context.Context, c *claim, portions []*queue.Changes) ([]*queue.Changes, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.lease.ctx, cancel)()
	for i, changes := range portions {
		if err := r.rewrite(ctx, c, func(e *edit) error { return r.apply(ctx, c, e, changes) }); err != nil {
			return portions[i:], err
		}
		if c.spec.FailFast && slices.ContainsFunc(changes.Results, failedByItself) {
			// The owner's boss makes it certain, but hears of it later.
			_, err := r.updater.update(ctx, span.Set{c.submission}, queue.Cancel{Cause: pb.Cause_CAUSE_FAIL_FAST})
			r.conn.background.report("cannot stop the other jobs after a failure", err)
		}
	}
	return nil, nil
}

func failedByItself(result *pb.Run) bool {
	failure := result.Outcome.Failure
	return failure != nil && failure.Cause == pb.Cause_CAUSE_UNSPECIFIED
}

func (r *recorder) apply(ctx context.Context, c *claim, e *edit, changes *queue.Changes) error {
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
		input, err := r.storeStepInput(ctx, deferred.Input, job)
		if err != nil {
			return err
		}
		if e.data.StepInputs == nil {
			e.data.StepInputs = map[uint64]*pb.StoredValue{}
		}
		e.data.StepInputs[deferred.ID] = input
	}
	e.inputs = c.inputs
	return r.outputs.add(e, changes.Output)
}

func (r *recorder) storeStepInput(ctx context.Context, input []byte, job span.Span) (*pb.StoredValue, error) {
	release, err := r.space.reserve(ctx, len(input), resultLevel)
	if err != nil {
		return nil, err
	}
	defer release()
	return r.inputs.storeValue(ctx, input, job)
}

// rewrite changes a claim's batch, as often as another boss's change comes between.
func (r *recorder) rewrite(ctx context.Context, c *claim, change func(*edit) error) error {
	if err := stream.Sleep(ctx, r.notices.delay(c.ids)); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.batch != nil {
		e := c.batch.edit()
		if err := change(e); err != nil {
			return err
		}
		err := r.commit(ctx, c, e)
		if !errors.Is(err, stream.ErrConflict) {
			return err
		}
		c.batch, err = r.reread(ctx, c, c.batch)
		if err != nil {
			return err
		}
	}
	return nil
}

// commit stores an edit of a claim, and ends the claim if no job stays in it. The
// caller has the claim's lock.
func (r *recorder) commit(ctx context.Context, c *claim, e *edit) error {
	next, err := r.editor.commit(ctx, e, func(ctx context.Context, t *transaction) error {
		r.leases.count(c, e.table.Runs)
		// A result that arrives after the lease has ended is still better than none.
		r.writer.start(r.conn.background.ctx, t)
		return r.writer.await(ctx, t)
	})
	if err != nil {
		r.leases.count(c, c.batch.data.Runs)
		return err
	}
	r.outputs.trim(c, e)
	if next != nil && next.data.Holder != 0 {
		c.batch = next
		return nil
	}
	c.batch = nil
	r.leases.remove(c)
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
func (r *recorder) reread(ctx context.Context, c *claim, known *batch) (*batch, error) {
	b, err := r.index.read(ctx, c.subject)
	switch {
	case err != nil && !errors.Is(err, errDamaged):
		return known, err
	case b != nil && b.seq < known.seq:
		return known, errors.New("NATS gave an answer that is out of date")
	case b != nil && b.data.Holder == r.conn.bossID && b.data.Lease == c.lease.number:
		r.leases.notify(b)
		return b, nil
	}
	r.leases.revoke(c)
	return nil, nil
}

// refresh looks for other bosses' changes to a claim, and for reasons to end its jobs.
// What fails is tried again by extend.
func (r *recorder) refresh(c *claim, members *memberCache) {
	ctx := c.lease.ctx
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.batch == nil {
		return
	}
	c.batch, _ = r.reread(ctx, c, c.batch)
	if c.batch == nil {
		return
	}
	e, changed := c.batch.edit(), false
	if orphaned, _ := members.orphaned(ctx, c.batch, c.lease); orphaned {
		changed = len(e.apply(span.All, queue.Cancel{Cause: pb.Cause_CAUSE_CANCEL})) > 0
	}
	// The boss records nothing while a result waits for room, and a cancel must not wait.
	for _, jobs := range c.batch.data.Runs {
		if r.full.Load() && jobs.Schedule.GetCancel() != pb.Cause_CAUSE_UNSPECIFIED {
			e.apply(span.Of(jobs), queue.Release{})
			changed = true
		}
	}
	if !changed {
		return
	}
	e.inputs = c.inputs
	if err := r.commit(ctx, c, e); err == nil && c.batch != nil {
		r.leases.notify(c.batch)
	}
}

// refreshAll is refresh for the claims that have any of ids.
func (r *recorder) refreshAll(ids span.Set) {
	claims := slices.DeleteFunc(r.leases.list(), func(c *claim) bool { return len(c.ids.And(ids)) == 0 })
	members := r.index.members()
	stream.Concurrently(len(claims), func(i int) { r.refresh(claims[i], members) })
}

// extend keeps the items of long jobs, and catches the changes whose notice was lost.
func (r *recorder) extend() {
	var old []span.Span
	for _, c := range r.leases.list() {
		if time.Since(c.since) >= r.conn.options.pollInterval()/2 {
			c.item.Extend() // or else another boss gets it, and leaves it
			old = append(old, c.ids...)
		}
	}
	r.refreshAll(span.Collect(old))
}
