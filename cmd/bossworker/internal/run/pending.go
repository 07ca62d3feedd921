package run

import (
	"sync"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
)

// maxAhead bounds the inputs that wait for their results. The client's own window
// sees only what goes into commands, and a wide row may give them one short cell.
const maxAhead = 32 << 20

// maxWhole bounds input that is read whole before any job starts.
const maxWhole = 256 << 20

// pending holds the jobs' inputs, by index, from when they are read until their
// results are written.
type pending struct {
	atOnce int  // how many may be there whatever their size
	whole  bool // all are read before any result

	mu      sync.Mutex
	hasRoom sync.Cond
	batches map[int]Batch
	bytes   int
}

func newPending(atOnce int) *pending {
	p := &pending{atOnce: atOnce, batches: map[int]Batch{}}
	p.hasRoom.L = &p.mu
	return p
}

// add waits while too much input has been read ahead.
func (p *pending) add(index int, b Batch) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.whole && p.bytes > maxWhole {
		return driver.ErrTooMuchToCount
	}
	for !p.whole && p.bytes > maxAhead && len(p.batches) > p.atOnce {
		p.hasRoom.Wait()
	}
	p.batches[index] = b
	p.bytes += b.bytes
	return nil
}

func (p *pending) get(index int) Batch {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.batches[index]
}

func (p *pending) remove(index int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.bytes -= p.batches[index].bytes
	p.batches[index].release()
	delete(p.batches, index)
	p.hasRoom.Signal()
}
