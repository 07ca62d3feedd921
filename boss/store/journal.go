package store

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/clock"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A journal makes a quick succession of small changes durable more cheaply than bbolt
// can. A worker that runs short commands waits for a mark before each, and a commit is
// two syncs and half a dozen pages. An entry in the journal is one sync of one page.
//
// The entries that are not yet in the bbolt file are the backlog. The writer applies it
// within journalDelay, and before any other change or any scan, so nobody can tell. The
// bbolt file has the number of the last entry that it includes, and the next start
// applies those that follow it.
//
// The file is written in place, from its start again whenever there is no backlog. An
// entry is its size, and then a value as in a bucket: a checksum and a JournalEntry.
type journal struct {
	dir string

	// These belong to the caller of Record.
	file       *os.File // nil until the first entry
	offset     int64
	lastRecord time.Time

	// lastPut is when a submission last arrived, by clock.Now.
	lastPut atomic.Int64

	mu      sync.Mutex
	last    uint64 // the number of the latest entry
	backlog [][]byte
	// usable is set while the writer is sure to have room for a backlog, the disk has
	// confirmed all that the journal held before, and no number is missing after that.
	usable bool
}

const (
	journalName  = "journal"
	journalSize  = 256 << 10
	journalDelay = 20 * time.Millisecond
	largestEntry = 16 << 10
	sizeOfSize   = 4
	// For this long after a submission, another is likely.
	putInterval = time.Millisecond
)

func (j *journal) path() string { return filepath.Join(j.dir, journalName) }

// suits reports whether changes are worth an entry. They must have a mark, for which a
// worker is waiting. Without one it may be idle until a commit unblocks the next job. Amid
// submissions they share a commit with one, which an entry's sync would only delay.
func (j *journal) suits(changes *queue.Changes) bool {
	now := time.Now()
	isQuick := now.Sub(j.lastRecord) < journalDelay
	j.lastRecord = now
	if clock.Now()-time.Duration(j.lastPut.Load()) < putInterval {
		return false
	}
	bytes, jobs := resultsSize(changes)
	bytes += smallestResult * jobs
	for _, piece := range changes.Output {
		bytes += int64(len(piece.Data))
	}
	return isQuick && bytes < largestEntry && len(changes.Marks) > 0 && len(changes.Deferred)+len(changes.Returned) == 0
}

// add makes changes durable, and returns the length of the backlog. It returns 0 if they
// must be committed instead.
func (j *journal) add(changes *queue.Changes) int {
	if !j.suits(changes) {
		return 0
	}
	j.mu.Lock()
	usable, number := j.usable, j.last+1
	if usable && len(j.backlog) == 0 {
		j.offset = 0
	}
	j.mu.Unlock()
	value, err := encode(&pb.JournalEntry{Number: number, Marks: changes.Marks, Output: changes.Output, Results: changes.Results})
	if !usable || err != nil || j.offset+int64(sizeOfSize+len(value)) > journalSize {
		return 0
	}
	err = j.write(value)

	j.mu.Lock()
	defer j.mu.Unlock()
	// Even after an error the entry may be in the file. The commit that follows will
	// include its number, so that it is not applied a second time. No entry may come
	// before that commit, since load stops at a missing number.
	j.last = number
	if err != nil {
		j.usable = false
		return 0
	}
	j.backlog = append(j.backlog, value)
	return len(j.backlog)
}

func (j *journal) write(value []byte) error {
	if j.file == nil {
		if err := j.create(); err != nil {
			return err
		}
	}
	entry := append(binary.BigEndian.AppendUint32(nil, uint32(len(value))), value...)
	if _, err := j.file.WriteAt(entry, j.offset); err != nil {
		return err
	}
	if err := syncData(j.file); err != nil {
		return err
	}
	j.offset += int64(len(entry))
	return nil
}

// create fills the file with zeros, so that no later sync has to write its metadata.
func (j *journal) create() error {
	file, err := os.OpenFile(j.path(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	// Page by page, or the system would cache, and then write, larger units.
	page := make([]byte, os.Getpagesize())
	for written := 0; written < journalSize && err == nil; written += len(page) {
		_, err = file.Write(page)
	}
	if err := errors.Join(err, file.Sync(), syncDir(j.dir)); err != nil {
		return errors.Join(err, file.Close())
	}
	j.file = file
	return nil
}

// load makes a backlog of the entries that follow a number.
func (j *journal) load(applied uint64) error {
	j.last = applied
	rest, err := os.ReadFile(j.path())
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	for len(rest) >= sizeOfSize {
		size := binary.BigEndian.Uint32(rest)
		rest = rest[sizeOfSize:]
		var entry pb.JournalEntry
		// What follows the last entry is zeros, older entries, or a write that a kill cut short.
		if uint64(size) > uint64(len(rest)) || parse(rest[:size], &entry) != nil {
			break
		}
		if entry.Number == j.last+1 {
			j.last, j.backlog = entry.Number, append(j.backlog, rest[:size])
		}
		rest = rest[size:]
	}
	return err
}

// remove deletes the file, unless it is still needed. Nobody may add to it meanwhile.
func (j *journal) remove(confirmed bool) {
	if j.file != nil {
		_ = j.file.Close() // all that matters has been synced
		j.file = nil
	}
	if confirmed && !j.hasBacklog() {
		_ = os.Remove(j.path()) // if it stays, its entries are skipped
	}
}

func (j *journal) hasBacklog() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.backlog) > 0
}

// peek returns the backlog, and the number of the latest entry.
func (j *journal) peek() ([][]byte, uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.backlog), j.last
}

// advanceJournal takes so many entries off the backlog, and decides whether more may be added.
func (w *writer) advanceJournal(applied int) {
	j := w.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	j.backlog = slices.Delete(j.backlog, 0, applied)
	j.usable = w.confirmed && !w.space.scarce() && w.journaled+uint64(len(j.backlog)) == j.last
}

// applyBacklog puts the journal's entries into the transaction.
func (t *txn) applyBacklog() error {
	backlog, last := t.w.journal.peek()
	if last == t.journaled {
		return nil
	}
	t.dirty, t.journaled, t.entriesApplied = true, last, len(backlog)
	for _, value := range backlog {
		var entry pb.JournalEntry
		if err := parse(value, &entry); err != nil {
			return err
		}
		// After a kill, the leases that the marks need may not be in the file.
		err := each(entry.Marks, func(mark *pb.Run) error { return t.apply(span.Of(mark), queue.Lease{}) })
		if err != nil {
			return err
		}
		if err := t.applyChanges(&queue.Changes{Marks: entry.Marks, Output: entry.Output, Results: entry.Results}); err != nil {
			return err
		}
	}
	return putNumber(t.tx.Bucket(metaBucket), journaledKey, last)
}

// flush commits the backlog. If that fails, the boss hears of it from its next Record.
func (w *writer) flush() {
	if w.journal.hasBacklog() {
		_ = w.transact((*txn).applyBacklog)
	}
}

// catchUp lets a reader see all that has been recorded, if the disk allows.
func (s *store) catchUp(ctx context.Context) {
	if s.writer.journal.hasBacklog() {
		_ = s.writer.change(ctx, func(*txn) error { return nil })
	}
}
