package store

import (
	"context"
	"sync"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A board is all the memory that the writer shares with other goroutines. The writer
// updates it just after each commit. Its lock guards every field and every watcher,
// and nobody waits for anything while holding it.
type board struct {
	mu      sync.Mutex
	demand  queue.Demand
	counts  queue.Counts
	paused  bool
	trouble string
	// running are the batches that have running jobs.
	running  map[span.Span]struct{}
	watchers map[*watcher]struct{}
	// changed is closed, and replaced by nil, when a transaction has changed anything.
	changed chan struct{}
	// While a transaction is being committed, committing is its id, and published is a
	// channel that is closed once the board shows it, or it has failed.
	committing int
	published  chan struct{}
}

func newBoard() *board {
	return &board{running: map[span.Span]struct{}{}, watchers: map[*watcher]struct{}{}}
}

func (b *board) setDemand(demand queue.Demand) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.demand = demand
}

func (b *board) currentDemand() queue.Demand {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.demand
}

func (b *board) setTrouble(trouble string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.trouble = trouble
}

func (b *board) summary() *pb.Summary {
	b.mu.Lock()
	defer b.mu.Unlock()
	summary := b.counts.Summary()
	summary.QueuePaused, summary.Trouble = b.paused, []byte(b.trouble)
	return summary
}

func (b *board) runningBatches() (batches []span.Span) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for ids := range b.running {
		batches = append(batches, ids)
	}
	return batches
}

// nextChange returns a channel that is closed after the next change.
func (b *board) nextChange() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.changed == nil {
		b.changed = make(chan struct{})
	}
	return b.changed
}

func (b *board) beginCommit(id int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.committing, b.published = id, make(chan struct{})
}

func (b *board) endCommit() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.published != nil {
		close(b.published)
		b.published = nil
	}
}

// await returns once the board shows a transaction that a reader has seen in the file.
func (b *board) await(ctx context.Context, id int) error {
	b.mu.Lock()
	committing, published := b.committing, b.published
	b.mu.Unlock()
	if published == nil || id < committing {
		return nil
	}
	select {
	case <-published:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// publish shows what a committed transaction has done.
func (b *board) publish(t *txn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.counts, b.paused = t.counts, t.paused
	for ids, changed := range t.batches {
		if changed.stored.states[pb.State_STATE_RUNNING] {
			b.running[ids] = struct{}{}
		} else {
			delete(b.running, ids)
		}
	}
	for w := range b.watchers {
		w.notify(t)
	}
	if b.changed != nil && (t.dirty || len(t.changed) > 0) {
		close(b.changed)
		b.changed = nil
	}
}
