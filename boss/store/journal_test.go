package store

import (
	"fmt"
	"os"
	"testing"
	"time"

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

// journalOnly adds entries while the writer is kept busy, and then kills the store. It
// returns the journal as the kill left it.
func (h *harness) journalOnly(changes ...*queue.Changes) (file []byte) {
	h.inWriter(func(w *writer) {
		for _, c := range changes {
			w.journal.lastRecord = time.Now().Add(time.Hour)
			w.journal.add(c)
		}
		file, _ = os.ReadFile(w.journal.path())
		w.journal.backlog, w.journal.last = nil, w.journaled
	})
	return file
}

func TestAKillLosesNothingThatIsOnlyInTheJournal(t *testing.T) {
	t.Parallel()
	h := newHarness(t, Options{})
	request := jobs(5)
	request.Spec.Steps[0].Attempts = 1
	h.enqueue(request)
	leased := h.lease(5)[0]
	file := h.journalOnly(next(leased, 1), next(leased, 2), next(leased, 3))
	// The second time, the kill has come between the commit and the journal's removal.
	for range 2 {
		h.must(os.WriteFile(h.store.writer.journal.path(), file, 0o600))
		h.restart()
		h.equal("states", h.states(), "[ok ok crashed ready ready]")
		h.equal("output", fmt.Sprint(h.output(2)), "4 4")
	}
}

func TestAnEntryThatAKillCutShortIsIgnored(t *testing.T) {
	t.Parallel()
	h := newHarness(t, Options{})
	request := jobs(3)
	request.Spec.Steps[0].Attempts = 1
	h.enqueue(request)
	leased := h.lease(3)[0]
	file := h.journalOnly(next(leased, 1), next(leased, 2))
	clear(file[h.store.writer.journal.offset-3:])
	h.must(os.WriteFile(h.store.writer.journal.path(), file, 0o600))
	h.restart()
	h.equal("states", h.states(), "[crashed ready ready]")
}

func TestTheJournalReachesFollowersByItselfAndIsUsedAgain(t *testing.T) {
	t.Parallel()
	h := newHarness(t, Options{})
	ids := h.enqueue(jobs(101))
	leased := h.lease(101)[0]
	for id := ids.From; id < ids.To; id++ {
		changes := next(leased, id)
		for _, piece := range changes.Output {
			piece.Data = make([]byte, largestEntry/2)
		}
		h.store.writer.journal.lastRecord = time.Now().Add(time.Hour)
		h.record(changes)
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
