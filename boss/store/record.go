package store

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

func (s *store) Record(ctx context.Context, changes *queue.Changes) error {
	return s.change(ctx, s.joint, func(t *txn) error {
		return cmp.Or(each(changes.Marks, t.mark), each(changes.Output, t.addOutput), each(changes.Results, t.end), each(changes.Returned, t.requeue))
	})
}

func each[T any](items []T, fn func(T) error) error {
	for _, item := range items {
		if err := fn(item); err != nil {
			return err
		}
	}
	return nil
}

// pendingAt returns the first unfinished batch that has any of ids, or nil. Changes
// to it are written at the end, if the transaction is dirty.
func (t *txn) pendingAt(ids span.Span) (span.Span, *pb.Pending, error) {
	for batch, value := range overlapping(t.tx.Bucket(pendingBucket), ids) {
		if t.pending[batch] == nil {
			t.pending[batch] = new(pb.Pending)
			return batch, t.pending[batch], parse(value, t.pending[batch])
		}
		return batch, t.pending[batch], nil
	}
	return span.Span{}, nil, nil
}

// within returns the marks of those of a batch's unfinished jobs that are in ids.
func within(p *pb.Pending, ids span.Span) (marks []*pb.Run) {
	for _, r := range p.GetRuns() {
		if span.Of(r).And(ids).Len() > 0 {
			marks = append(marks, span.Cut(r, ids))
		}
	}
	return marks
}

// remark gives a batch's unfinished jobs among ids a new mark; with nil it removes them.
func remark(p *pb.Pending, ids span.Span, mark *pb.Run) {
	var runs []*pb.Run
	add := func(s span.Span, like *pb.Run) {
		if s.Len() == 0 || like == nil {
			return
		}
		if n := len(runs); n > 0 && span.Of(runs[n-1]).To == s.From && runs[n-1].Step == like.Step && runs[n-1].Starts == like.Starts {
			runs[n-1].Count += uint32(s.Len())
		} else {
			runs = append(runs, &pb.Run{Id: s.From, Count: uint32(s.Len()), Step: like.Step, Starts: like.Starts})
		}
	}
	for _, r := range p.Runs {
		all := span.Of(r)
		add(all.And(span.Span{To: ids.From}), r)
		add(all.And(ids), mark)
		add(all.And(span.Span{From: ids.To, To: everything.To}), r)
	}
	p.Runs = runs
}

func (t *txn) mark(mark *pb.Run) error {
	ids := span.Of(mark)
	_, pending, err := t.pendingAt(ids)
	if pending == nil || err != nil {
		return err
	}
	t.dirty = true
	remark(pending, ids, mark)
	t.after = append(t.after, func() {
		if mark.Starts > 0 || mark.Step > 0 {
			t.running.Add(ids)
		} else {
			t.running.Remove(ids)
		}
	})
	return nil
}

// end stores the result of those of its jobs that have none.
func (t *txn) end(result *pb.Run) error {
	_, pending, err := t.pendingAt(span.Of(result))
	if pending == nil || err != nil {
		return err
	}
	for _, unfinished := range within(pending, span.Of(result)) {
		ids := span.Of(unfinished)
		if err := putRun(t.tx.Bucket(resultsBucket), span.Cut(result, ids)); err != nil {
			return err
		}
		t.dirty = true
		t.ended.Add(ids)
		t.totals.Queued -= ids.Len()
		t.totals.Ended[result.Outcome.Failure.GetStatus()] += ids.Len()
	}
	remark(pending, span.Of(result), nil)
	return nil
}

// requeue takes jobs back from the boss, and ends those that were cancelled meanwhile.
func (t *txn) requeue(ids span.Span) error {
	batch, pending, err := t.pendingAt(ids)
	if pending == nil || err != nil {
		return err
	}
	for cause, doomed := range t.doomed {
		if err := t.stop(pending, doomed.Within(ids), cause); err != nil {
			return err
		}
	}
	t.after = append(t.after, func() {
		t.letGo(ids)
		t.line.add(pending, batch, ids)
	})
	return nil
}

// stop ends those of a batch's jobs that are in ids, none of which is running.
func (t *txn) stop(pending *pb.Pending, ids span.Set, cause pb.Cause) error {
	return each(ids, func(s span.Span) error {
		return each(within(pending, s), func(marked *pb.Run) error { return t.end(queue.Stopped(marked, cause)) })
	})
}

func (s *store) Cancel(ctx context.Context, ids span.Set, cause pb.Cause) error {
	for left := slices.Clone(ids); len(left) > 0; {
		var reached uint64
		err := s.change(ctx, s.lone, func(t *txn) (err error) {
			reached, err = t.cancel(left, cause)
			return err
		})
		if err != nil {
			return err
		}
		left.Remove(span.Span{To: reached})
	}
	return nil
}

// cancel does as much as one transaction should, and returns the id that it has
// reached. It must have the transaction to itself, to know what is held.
func (t *txn) cancel(ids span.Set, cause pb.Cause) (reached uint64, err error) {
	const mostBatches = 2048
	for _, rest := range ids {
		for rest.Len() > 0 {
			if len(t.pending) >= mostBatches {
				return rest.From, nil
			}
			batch, pending, err := t.pendingAt(rest)
			if err == nil && pending != nil {
				err = t.stop(pending, t.held.Gaps(batch.And(rest)), cause)
			}
			if err != nil {
				return 0, err
			}
			if pending == nil {
				break
			}
			for _, held := range t.held.Within(batch.And(rest)) {
				t.first = append(t.first, func() {
					doomed := t.doomed[cause]
					doomed.Add(held)
					t.doomed[cause] = doomed
					t.holder.Cancel(held, cause)
				})
			}
			rest.From = batch.To
		}
	}
	return everything.To, nil
}

// writePending stores the batches that have been looked at, and starts the expiry
// of those that have ended.
func (t *txn) writePending() error {
	bucket, now := t.tx.Bucket(pendingBucket), uint64(time.Now().UnixNano())
	byID := func(a, b span.Span) int { return cmp.Compare(a.From, b.From) }
	return each(slices.SortedFunc(maps.Keys(t.pending), byID), func(batch span.Span) error {
		pending := t.pending[batch]
		t.erase(pending, batch)
		if len(pending.Runs) > 0 {
			pending.Clock = t.line.clock(pending.Priority).now
			return put(bucket, spanKey(batch), pending)
		}
		ended := &pb.Span{From: batch.From, To: batch.To}
		return cmp.Or(bucket.Delete(spanKey(batch)), put(t.tx.Bucket(expiryBucket), pairKey(now, batch.From), ended))
	})
}

// erase sees to the private inputs of a batch's jobs that have just ended.
func (t *txn) erase(pending *pb.Pending, batch span.Span) {
	ended := t.ended.Within(batch)
	if !pending.Private || len(ended) == 0 {
		return
	}
	if len(pending.Runs) == 0 {
		t.first = append(t.first, func() { t.removePrivate(batch.From) })
	} else if r, err := readBatch(t.tx, batch); err == nil {
		t.first = append(t.first, func() { t.blankPrivate(r, ended) })
	}
}
