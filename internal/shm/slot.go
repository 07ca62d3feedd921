package shm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"time"

	"github.com/bossworker/bossworker/internal/clock"
	pb "github.com/bossworker/bossworker/proto"
)

// The file has a region for each power of two, and each region has slots for values
// of up to that size. A slot is a header and then the value. Only the pages that have
// been written take memory.
const (
	smallestClass = 16
	largestClass  = 39
	regionSize    = 1 << 42
	arenaSize     = (largestClass + 1) * regionSize
	// The value starts on a page of its own, even a huge one.
	hugePage    = 2 << 20
	headerSpace = hugePage
)

// A slot is known by its offset in the file.
type slot int64

func classOf(size int64) int64 { return int64(max(smallestClass, bits.Len64(uint64(size-1)))) }

// slotAt returns the slot that a position in one of the regions belongs to.
func slotAt(position int64) slot {
	return slot(position - position%regionSize%slot(position).length())
}

func (s slot) class() int64  { return int64(s) / regionSize }
func (s slot) length() int64 { return headerSpace + max(int64(1)<<s.class(), hugePage) }
func (s slot) data() int64   { return int64(s) + headerSpace }
func (s slot) end() int64    { return int64(s) + s.length() }

// exists reports whether s is the start of a slot that lies whole in its region.
func (s slot) exists() bool {
	return s.class() >= smallestClass && s.class() <= largestClass && slotAt(int64(s)) == s && s.end() <= (s.class()+1)*regionSize
}

// A header says which use of a slot is the present one.
type header struct {
	generation uint64        // random; 0 in a slot that has no pages
	written    time.Duration // on the monotonic clock
}

func (a *Arena) header(s slot) (header, error) {
	var b [16]byte
	_, err := a.file.ReadAt(b[:], int64(s))
	return header{binary.LittleEndian.Uint64(b[:]), time.Duration(binary.LittleEndian.Uint64(b[8:]))}, err
}

// A hold keeps the content of a slot as it is, and the arena open, until release.
type hold struct {
	arena      *Arena
	slot       slot
	size       int64
	generation uint64
}

func (h hold) segment() *pb.Segment {
	return &pb.Segment{Offset: int64(h.slot), Size: h.size, Generation: h.generation}
}

var (
	errClosed = errors.New("the shared memory is closed")
	errStale  = errors.New("the value is no longer in shared memory")
)

// allocate takes the first free slot that fits, since that is the likeliest to have
// its pages already. reused says that it has the content of an earlier value.
func (a *Arena) allocate(size int64) (h hold, reused bool, err error) {
	if !a.use() {
		return hold{}, false, errClosed
	}
	s, err := a.lockFree(size)
	if err != nil {
		a.Close()
		return hold{}, false, err
	}
	h = hold{arena: a, slot: s, size: size, generation: rand.Uint64() | 1}
	before, err := a.header(s)
	if err == nil {
		// The new generation is in place before another process can lock the slot.
		b := binary.LittleEndian.AppendUint64(make([]byte, 0, 16), h.generation)
		_, err = a.file.WriteAt(binary.LittleEndian.AppendUint64(b, uint64(clock.Now())), int64(s))
	}
	if err == nil {
		err = a.lock(s, readLock)
	}
	if err != nil {
		h.release()
		return hold{}, false, err
	}
	if before.generation == 0 {
		h.useHugePages()
	}
	return h, before.generation != 0, nil
}

// lockFree holds a slot that no process held, with a write lock.
func (a *Arena) lockFree(size int64) (slot, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	class := classOf(size)
	for s := slot(class * regionSize); s.exists() && s.class() == class; {
		locked, next, err := a.tryWriteLock(s)
		if err != nil {
			return 0, err
		}
		if locked {
			a.holds[s] = 1
			return s, nil
		}
		s = next
	}
	return 0, fmt.Errorf("shared memory has no room for %d bytes", size)
}

// tryWriteLock locks a slot if it is free, and returns the next one that may be. It
// needs a.mu.
func (a *Arena) tryWriteLock(s slot) (locked bool, next slot, err error) {
	next = slot(s.end())
	if _, ours := a.holds[s]; ours {
		return false, next, nil
	}
	err = a.lock(s, writeLock)
	if !errors.Is(err, errLocked) {
		return err == nil, next, err
	}
	// The kernel joins a process's neighbouring locks, so this passes a whole queue at once.
	return false, max(next, slot(a.endOfLock(s))), nil
}

// hold holds the slot of a segment that came from another process.
func (a *Arena) hold(segment *pb.Segment) (hold, error) {
	h := hold{arena: a, slot: slot(segment.GetOffset()), size: segment.GetSize(), generation: segment.GetGeneration()}
	if h.slot < 0 || !h.slot.exists() || h.size <= 0 || classOf(h.size) != h.slot.class() || h.generation == 0 {
		return hold{}, errMalformed
	}
	if !a.use() {
		return hold{}, errClosed
	}
	if err := a.lockShared(h.slot); err != nil {
		a.Close()
		return hold{}, err
	}
	// The sender may have let go already, as after a cancel, and the slot be in other use.
	if present, err := a.header(h.slot); err != nil || present.generation != h.generation {
		h.release()
		return hold{}, errors.Join(errStale, err)
	}
	return h, nil
}

func (a *Arena) lockShared(s slot) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	count, ours := a.holds[s]
	if ours && count == 0 {
		return errStale
	}
	if !ours {
		if err := a.lock(s, readLock); err != nil {
			return errors.Join(errStale, err)
		}
	}
	a.holds[s]++
	return nil
}

func (h hold) release() {
	a := h.arena
	a.mu.Lock()
	a.holds[h.slot]--
	if a.holds[h.slot] == 0 {
		a.unlock(h.slot)
	}
	a.mu.Unlock()
	a.TrimLater()
	a.Close()
}

// unlock needs a.mu.
func (a *Arena) unlock(s slot) {
	delete(a.holds, s)
	_ = a.lock(s, noLock) // if the kernel has no memory for that, the slot stays in use
}

// store writes some pieces, end to end, to a new slot.
func (a *Arena) store(pieces ...[]byte) (hold, error) {
	var size int64
	for _, piece := range pieces {
		size += int64(len(piece))
	}
	h, _, err := a.allocate(size)
	if err != nil {
		return hold{}, err
	}
	at := h.slot.data()
	for _, piece := range pieces {
		if _, err := a.file.WriteAt(piece, at); err != nil {
			h.release()
			return hold{}, err
		}
		at += int64(len(piece))
	}
	return h, nil
}

// read fills b from the start of the slot's value.
func (h hold) read(b []byte) error {
	_, err := h.arena.file.ReadAt(b, h.slot.data())
	return err
}
