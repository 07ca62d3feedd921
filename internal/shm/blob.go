package shm

import (
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A Blob is a handle on bytes that processes map instead of copying. Copies of a
// Blob are the same handle. The zero Blob is closed. It is safe for concurrent use.
type Blob struct{ handle *handle }

// A handle is what the garbage collector watches. Its state outlives it.
type handle struct {
	state  *handleState
	serial Serial
}

type handleState struct {
	content atomic.Pointer[content] // nil once closed
	// exposed says that the user has had the bytes. The collector does not see who
	// still has such a slice, so it may not close the handle.
	exposed atomic.Bool
}

// content is the bytes of a blob, which its clones share.
type content struct {
	bytes   []byte
	hold    hold // zero if the bytes are ordinary memory
	mapping mapping
	handles atomic.Int64
	seal    func() error // makes them read-only, once
}

func (c *content) shared() bool { return c.hold.arena != nil }

// ErrBlobClosed is the error of sending a blob that has been closed. It matches fs.ErrClosed.
var ErrBlobClosed = fmt.Errorf("the Blob has been closed, by Close or by the end of the job that had it; keep a Clone: %w", fs.ErrClosed)

// A Serial orders blobs by when their handles were made.
type Serial uint64

var lastSerial atomic.Uint64

// LastSerial returns a serial that only the handles made from now on exceed.
func LastSerial() Serial { return Serial(lastSerial.Load()) }

// open returns a new handle on the content, which must have counted it already.
func (c *content) open() Blob {
	h := &handle{state: new(handleState), serial: Serial(lastSerial.Add(1))}
	h.state.content.Store(c)
	if c.shared() {
		runtime.AddCleanup(h, func(s *handleState) {
			if !s.exposed.Load() {
				s.close()
			}
		}, h.state)
	}
	return Blob{h}
}

// BlobOf returns a blob that is the given ordinary memory.
func BlobOf(bytes []byte) Blob {
	c := &content{bytes: bytes, seal: func() error { return nil }}
	c.handles.Store(1)
	return c.open()
}

// NewBlob returns a writable blob of zeros. It is ordinary memory if the system
// has no shared memory to offer.
func NewBlob(size int64) (Blob, error) {
	if size < 0 || size > systemMemory() {
		return Blob{}, fmt.Errorf("a blob cannot have %d bytes on a machine with %d", size, systemMemory())
	}
	a, _ := forBlobs() // without an arena the blob works too, by being copied
	defer a.Close()
	if a == nil || size == 0 {
		return BlobOf(make([]byte, size)), nil
	}
	h, reused, err := a.allocate(size)
	if err != nil {
		return Blob{}, err
	}
	flags := 0
	if reused {
		flags = mapExistingPages
	}
	c, err := h.content(unix.PROT_READ|unix.PROT_WRITE, flags)
	if err != nil {
		return Blob{}, err
	}
	if reused {
		zero(c.bytes)
	}
	c.seal = sync.OnceValue(func() error { return unix.Mprotect(c.mapping.pages, unix.PROT_READ) })
	return c.open(), nil
}

// zero clears b in pieces, since the runtime cannot interrupt a goroutine within one.
func zero(b []byte) {
	for at := 0; at < len(b); at += 1 << 20 {
		clear(b[at:min(at+1<<20, len(b))])
	}
}

// content maps a slot, and takes over the hold.
func (h hold) content(protection, flags int) (*content, error) {
	m, err := h.mmap(protection, flags)
	if err != nil {
		h.release()
		return nil, fmt.Errorf("mapping a blob of %d bytes: %w", h.size, err)
	}
	c := &content{bytes: m.pages[:h.size:h.size], hold: h, mapping: m, seal: func() error { return nil }}
	c.handles.Store(1)
	return c, nil
}

func (b Blob) content() *content {
	if b.handle == nil {
		return nil
	}
	return b.handle.state.content.Load()
}

// Bytes returns the content, or nil if the blob is closed.
func (b Blob) Bytes() []byte {
	c := b.content()
	if c == nil {
		return nil
	}
	b.handle.state.exposed.Store(true)
	return c.bytes
}

// Seal makes the blob read-only, and returns its content. That is valid for as long
// as the caller keeps the blob open and reachable.
func (b Blob) Seal() ([]byte, error) {
	c := b.content()
	if c == nil {
		return nil, ErrBlobClosed
	}
	return c.bytes, c.seal()
}

// Clone returns another handle on the same bytes, to be closed by itself.
func (b Blob) Clone() (Blob, error) {
	defer runtime.KeepAlive(b.handle)
	for c := b.content(); c != nil; c = b.content() {
		// The count must not rise from 0, where a Close on another goroutine has unmapped the bytes.
		if n := c.handles.Load(); n > 0 && c.handles.CompareAndSwap(n, n+1) {
			return c.open(), nil
		}
	}
	return Blob{}, ErrBlobClosed
}

// MadeAfter reports whether the handle was made after LastSerial returned s.
func (b Blob) MadeAfter(s Serial) bool { return b.handle != nil && b.handle.serial > s }

// Close gives up the handle. It may be called again.
func (b Blob) Close() {
	if b.handle != nil {
		b.handle.state.close()
	}
}

func (s *handleState) close() {
	c := s.content.Swap(nil)
	if c != nil && c.handles.Add(-1) == 0 && c.shared() {
		c.mapping.unmap()
		c.hold.release()
	}
}

// holdIn returns a hold on the blob's bytes in an arena. They are copied if they are elsewhere.
func (b Blob) holdIn(a *Arena) (hold, error) {
	b, err := b.Clone()
	if err != nil {
		return hold{}, err
	}
	defer b.Close()
	bytes, err := b.Seal()
	if err != nil {
		return hold{}, errors.Join(errors.New("making a blob read-only"), err)
	}
	if c := b.content(); c.hold.arena == a {
		return a.hold(c.hold.segment())
	}
	return a.store(bytes)
}
