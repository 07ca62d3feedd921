package store

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A txn is one of the writer's transactions. It works on copies of batches, and notes
// what the writer must do once it has committed. If it fails, it is thrown away.
//
// Results, output and new batches go into the file at once. Pending records, and all
// that follows from them, are written by finish.
type txn struct {
	w     *writer
	tx    *bbolt.Tx
	dirty bool

	// The writer's fields of the same names, as they will be.
	counts    queue.Counts
	paused    bool
	due       int64
	journaled uint64

	batches map[span.Span]*batch
	latest  *batch // the one opened last
	// work counts the runs and records handled, to keep the transaction's memory bounded.
	work int

	// changed are the jobs that events have changed, and settled those that have ended
	// or been deleted.
	changed, settled []span.Span
	// unresolved are the results that dependents have yet to hear of, by batch.
	unresolved map[span.Span]*queue.Resolve
	// dependents are new entries of that bucket, by the first id of the awaited batch.
	dependents map[uint64]map[uint64]span.Set
	labels     map[string]*labelChange
	secrets    map[uint64]int64 // changes in the number of jobs that use each
	// retrySecret is the number of the secret that a retry has stored, if any.
	retrySecret uint64
	// dropOutput is set if there is no room for any.
	dropOutput bool
	tails      map[uint64]*tail
	buffered   []bufferedWrite

	// For the writer, after the commit.
	ready, woken   []taskEntry
	stale          int
	released       int64
	notices        []queue.Transition
	freed          bool // results were deleted
	recall         bool
	compactUpTo    int64
	obsoleteFiles  []string
	erasures       []erasure
	entriesApplied int // of the journal
	// For the writer, after a failure.
	newFiles []string
}

func newTxn(w *writer) *txn {
	return &txn{
		w: w, counts: w.counts, paused: w.paused, due: w.due, journaled: w.journaled,
		batches: map[span.Span]*batch{}, unresolved: map[span.Span]*queue.Resolve{}, dependents: map[uint64]map[uint64]span.Set{},
		labels: map[string]*labelChange{}, secrets: map[uint64]int64{}, tails: map[uint64]*tail{},
	}
}

func (t *txn) begin(tx *bbolt.Tx) {
	t.tx = tx
	for _, name := range risingBuckets {
		tx.Bucket(name).FillPercent = 1
	}
}

// long reports whether a change that can be divided should leave the rest to another
// transaction, so that others get their turn.
func (t *txn) long() bool { return t.work >= 16<<10 }

// open returns the first batch with a pending record that has any of ids, or nil.
func (t *txn) open(ids span.Span) (*batch, error) {
	if ids.Len() > 0 && t.latest != nil && t.latest.ids.And(span.One(ids.From)).Len() > 0 {
		return t.latest, nil
	}
	for found, record := range overlapping(t.tx.Bucket(pendingBucket), ids) {
		b := t.batches[found]
		if b == nil {
			var err error
			b, err = t.w.cache.load(t.tx, found, record)
			if err != nil {
				return nil, err
			}
			t.batches[found] = b
			t.work += 1 + len(b.table.Runs)
		}
		t.latest = b
		return b, nil
	}
	return nil, nil
}

// create adds a batch that has no pending record.
func (t *txn) create(b *batch) error {
	t.batches[b.ids] = b
	t.work++
	// Until finish writes the record, its key lets open find the batch.
	return put(t.tx.Bucket(pendingBucket), spanKey(b.ids), new(pb.Pending))
}

// eachBatch visits the batches that have unfinished jobs among ids.
func (t *txn) eachBatch(ids span.Span, visit func(*batch) error) error {
	for ids.Len() > 0 {
		b, err := t.open(ids)
		if b == nil || err != nil {
			return err
		}
		if err := visit(b); err != nil {
			return err
		}
		ids.From = b.ids.To
	}
	return nil
}

// apply gives an event to the unfinished jobs among ids.
func (t *txn) apply(ids span.Span, event queue.Event) error {
	return t.eachBatch(ids, func(b *batch) error { return t.applyTo(b, ids, event) })
}

func (t *txn) applyTo(b *batch, ids span.Span, event queue.Event) error {
	_, isRelease := event.(queue.Release)
	for _, transition := range b.table.Apply(ids, event) {
		from, to := transition.From, transition.To
		t.work++
		t.changed = append(t.changed, span.Of(to))
		t.counts.Move(transition)
		if from.Leased && !to.Leased {
			t.released += int64(to.Count)
		}
		if queue.Leasable(from) {
			t.stale++
		}
		// A lease that was never written ends without a write.
		if !isRelease || b.stored.leases || to.Outcome != nil {
			b.dirty = true
		}
		if err := t.moveCheckpoint(b, transition, event); err != nil {
			return err
		}
		switch {
		case to.Outcome != nil:
			if err := t.storeResult(b, transition); err != nil {
				return err
			}
		case to.Leased && to.Schedule != from.Schedule:
			t.notices = append(t.notices, transition)
		case queue.Leasable(to) && isRelease:
			t.ready = append(t.ready, b.entry(to))
		case queue.Leasable(to):
			t.woken = append(t.woken, b.entry(to))
		}
	}
	return nil
}

