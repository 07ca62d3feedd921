package store

import (
	"log/slog"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// recover reads the writer's memory from the file, and ends the last boss's leases.
func (w *writer) recover() error {
	var lost []span.Span
	err := w.file.view(func(tx *bbolt.Tx) error {
		if err := w.readMeta(tx); err != nil {
			return err
		}
		return w.buildIndex(tx, func(ids span.Span, runs []*pb.Run) {
			for _, r := range runs {
				w.counts.Add(r)
			}
			if slices.ContainsFunc(runs, queue.NeedsRelease) {
				lost = append(lost, ids)
			}
		})
	})
	if err != nil {
		return err
	}
	w.space.reset()
	err = w.transact(func(t *txn) error {
		return each(lost, func(ids span.Span) error { return t.apply(ids, queue.Release{}) })
	})
	w.leasing.held = 0
	if !tookEffect(err) {
		return err
	}
	return nil
}

func (w *writer) readMeta(tx *bbolt.Tx) (err error) {
	meta := tx.Bucket(metaBucket)
	var stored pb.Summary
	if err := parse(meta.Get(countsKey), &stored); err != nil {
		return err
	}
	w.paused = stored.QueuePaused
	for status, n := range stored.Ended[:min(len(stored.Ended), queue.Statuses)] {
		w.counts.Ended[status] = int64(n)
	}
	earliest, _ := tx.Bucket(dueBucket).Cursor().First()
	if earliest != nil {
		due, _ := keyPair(earliest)
		w.due = int64(due)
	}
	w.indexed, err = readNumber(meta, indexedKey)
	return err
}

// buildIndex makes the ready index anew from the pending records, and shows each to visit.
func (w *writer) buildIndex(tx *bbolt.Tx, visit func(span.Span, []*pb.Run)) error {
	defer releasePages(tx)
	index := newReadyIndex()
	earliest := map[int64]uint64{} // the lowest virtual time of each priority
	pages := pageReleaser{tx: tx}
	var pending pb.Pending
	for ids, value := range overlapping(tx.Bucket(pendingBucket), span.All) {
		if err := parse(value, &pending); err != nil {
			return err
		}
		visit(ids, pending.Runs)
		pages.read(value)
		index.now[pending.Priority] = max(index.now[pending.Priority], pending.Clock)
		index.latest = max(index.latest, pending.Turn+ids.Len())
		for _, e := range entriesOf(ids, &pending) {
			index.add(taskEntry{pending.Task, e})
			if time, known := earliest[e.priority]; !known || e.time < time {
				earliest[e.priority] = e.time
			}
		}
	}
	for priority, time := range earliest {
		index.now[priority] = max(index.now[priority], time)
	}
	w.ready, w.stale, w.leasing.parked = index, 0, nil
	return nil
}

// entriesOf returns entries that cover a batch's ready jobs: one, unless their priorities differ.
func entriesOf(ids span.Span, pending *pb.Pending) (entries []entry) {
	for _, r := range pending.Runs {
		if !queue.Leasable(r) {
			continue
		}
		priority := queue.Priority(r, pending.Priority)
		if last := len(entries) - 1; last >= 0 && entries[last].priority == priority {
			entries[last].ids.To = span.Of(r).To
			continue
		}
		entries = append(entries, entry{priority, pending.Turn + r.Id - ids.From, span.Of(r)})
	}
	return entries
}

// maintainIndex frees the memory of jobs that have left the ready index. A rebuild
// reads every unfinished batch, so it waits until as many entries are stale.
func (w *writer) maintainIndex() {
	const slack = 4096
	w.ready.prune()
	unfinished := int(w.counts.TotalUnfinished())
	if w.stale <= slack+max(w.ready.entries/2, unfinished/4) {
		return
	}
	old := w.ready
	err := w.file.view(func(tx *bbolt.Tx) error { return w.buildIndex(tx, func(span.Span, []*pb.Run) {}) })
	if err != nil {
		w.stale = 0
		w.consumer.Log(slog.LevelError, "queued jobs cannot be read", err.Error())
		return
	}
	// Submitters keep their places.
	w.ready.now, w.ready.next, w.ready.latest = old.now, old.next, old.latest
	w.ready.prune()
}
