package run

import (
	"iter"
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
	atOnce int // how many may be there whatever their size
	// whole, after readWhole, has all inputs in place of batches. It never changes.
	whole []Batch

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

// readWhole takes all inputs at once, in place of add.
func (p *pending) readWhole(batches iter.Seq2[Batch, error]) (err error) {
	p.whole, err = driver.ReadWhole(func(yield func(Batch, error) bool) {
		size := 0
		for b, err := range batches {
			if err == nil && size > maxWhole {
				err = driver.ErrTooMuchToCount
			}
			size += b.bytes
			if !yield(b, err) {
				return
			}
		}
	})
	return err
}

// add waits while too much input has been read ahead.
func (p *pending) add(index int, b Batch) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.bytes > maxAhead && len(p.batches) > p.atOnce {
		p.hasRoom.Wait()
	}
	p.batches[index] = b
	p.bytes += b.bytes
}

func (p *pending) get(index int) Batch {
	if p.whole != nil {
		return p.whole[index]
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.batches[index]
}

func (p *pending) remove(index int) {
	p.get(index).release()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.bytes -= p.batches[index].bytes
	delete(p.batches, index)
	p.hasRoom.Signal()
}
