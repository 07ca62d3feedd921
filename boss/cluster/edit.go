package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// An edit is changes to one batch that are still to be committed. Only the events of
// package queue change its jobs.
type edit struct {
	old *batch
	// data is a copy of the batch that may be changed. Its runs are in table.
	data  *pb.PendingBatch
	table queue.Table

	results []*pb.Run
	// lastOutput is stored with the results.
	lastOutput []*pb.Piece
	// output is the records of output in txn, with their positions in place of numbers.
	output []outputRecord
	// inputs are those of the jobs, if the editor has read them already.
	inputs []*pb.Run
	txn    transaction
}

func (b *batch) edit() *edit {
	data := subset(b.data, b.data.Runs)
	data.Holder, data.Lease, data.TimerNs = b.data.Holder, b.data.Lease, b.data.TimerNs
	return &edit{old: b, data: data, table: queue.Table{Spec: data.Spec, Runs: slices.Clone(data.Runs)}}
}

// apply gives an event to the jobs among ids, and returns those that it changed.
func (e *edit) apply(ids span.Span, event queue.Event) (changed span.Set) {
	for _, transition := range e.table.Apply(ids, event) {
		changed.Add(span.Of(transition.To))
		if transition.To.Outcome != nil {
			e.results = append(e.results, transition.To)
		}
	}
	return changed
}

// An editor stores pending batches. It keeps them of the kinds that batch describes,
// and writes all that must change together with them: work items, timers, results,
// checks of dependents, and counts. It has no state of its own.
type editor struct {
	conn      *connection
	inputs    *inputStore
	results   *resultStore
	collector *collector
}

// insert adds jobs that are new to the queue's counts.
func (d *editor) insert(t *transaction, data *pb.PendingBatch) {
	t.counts.add(data.Spec, data.Runs, +1)
	var blocked span.Set
	for _, r := range data.Runs {
		if len(r.Schedule.GetAwaited()) > 0 {
			blocked.Add(span.Of(r))
		}
	}
	if len(blocked) > 0 {
		t.add(d.conn.subjects.work(checkQueue), encode(&pb.DependencyCheck{Ids: coarse(blocked).Wire()}), 0)
	}
	for _, piece := range sorted(data, data.Runs) {
		d.create(t, piece)
	}
}

// create writes a ready or waiting batch under a new subject.
func (d *editor) create(t *transaction, data *pb.PendingBatch) {
	subject := d.conn.subjects.unique(pendingKind, queue.Hull(idsOf(data.Runs)))
	d.setTimer(t, subject, data)
	t.add(subject, encode(data), 0)
	if !data.Waiting {
		t.add(d.conn.subjects.work(data.WorkQueue), []byte(subject), 0)
	}
}

// setTimer gives a waiting batch a timer, unless it has one that is early enough.
func (d *editor) setTimer(t *transaction, subject string, data *pb.PendingBatch) {
	if !data.Waiting {
		return
	}
	if due := nextDue(data); due != 0 && (data.TimerNs == 0 || due < data.TimerNs) {
		data.TimerNs = due
		t.add(d.conn.subjects.work(timerQueue), encode(&pb.Timer{Subject: subject, DueNs: due}), 0)
	}
}

// commit stores an edit through a function of the writer, and returns what is then
// under the batch's subject: nil if nothing. It fails with stream.ErrConflict if the
// batch has changed since it was read.
func (d *editor) commit(ctx context.Context, e *edit, commit func(context.Context, *transaction) error) (*batch, error) {
	t, old := &e.txn, e.old.data
	slices.SortFunc(e.results, func(a, b *pb.Run) int { return cmp.Compare(a.Id, b.Id) })
	upload, err := d.addResults(ctx, e)
	defer upload.release()
	if err != nil {
		d.collector.discard(upload.blobs)
		return nil, err
	}
	t.counts.add(old.Spec, old.Runs, -1)
	t.counts.add(old.Spec, e.table.Runs, +1)
	d.addCheck(e)
	keyExpires := d.expireKey(e)

	var position int
	staying := d.place(e)
	if staying != nil {
		position = t.replace(e.old.subject, e.old.seq, encode(staying), 0)
	} else {
		t.delete(e.old.subject, e.old.seq, tombstoneTTL)
	}
	if err := commit(ctx, t); err != nil {
		if refused(err) {
			d.collector.discard(upload.blobs)
		}
		return nil, err
	}
	if len(e.results) > 0 {
		d.collector.afterEnd(old, idsOf(e.results), e.table.Runs, keyExpires)
	}
	if staying == nil {
		return nil, nil
	}
	return &batch{staying, e.old.subject, t.seq(position)}, nil
}

