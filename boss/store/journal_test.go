package store

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// next returns the changes with which a worker goes on from one job of a lease to the next.
func next(leased *pb.Run, id uint64) *queue.Changes {
	changes := &queue.Changes{Marks: []*pb.Run{queue.NewMark(leased, span.One(id), 0, 1, time.Now())}}
	if id > leased.Id {
		changes.Output = []*pb.Piece{{Id: id - 1, Data: []byte("once")}}
		changes.Results = []*pb.Run{resultOf(span.Cut(leased, span.One(id-1)), ok)}
	}
	return changes
}

// storeWithJobs returns a store with so many jobs, each with so many attempts.
func storeWithJobs(t *testing.T, count int, attempts uint32) *harness {
	h, request := newHarness(t, Options{}), jobs(count)
	request.Spec.Steps[0].Attempts = attempts
	h.enqueue(request)
	return h
}

// addQuickly is add just after another change, as the journal needs it.
func (j *journal) addQuickly(changes *queue.Changes) int {
	j.pretendQuick()
	return j.add(changes)
}

// pretendQuick makes the next change come just after another, and long after any submission.
func (j *journal) pretendQuick() {
	j.lastRecord = time.Now().Add(time.Hour)
	j.lastPut.Store(0)
}

// restartWith restarts the store with a file as its journal.
func (h *harness) restartWith(journal []byte) {
	h.must(os.WriteFile(h.store.writer.journal.path(), journal, 0o600))
	h.restart()
}

// journalOnly adds entries while the writer is kept busy, and then kills the store. It
// returns the journal as the kill left it.
func (h *harness) journalOnly(changes ...*queue.Changes) (file []byte) {
	h.inWriter(func(w *writer) {
		for _, c := range changes {
			w.journal.addQuickly(c)
		}
		file, _ = os.ReadFile(w.journal.path())
		w.journal.backlog, w.journal.last = nil, w.journaled
	})
	return file
}

func TestAKillLosesNothingThatIsOnlyInTheJournal(t *testing.T) {
	t.Parallel()
	h := storeWithJobs(t, 5, 1)
	leased := h.lease(5)[0]
	file := h.journalOnly(next(leased, 1), next(leased, 2), next(leased, 3))
	// The second time, the kill has come between the commit and the journal's removal.
	for range 2 {
		h.restartWith(file)
		h.equal("states", h.states(), "[ok ok crashed ready ready]")
		h.equal("output", fmt.Sprint(h.output(2)), "4 4")
	}
}

func TestAnEntryThatAKillCutShortIsIgnored(t *testing.T) {
	t.Parallel()
	h := storeWithJobs(t, 3, 1)
	leased := h.lease(3)[0]
	file := h.journalOnly(next(leased, 1), next(leased, 2))
	clear(file[h.store.writer.journal.offset-3:])
	h.restartWith(file)
	h.equal("states", h.states(), "[crashed ready ready]")
}

func TestTheJournalReachesFollowersByItselfAndIsUsedAgain(t *testing.T) {
	t.Parallel()
	h := storeWithJobs(t, 101, 2)
	leased := h.lease(101)[0]
	for id := uint64(1); id <= 101; id++ {
		changes := next(leased, id)
		for _, piece := range changes.Output {
			piece.Data = make([]byte, largestEntry/2)
		}
		h.must(h.recordQuickly(changes))
	}
	var followed span.Set
	h.must(h.store.Follow(t.Context(), span.Set{{From: 1, To: 101}}, queue.Detail{}, func(page queue.Page) error {
		followed = followed.Or(idsOf(page.Runs))
		return nil
	}))
	h.equal("followed", followed, "[{1 101}]")
	if _, entries := h.store.writer.journal.peek(); entries <= journalSize/(largestEntry/2) {
		t.Errorf("the journal took only %d entries", entries)
	}
	h.restart()
	h.equal("output", fmt.Sprint(h.output(100)), fmt.Sprint(largestEntry/2, largestEntry/2))
}

// recordQuickly is record just after another, as the journal needs it.
func (h *harness) recordQuickly(changes *queue.Changes) error {
	h.store.writer.journal.pretendQuick()
	return h.store.Record(h.t.Context(), changes)
}

func TestAJournalThatCannotBeWrittenLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	h := storeWithJobs(t, 4, 2)
	leased, j := h.lease(4)[0], h.store.writer.journal
	h.must(h.recordQuickly(next(leased, 1)))
	h.must(j.file.Close())
	h.equal("the backlog after a failed write", j.addQuickly(next(leased, 2)), "0")

	// Until a commit has the number of that entry, a later one could not be found again.
	j.file = nil
	h.inWriter(func(w *writer) {
		j.last++
		w.advanceJournal(0)
		h.equal("the backlog behind a missing entry", j.addQuickly(next(leased, 2)), "0")
	})
	for id := uint64(2); id <= 4; id++ {
		h.must(h.recordQuickly(next(leased, id)))
	}
	h.restart()
	h.equal("states", h.states(), "[ok ok ok ready]")
	h.equal("output", fmt.Sprint(h.output(1)), "4 4")
}

func TestTheJournalOutlastsCommitsThatFail(t *testing.T) {
	t.Parallel()
	h := storeWithJobs(t, 3, 2)
	leased := h.lease(3)[0]
	h.inWriter(func(w *writer) {
		w.file.commit = func(*bbolt.Tx) error { return syscall.EIO }
		for id := uint64(1); id <= 2; id++ {
			w.journal.addQuickly(next(leased, id))
		}
	})
	h.summary() // which tries to commit the backlog
	h.equal("the next change", errors.Is(h.recordQuickly(next(leased, 3)), syscall.EIO), "true")
	h.must(h.store.Close())
	h.open()
	h.equal("states", h.states(), "[ok ready ready]")
	h.equal("output", fmt.Sprint(h.output(1)), "4 4")
}

func TestJournaledOutputThatFindsNoRoomShowsAGap(t *testing.T) {
	t.Parallel()
	h := storeWithJobs(t, 1, 2)
	leases := h.lease(1)
	changes := next(leases[0], 1)
	changes.Output = []*pb.Piece{{Id: 1, Data: []byte("lost")}}
	h.inWriter(func(w *writer) {
		w.file.commit = func(tx *bbolt.Tx) error {
			if _, piece := pieceAt(tx.Bucket(outputBucket), 1, 0); piece != nil {
				return syscall.ENOSPC
			}
			return tx.Commit()
		}
		w.journal.addQuickly(changes)
	})
	h.finish(leases, ok)
	h.equal("states", h.states(), "[ok]")
	h.equal("the output kept, and written", fmt.Sprint(h.output(1)), "0 4")
}

// The file has the entries next(leased, 1) and next(leased, 2), as version 2 writes them.
func TestAJournalOfVersion2IsApplied(t *testing.T) {
	t.Parallel()
	h := storeWithJobs(t, 3, 1)
	file, err := os.ReadFile("testdata/version2-backlog")
	h.must(err)
	h.restartWith(file)
	h.equal("states", h.states(), "[ok crashed ready]")
	h.equal("output", fmt.Sprint(h.output(1)), "4 4")
}
