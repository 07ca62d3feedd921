package store

import (
	"context"
	"errors"
	"slices"
	"syscall"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

func (s *store) Record(ctx context.Context, changes *queue.Changes) error {
	if s.recorded == nil {
		backlog := s.writer.journal.add(changes)
		if backlog == 1 {
			signal(s.writer.wake) // to set its alarm
		}
		if backlog > 0 {
			return nil
		}
	}
	apply := func(t *txn) error { return t.record(changes) }
	if changes == s.recorded {
		// A commit confirms all earlier ones, and the output must not be added twice.
		apply = func(t *txn) error {
			t.dirty = true
			return nil
		}
	}
	err := s.writer.change(ctx, apply)
	if !tookEffect(err) && errors.Is(err, syscall.ENOSPC) {
		// The file's free pages are too scattered for the output, which must not hold up results.
		err = s.writer.changeAlone(ctx, func(t *txn) error {
			t.dropOutput = true
			// A job's result must not overtake its output in the journal, or no gap would show.
			if err := t.applyBacklog(); err != nil {
				return err
			}
			return apply(t)
		})
	}
	if err == nil {
		s.recorded = nil
	} else if errors.Is(err, errUnconfirmed) {
		s.recorded = changes
	}
	return err
}

var errLargerThanDisk = errors.New("it is larger than the disk that holds the state")

func (t *txn) record(changes *queue.Changes) error {
	storable := *changes
	storable.Results = slices.Clone(changes.Results)
	for i, result := range storable.Results {
		// To wait for room would hold up all other results for ever.
		if t.w.space.neverFits(len(result.Outcome.Outputs.GetData())) {
			storable.Results[i] = queue.Unstorable(result, errLargerThanDisk)
		}
	}
	if err := t.w.space.takeForResults(resultsSize(&storable)); err != nil {
		return err
	}
	return t.applyChanges(&storable)
}

// resultsSize returns the bytes of values that the changes store for jobs that have ended
// or been deferred, and the number of those jobs.
func resultsSize(changes *queue.Changes) (bytes, jobs int64) {
	for _, result := range changes.Results {
		failure := result.Outcome.Failure
		bytes += int64(len(result.Outcome.Outputs.GetData()) + len(failure.GetMessage()) + len(failure.GetReport()))
		jobs += int64(result.Count)
	}
	for _, deferred := range changes.Deferred {
		bytes += int64(len(deferred.Input))
		jobs++
	}
	return bytes, jobs
}

func (t *txn) applyChanges(changes *queue.Changes) error {
	if err := each(changes.Output, t.addOutput); err != nil {
		return err
	}
	t.w.space.noteResults(resultsSize(changes))
	for ids, event := range changes.Events() {
		if err := t.apply(ids, event); err != nil {
			return err
		}
	}
	return nil
}

// byBatch calls change for each batch in a bucket that has any of ids, with those that it
// has. It takes as many transactions as it needs, and returns the jobs that were changed.
func (s *store) byBatch(ctx context.Context, ids span.Set, bucket []byte, change func(t *txn, batch span.Span, chosen span.Set) error) (span.Set, error) {
	var changed []span.Span
	for left := ids; len(left) > 0; {
		var done *txn
		var rest span.Set
		err := s.writer.changeAlone(ctx, func(t *txn) error {
			done, rest = t, slices.Clone(left)
			for len(rest) > 0 && !t.long() {
				batch, found := first(overlapping(t.tx.Bucket(bucket), rest[0]))
				if !found {
					rest = rest[1:]
					continue
				}
				if err := change(t, batch, rest.Within(batch)); err != nil {
					return err
				}
				rest.Remove(span.Span{To: batch.To})
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		changed, left = append(changed, done.changed...), rest
	}
	return span.Collect(changed).And(ids), nil
}

func (s *store) Update(ctx context.Context, ids span.Set, event queue.Event) (span.Set, error) {
	changed, err := s.byBatch(ctx, ids, pendingBucket, func(t *txn, _ span.Span, chosen span.Set) error {
		return each(chosen, func(ids span.Span) error { return t.apply(ids, event) })
	})
	if _, isPause := event.(queue.Pause); isPause && err == nil {
		err = s.awaitRecall(ctx)
	}
	return changed, err
}

func (s *store) SetPaused(ctx context.Context, paused bool) error {
	err := s.writer.change(ctx, func(t *txn) error {
		t.dirty, t.paused = true, paused
		t.recall = t.recall || paused
		return nil
	})
	if err != nil || !paused {
		return err
	}
	return s.awaitRecall(ctx)
}

// awaitRecall waits until the boss holds no paused job that it could still start.
func (s *store) awaitRecall(ctx context.Context) error {
	for {
		var next <-chan struct{}
		err := s.writer.changeAlone(ctx, func(t *txn) error {
			mayStart := func(r *pb.Run) bool { return r.Leased && !r.Running && (t.paused || r.Schedule.GetPaused()) }
			for _, b := range t.w.cache.leased {
				if slices.ContainsFunc(b.table.Runs, mayStart) {
					next = t.w.board.nextChange()
				}
			}
			return nil
		})
		if next == nil || err != nil {
			return err
		}
		select {
		case <-next:
		case <-ctx.Done():
			return ctx.Err()
		case <-s.writer.closing:
			return errClosed
		}
	}
}
