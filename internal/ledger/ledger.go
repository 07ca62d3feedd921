// Package ledger is the small region of memory that the boss shares with each
// worker. Jobs and results travel over gRPC; the ledger holds what the boss
// must know when the worker can no longer speak: which jobs it has started, and
// the results that it has not yet sent.
package ledger

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// OutboxSize is how many bytes of records can wait for the boss.
	OutboxSize = 512 << 10

	headerSize = 4 << 10

	// The counter is stored with this added, so that memory which a wild
	// handler has cleared does not read as a plausible job number.
	salt = 0x5bd1e995_00000000
)

// ErrCorrupt means that something other than the worker's runner has written to
// the ledger.
var ErrCorrupt = errors.New("the worker overwrote its ledger")

type header struct {
	next      atomic.Uint64 // the number of the next job to claim, plus salt
	started   atomic.Int64  // when the worker last set out to claim one
	head      atomic.Uint64 // bytes ever written to the outbox
	_         [104]byte     // keeps the boss's word off the worker's cache line
	tail      atomic.Uint64 // bytes of them that the boss has accepted
	suspended atomic.Int64  // when the boss last suspended the worker
}

// A Ledger is one process's mapping of the region.
type Ledger struct {
	*header
	outbox []byte // a ring
	region []byte
}

// Create makes a ledger, and returns with it the file for the worker to Open.
func Create() (*Ledger, *os.File, error) {
	file, err := anonymousFile()
	if err != nil {
		return nil, nil, fmt.Errorf("making a ledger: %w", err)
	}
	l, err := Init(file)
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return l, file, nil
}

// Init makes a ledger of an empty file.
func Init(file *os.File) (*Ledger, error) {
	if err := file.Truncate(headerSize + OutboxSize); err != nil {
		return nil, fmt.Errorf("making a ledger: %w", err)
	}
	l, err := Open(file)
	if err == nil {
		l.next.Store(salt)
	}
	return l, err
}

// Open maps a ledger. The mapping outlives the file.
func Open(file *os.File) (*Ledger, error) {
	region, err := unix.Mmap(int(file.Fd()), 0, headerSize+OutboxSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("mapping the ledger: %w", err)
	}
	return &Ledger{(*header)(unsafe.Pointer(&region[0])), region[headerSize:], region}, nil
}

// Close unmaps the ledger, which must not be used again.
func (l *Ledger) Close() error { return unix.Munmap(l.region) }

// Claim starts the job with the given number, unless the boss has taken it back.
func (l *Ledger) Claim(number uint64, now time.Duration) bool {
	l.started.Store(int64(now))
	return l.next.CompareAndSwap(number+salt, number+1+salt)
}

// RefuseClaims makes every later claim fail. It is for a worker whose boss has gone.
func (l *Ledger) RefuseClaims() { l.next.Store(salt - 1) }

// NoteSuspension records that the boss is suspending the worker.
func (l *Ledger) NoteSuspension(now time.Duration) { l.suspended.Store(int64(now)) }

// SuspendedSince reports whether the worker has been suspended since a time.
func (l *Ledger) SuspendedSince(start time.Duration) bool { return l.suspended.Load() >= int64(start) }

// SetStarted moves the start of the running job, so that its timeout counts from then.
func (l *Ledger) SetStarted(t time.Duration) { l.started.Store(int64(t)) }

// Progress returns the number of the first job not claimed, and the time of the
// latest claim. Read the outbox afterwards: if the last job claimed has no
// result there, the time is that job's.
func (l *Ledger) Progress() (next uint64, started time.Duration) {
	next = l.next.Load() - salt
	return next, time.Duration(l.started.Load())
}

// TakeBack is Progress, and also makes every later claim below sent fail. It
// works on a worker that is frozen, and on jobs still on their way to it.
func (l *Ledger) TakeBack(sent uint64) (next uint64, started time.Duration) {
	next = l.next.Swap(sent+salt) - salt
	return next, time.Duration(l.started.Load())
}

// copyOut returns the outbox's bytes between two positions.
func (l *Ledger) copyOut(from, to uint64) []byte {
	out := make([]byte, to-from)
	n := copy(out, l.outbox[from%OutboxSize:])
	copy(out[n:], l.outbox)
	return out
}