// place returns the jobs that stay under the batch's subject, and moves the others
// to new batches. Those that stay keep its work item or timer, and so their turn.
func (d *editor) place(e *edit) (staying *pb.PendingBatch) {
	var leased, others []*pb.Run
	for _, r := range e.table.Runs {
		if r.Leased {
			leased = append(leased, r)
		} else {
			others = append(others, r)
		}
	}
	if len(leased) > 0 {
		staying = subset(e.data, leased)
		staying.Holder, staying.Lease, staying.WorkQueue = e.data.Holder, e.data.Lease, e.old.data.WorkQueue
	}
	batches := sorted(e.data, others)
	if e.old.data.Holder != 0 {
		batches = narrowWaiting(batches)
	}
	for _, data := range batches {
		if staying == nil && data.WorkQueue == e.old.data.WorkQueue {
			staying = data
			staying.TimerNs = e.data.TimerNs
			d.setTimer(&e.txn, e.old.subject, staying)
		} else {
			d.create(&e.txn, data)
		}
	}
	return staying
}

// addResults writes the edit's results, with the inputs that a retry would need.
func (d *editor) addResults(ctx context.Context, e *edit) (upload, error) {
	if len(e.results) == 0 {
		return upload{}, nil
	}
	results := e.results
	if !e.data.Spec.Private {
		var err error
		results, err = d.inputs.fill(ctx, e.old, e.results, e.inputs)
		if errors.Is(err, errDamaged) {
			results = e.results // jobs must be able to end without them
		} else if err != nil {
			return upload{}, err
		}
	}
	batch := &pb.ResultBatch{Spec: e.data.Spec, Runs: results, Pieces: e.lastOutput, Written: e.data.Written}
	upload, err := d.results.add(ctx, &e.txn, batch)
	if !errors.Is(err, stream.ErrFull) || slices.ContainsFunc(results, ranToItsEnd) {
		return upload, err
	}
	// Cancelling is how a user makes room, so it must work without any.
	d.collector.flush(ctx)
	upload, err = d.results.add(ctx, &e.txn, batch)
	if !errors.Is(err, stream.ErrFull) {
		return upload, err
	}
	d.results.addBare(&e.txn, batch)
	return upload, nil
}

func ranToItsEnd(result *pb.Run) bool {
	return result.Outcome.Failure.GetCause() == pb.Cause_CAUSE_UNSPECIFIED && len(result.Outcome.StartsNs) > 0
}

// addCheck has the dependents of the jobs that end looked at.
func (d *editor) addCheck(e *edit) {
	if len(e.results) == 0 || len(e.data.Dependents) == 0 {
		return
	}
	var ended queue.Resolve
	for _, r := range e.results {
		ended.Add(r)
	}
	ids := idsOf(e.results)
	var dependents []span.Span
	for _, edge := range e.data.Dependents {
		if ids.Overlaps(fromWire(edge.Of)) {
			dependents = append(dependents, span.FromWire(edge.Ids)...)
		}
	}
	if len(dependents) > 0 {
		check := &pb.DependencyCheck{
			Ids: coarse(span.Collect(dependents)).Wire(), Ok: ended.OK.Wire(), Failed: ended.Failed.Wire(), EndedNs: time.Now().UnixNano(),
		}
		e.txn.add(d.conn.subjects.work(checkQueue), encode(check), 0)
	}
}

// expireKey lets a submission's key expire with its results, if they all come at once.
// Otherwise that is left to the collector.
func (d *editor) expireKey(e *edit) bool {
	key, submission := e.data.Spec.Key, e.data.Submission
	if len(key) == 0 || len(e.results) == 0 || e.results[0].Generation > 0 || !idsOf(e.results).Has(fromWire(submission)) {
		return false
	}
	e.txn.write(stream.Write{Subject: d.conn.subjects.key(key), Data: encode(submission), TTL: d.conn.options.Keep, Replace: true})
	return true
}
