package shm

import (
	"io"
	"time"

	"github.com/bossworker/bossworker/internal/clock"
)

// A free slot keeps its pages for about this long, since getting new ones costs
// more than copying a value.
const keepIdle = time.Second

// TrimLater has the pages of free slots given back to the system soon. Call it when
// another process that had the arena has died. The arena may be nil.
func (a *Arena) TrimLater() {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.trimmer == nil {
		a.trimmer = time.AfterFunc(keepIdle, a.trim)
	}
}

// trim empties the slots that are free and idle. It comes back for as long as any
// has pages that this process does not hold, because their holder may be killed.
func (a *Arena) trim() {
	a.mu.Lock()
	a.trimmer = nil
	a.mu.Unlock()
	if !a.use() {
		return
	}
	defer a.Close()
	defer a.parkPosition()
	for position := a.nextData(smallestClass * regionSize); position >= 0; {
		next, again := a.trimSlot(slotAt(position))
		if again {
			a.TrimLater()
		}
		position = a.nextData(int64(next))
	}
}

// trimSlot returns where to go on, and whether the slot needs another look later.
func (a *Arena) trimSlot(s slot) (next slot, again bool) {
	a.mu.Lock()
	_, ours := a.holds[s]
	locked, next, _ := a.tryWriteLock(s)
	if locked {
		a.holds[s] = 0
	}
	a.mu.Unlock()
	if !locked {
		return next, !ours
	}
	h, _ := a.header(s)
	// A time in the future is from another time namespace.
	idle := (clock.Now() - h.written).Abs() >= keepIdle/2
	if idle {
		a.discard(s)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.unlock(s)
	return next, !idle
}

// parkPosition moves the file's position to its end, where a write fails. So code
// that writes to a stale descriptor number cannot change a value.
func (a *Arena) parkPosition() { _, _ = a.file.Seek(0, io.SeekEnd) }
