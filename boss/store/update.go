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

// inSteps calls step for one part of ids after another, in as many transactions as it
// takes, and returns the jobs that were changed. Step returns the id that it has reached.
func (s *store) inSteps(ctx context.Context, ids span.Set, step func(*txn, span.Set) (uint64, error)) (span.Set, error) {
	var changed []span.Span
	for left := slices.Clone(ids); len(left) > 0; {
		var done *txn
		var reached uint64
		err := s.writer.changeAlone(ctx, func(t *txn) (err error) {
			done, reached = t, 0
			rest := slices.Clone(left)
			for err == nil && len(rest) > 0 && !t.long() {
				reached, err = step(t, rest)
				rest.Remove(span.Span{To: reached})
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		changed = append(changed, done.changed...)
		left.Remove(span.Span{To: reached})
	}
	return span.Collect(changed).And(ids), nil
}

func (s *store) Update(ctx context.Context, ids span.Set, event queue.Event) (span.Set, error) {
	changed, err := s.inSteps(ctx, ids, func(t *txn, rest span.Set) (uint64, error) {
		b, err := t.open(rest[0])
		if b == nil || err != nil {
			return rest[0].To, err
		}
		return b.ids.To, each(rest.Within(b.ids), func(ids span.Span) error { return t.applyTo(b, ids, event) })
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