func (t *txn) storeResult(b *batch, transition queue.Transition) error {
	result, spec := transition.To, b.table.Spec
	t.settled = append(t.settled, span.Of(result))
	t.label(b.ids, spec).counts.Move(transition)
	if t.unresolved[b.ids] == nil {
		t.unresolved[b.ids] = new(queue.Resolve)
	}
	t.unresolved[b.ids].Add(result)
	if number := transition.From.Schedule.GetSecret(); number != 0 {
		t.secrets[number] -= int64(result.Count)
	}
	if spec.Private {
		b.erased = append(b.erased, span.Of(result))
	}
	if failure := result.Outcome.Failure; failure != nil {
		t.setIndex(statusTerm(failure.Status), b.ids, true)
	}
	return putRun(t.tx.Bucket(resultsBucket), result)
}

// insert adds jobs to a batch: new ones, or ones that are retried.
func (t *txn) insert(b *batch, runs []*pb.Run, secret uint64) error {
	b.dirty = true
	label := t.label(b.ids, b.table.Spec)
	for _, r := range runs {
		if secret != 0 {
			r = queue.WithSecret(r, secret)
			t.secrets[secret] += int64(r.Count)
		}
		b.table.Insert(r)
		t.work++
		t.counts.Add(r)
		label.counts.Add(r)
		if queue.Leasable(r) {
			t.ready = append(t.ready, b.entry(r))
		}
	}
	return t.awaitDependencies(b, runs)
}

// finish writes all that was left for the end.
func (t *txn) finish() error {
	if err := t.resolveDependents(); err != nil {
		return err
	}
	byID := func(a, b *batch) int { return cmp.Compare(a.ids.From, b.ids.From) }
	if err := each(slices.SortedFunc(maps.Values(t.batches), byID), t.writeBatch); err != nil || !t.dirty {
		return err
	}
	if len(t.newFiles) > 0 {
		if err := syncDir(t.w.private.dir); err != nil {
			return err
		}
	}
	t.trimOutput()
	summary := t.counts.Summary()
	stored := &pb.Summary{Ended: summary.Ended, QueuePaused: t.paused}
	return errors.Join(
		t.writeDependents(), t.writeLabels(), t.writeSecrets(), t.writeBuffered(),
		put(t.tx.Bucket(metaBucket), countsKey, stored),
	)
}

// writeBatch stores a batch's pending record, and brings the indexes into line with it.
func (t *txn) writeBatch(b *batch) error {
	if !b.dirty {
		return nil
	}
	t.dirty = true
	before, after := b.stored, footprintOf(b.table.Runs)
	b.stored, b.dirty = after, false
	whole := &pb.Span{From: b.ids.From, To: b.ids.To}
	if before.due != after.due {
		if before.due != 0 {
			t.buffer(dueBucket, pairKey(uint64(before.due), b.ids.From), nil)
		}
		if after.due != 0 {
			t.buffer(dueBucket, pairKey(uint64(after.due), b.ids.From), whole)
		}
	}
	if after.due != 0 && (t.due == 0 || after.due < t.due) {
		t.due = after.due
	}
	for _, state := range indexedStates {
		if before.states[state] != after.states[state] {
			t.setIndex(stateTerm(state), b.ids, after.states[state])
		}
	}
	if err := t.erasePrivate(b); err != nil {
		return err
	}
	pending := t.tx.Bucket(pendingBucket)
	if len(b.table.Runs) > 0 {
		return put(pending, spanKey(b.ids), b.record(t.w.ready.clock(b.table.Spec.Steps[0].Priority)))
	}
	t.buffer(expiryBucket, pairKey(uint64(time.Now().UnixNano()), b.ids.From), whole)
	t.forgetDependents(b.ids)
	return pending.Delete(spanKey(b.ids))
}

// A bufferedWrite waits to be made in the order of keys. Bbolt splits pages only when it
// commits, so many insertions in any other order take quadratic time.
type bufferedWrite struct {
	bucket, key []byte
	value       proto.Message // nil to delete
}

func (t *txn) buffer(bucket, key []byte, value proto.Message) {
	t.buffered = append(t.buffered, bufferedWrite{bucket, key, value})
}

func (t *txn) writeBuffered() error {
	slices.SortStableFunc(t.buffered, func(a, b bufferedWrite) int { return bytes.Compare(a.key, b.key) })
	return each(t.buffered, func(w bufferedWrite) error {
		if w.value == nil {
			return t.tx.Bucket(w.bucket).Delete(w.key)
		}
		return put(t.tx.Bucket(w.bucket), w.key, w.value)
	})
}
