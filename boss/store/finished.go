package store

import (
	"context"
	"errors"
	"math"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// This file takes results out of the store: to retry their jobs, or for good.

func (s *store) Retry(ctx context.Context, ids span.Set, retry queue.Retry) (span.Set, error) {
	return s.byBatch(ctx, ids, jobsBucket, func(t *txn, batch span.Span, chosen span.Set) error { return t.retry(batch, chosen, retry) })
}

func (s *store) Delete(ctx context.Context, ids span.Set) (span.Set, error) {
	deleted, err := s.byBatch(ctx, ids, jobsBucket, (*txn).delete)
	if err != nil {
		return nil, err
	}
	return deleted, s.compact(ctx, math.MaxInt64)
}

// compact gives the file's free space back, if that is worth copying at most so many bytes.
func (s *store) compact(ctx context.Context, most int64) error {
	return s.writer.changeAlone(ctx, func(t *txn) error {
		t.compactUpTo = most
		return nil
	})
}

// retry reopens the finished jobs among some of a batch.
func (t *txn) retry(ids span.Span, chosen span.Set, retry queue.Retry) error {
	jobs, err := t.w.file.readRun(t.tx.Bucket(jobsBucket), ids, false)
	if err != nil {
		return err
	}
	results, err := t.takeResults(ids, jobs.Spec, chosen)
	if err != nil || len(results) == 0 {
		return err
	}
	b, err := t.open(ids)
	if b == nil && err == nil {
		b, err = t.reopenBatch(ids, jobs.Spec)
	}
	if err != nil {
		return err
	}
	if jobs.Spec.HasSecret && t.retrySecret == 0 {
		t.retrySecret, err = t.addSecret(retry.Secret)
		if err != nil {
			return err
		}
	}
	var secret uint64
	if jobs.Spec.HasSecret {
		secret = t.retrySecret
	}
	runs := make([]*pb.Run, len(results))
	for i, result := range results {
		runs[i] = queue.Reopen(result, retry)
	}
	return t.insert(b, runs, secret)
}

// reopenBatch gives a batch whose jobs had all ended a pending record again.
func (t *txn) reopenBatch(ids span.Span, spec *pb.Spec) (*batch, error) {
	// Its entry in the expiry bucket cannot be found without the time, so it is counted out.
	retried := t.tx.Bucket(retriedBucket)
	obsolete, err := readNumber(retried, spanKey(ids))
	if err != nil {
		return nil, err
	}
	time := t.w.ready.assign(submitter{spec.Steps[0].Priority, woken}, ids.Len())
	b := &batch{ids: ids, table: queue.Table{Spec: spec}, time: time}
	return b, errors.Join(putNumber(retried, spanKey(ids), obsolete+1), t.create(b))
}

// takeResults deletes the results and output of the finished jobs among some of a
// batch, and returns the results without their values.
func (t *txn) takeResults(batch span.Span, spec *pb.Spec, chosen span.Set) (taken []*pb.Run, err error) {
	bucket := t.tx.Bucket(resultsBucket)
	var records []span.Span
	for ids := range overlapping(bucket, batch) {
		if chosen.Overlaps(ids) {
			records = append(records, ids)
		}
	}
	label := t.label(batch, spec)
	for _, ids := range records {
		result, err := t.w.file.readRun(bucket, ids, true)
		if errors.Is(err, errDamaged) && chosen.Has(ids) {
			// One damaged record must not keep its batch, and all later ones, from expiring.
			result = &pb.Run{Id: ids.From, Count: uint32(ids.Len()), Outcome: new(pb.Outcome)}
		} else if err != nil {
			return nil, err
		}
		if err := deleteRun(bucket, ids); err != nil {
			return nil, err
		}
		for _, kept := range chosen.Gaps(ids) {
			if err := putRun(bucket, span.Cut(result, kept)); err != nil {
				return nil, err
			}
		}
		result.Outcome = &pb.Outcome{Failure: result.Outcome.GetFailure()}
		for _, part := range chosen.Within(ids) {
			r := span.Cut(result, part)
			taken = append(taken, r)
			t.dirty, t.freed = true, true
			t.work++
			t.changed = append(t.changed, part)
			t.counts.Remove(r)
			label.counts.Remove(r)
			if err := t.deleteOutput(part); err != nil {
				return nil, err
			}
		}
	}
	return taken, nil
}

// delete removes the finished jobs among some of a batch, and the batch with the last of its jobs.
func (t *txn) delete(batch span.Span, chosen span.Set) error {
	batches := t.tx.Bucket(jobsBucket)
	var spec *pb.Spec
	if jobs, err := t.w.file.readRun(batches, batch, false); err == nil {
		spec = jobs.Spec // a damaged batch can be deleted too
	}
	taken, err := t.takeResults(batch, spec, chosen)
	if err != nil {
		return err
	}
	for _, r := range taken {
		t.settled = append(t.settled, span.Of(r))
	}
	for _, bucket := range [][]byte{pendingBucket, resultsBucket} {
		if _, isLeft := first(overlapping(t.tx.Bucket(bucket), batch)); isLeft {
			return nil
		}
	}
	t.dirty = true
	for status := 1; status < queue.Statuses; status++ {
		t.setIndex(statusTerm(pb.Status(status)), batch, false)
	}
	if err := deleteRun(batches, batch); err != nil || len(spec.GetKey()) == 0 {
		return err
	}
	return t.deleteKey(submissionKey(spec.Key))
}

// deleteKey deletes a key if no batch of its submission is left.
func (t *txn) deleteKey(key []byte) error {
	keys := t.tx.Bucket(keysBucket)
	var ids pb.Span
	if err := parse(keys.Get(key), &ids); err != nil {
		return err
	}
	if _, isLeft := first(overlapping(t.tx.Bucket(jobsBucket), span.Span{From: ids.From, To: ids.To})); isLeft {
		return nil
	}
	return keys.Delete(key)
}
