package shm

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// retained has the references that this process keeps valid, by their ids.
var retained = retentions{holds: map[uint64][]hold{}, collectAt: collectionStep}

type retentions struct {
	mu        sync.Mutex
	holds     map[uint64][]hold
	bytes     int64
	collectAt int64 // see Receive
}

const collectionStep = 256 << 20

func (r *retentions) add(id uint64, holds []hold) {
	r.mu.Lock()
	_, twice := r.holds[id]
	if !twice {
		r.holds[id] = holds
		r.bytes += sizeOf(holds)
	}
	r.mu.Unlock()
	if twice {
		releaseAll(holds)
	}
}

func (r *retentions) remove(id uint64) {
	r.mu.Lock()
	holds := r.holds[id]
	delete(r.holds, id)
	r.bytes -= sizeOf(holds)
	r.collectAt = min(r.collectAt, 2*r.bytes+collectionStep)
	r.mu.Unlock()
	releaseAll(holds)
}

// collectionDue reports whether the retained memory has doubled since it last said so.
func (r *retentions) collectionDue() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.bytes < r.collectAt {
		return false
	}
	r.collectAt = 2*r.bytes + collectionStep
	return true
}

func sizeOf(holds []hold) (size int64) {
	for _, h := range holds {
		size += h.size
	}
	return size
}

// Retain keeps a reference from another process valid until Release. It returns the
// id by which to tell the sender so.
func Retain(value []byte) (id uint64, err error) {
	ref, holds, err := holdAll(value)
	if err != nil {
		return 0, err
	}
	retained.add(ref.Id, holds)
	return ref.Id, nil
}

// Receive is Retain for a result that may never be read. It is also released when
// the memory of value, which must not be copied elsewhere, becomes garbage.
func Receive(value []byte) (id uint64, err error) {
	id, err = Retain(value)
	if err != nil {
		return 0, err
	}
	runtime.AddCleanup(&value[0], retained.remove, id)
	// The collector paces itself by the heap, where a reference takes a few bytes.
	if retained.collectionDue() {
		go runtime.GC()
	}
	return id, nil
}

// Release ends Pack, Retain or Receive. It does nothing with any other value, or if
// it is called again.
func Release(value []byte) {
	if IsReference(value) {
		ref, _ := parse(value)
		retained.remove(ref.GetId())
	}
}

// Loans are the references that have been sent over one stream, and that the
// receiver has not yet retained. The zero value is ready, and safe for concurrent use.
type Loans struct {
	mu     sync.Mutex
	sizes  map[uint64]int
	bytes  atomic.Int64 // changed under mu
	closed bool
}

// Add takes over the release of a value that is about to be sent. It does nothing
// unless that is a reference.
func (l *Loans) Add(value []byte) {
	if !IsReference(value) {
		return
	}
	ref, _ := parse(value)
	id, size := ref.GetId(), Size(value)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		retained.remove(id)
		return
	}
	if l.sizes == nil {
		l.sizes = map[uint64]int{}
	}
	l.bytes.Add(int64(size - l.sizes[id]))
	l.sizes[id] = size
}

// Settle releases the references that the receiver has retained.
func (l *Loans) Settle(ids []uint64) {
	if len(ids) == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, id := range ids {
		if size, lent := l.sizes[id]; lent {
			delete(l.sizes, id)
			l.bytes.Add(-int64(size))
			retained.remove(id)
		}
	}
}

// Bytes returns how much memory the loans stand for.
func (l *Loans) Bytes() int { return int(l.bytes.Load()) }

// Close releases all loans, and any later ones, because the stream has ended.
func (l *Loans) Close() {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for id := range l.sizes {
		retained.remove(id)
	}
	l.sizes, l.closed = nil, true
	l.bytes.Store(0)
}
