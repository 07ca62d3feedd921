package store

import (
	"bytes"
	"encoding/binary"
	"log/slog"
	"maps"
	"slices"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/encoding/protowire"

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
	if err := w.journal.load(w.journaled); err != nil {
		return err
	}
	w.space.reset()
	err = w.transact(func(t *txn) error {
		if err := t.applyBacklog(); err != nil {
			return err
		}
		lost := slices.AppendSeq(lost, maps.Keys(t.batches))
		return each(lost, func(ids span.Span) error { return t.apply(ids, queue.Release{}) })
	})
	w.leasing.held = 0
	if !tookEffect(err) {
		return err
	}
	w.journal.remove(w.confirmed)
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
	w.journaled, err = readNumber(meta, journaledKey)
	if err != nil {
		return err
	}
	w.indexed, err = readNumber(meta, indexedKey)
	return err
}

// buildIndex makes the ready index anew from the pending records, and shows each to visit.
func (w *writer) buildIndex(tx *bbolt.Tx, visit func(span.Span, []*pb.Run)) error {
	defer releasePages(tx)
	index, pages := newReadyIndex(), pageReleaser{tx: tx}
	var parser pendingParser
	var entries []entry
	for ids, value := range overlapping(tx.Bucket(pendingBucket), span.All) {
		pending, err := parser.parse(ids, value)
		if err != nil {
			return err
		}
		visit(ids, pending.Runs)
		pages.read(value)
		if pending.Clock > 0 {
			index.now[pending.Priority] = max(index.now[pending.Priority], pending.Clock)
		}
		index.latest = max(index.latest, pending.Turn+ids.Len())
		entries = appendEntries(entries[:0], ids, pending)
		for _, e := range entries {
			index.add(taskEntry{pending.Task, e})
		}
	}
	index.resume()
	w.ready, w.stale, w.leasing.parked = index, 0, nil
	return nil
}

// appendEntries appends entries that cover a batch's ready jobs: one, unless their
// priorities differ.
func appendEntries(entries []entry, ids span.Span, pending *pb.Pending) []entry {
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

// A pendingParser parses one pending record after another. Jobs that were submitted one
// by one have a record each, and with a million of those the protobuf library takes half
// of a start. So the parser itself reads the record of a batch that is untouched.
type pendingParser struct {
	pending pb.Pending
	whole   [1]*pb.Run
}

// The numbers of the fields of Pending, and of Run.
const (
	taskField, priorityField, turnField, runsField, clockField protowire.Number = 1, 2, 3, 4, 5
	idField, countField, inputsField                           protowire.Number = 1, 2, 4
)

// parse returns a message that is valid until the next call. It may lack Private.
func (p *pendingParser) parse(batch span.Span, value []byte) (*pb.Pending, error) {
	var buffer [2 * (1 + binary.MaxVarintLen64)]byte
	untouched := protowire.AppendVarint(protowire.AppendTag(buffer[:0], idField, protowire.VarintType), batch.From)
	untouched = protowire.AppendVarint(protowire.AppendTag(untouched, countField, protowire.VarintType), batch.Len())
	pending, isUntouched := &p.pending, false
	var task []byte
	pending.Priority, pending.Turn, pending.Clock = 0, 0, 0
	err := eachField(value, func(f field) {
		switch f.number {
		case taskField:
			task = f.bytes()
		case priorityField:
			pending.Priority = protowire.DecodeZigZag(f.varint())
		case turnField:
			pending.Turn = f.varint()
		case runsField:
			isUntouched = bytes.Equal(f.bytes(), untouched)
		case clockField:
			pending.Clock = f.varint()
		}
	})
	if err != nil || !isUntouched {
		return pending, parse(value, pending)
	}
	if string(task) != pending.Task {
		pending.Task = string(task)
	}
	if p.whole[0] == nil {
		p.whole[0] = new(pb.Run)
	}
	p.whole[0].Id, p.whole[0].Count, pending.Runs = batch.From, uint32(batch.Len()), p.whole[:]
	return pending, nil
}

// maintainIndex frees the memory of jobs that have left the ready index. A rebuild
// reads every unfinished batch, so it waits until as many entries are stale.
func (w *writer) maintainIndex() {
	const slack = 1024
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
