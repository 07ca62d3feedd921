package main

import (
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/bossworker/bossworker/internal/clock"
)

// recordVariable names the record's file in the environment of every job.
const recordVariable = "SOAK_RECORD"

// A record is what jobs say of themselves, through a file that every process maps
// and that the product knows nothing of. A job's id is its place here.
type record []entry

// An entry is one job's part of the record.
type entry struct {
	starts [2]atomic.Uint32 // of each step

	// These describe the latest start.
	process      atomic.Uint64 // its identity
	worker       atomic.Int32  // the same process, unless the job is a command
	descendant   atomic.Uint64 // its identity
	began, ended atomic.Uint32 // moments; ended is 0 until the job has returned
	free         atomic.Uint32 // the moment when its worker's previous job returned

	overlapped atomic.Bool // it started while an earlier attempt was alive
	crowded    atomic.Bool // another job had its key or its GPU, or it had the wrong number of GPUs
	released   atomic.Bool // a job that waits may return

	holder atomic.Uint64 // the identity of the process whose job has the key or the GPU with this id, or 0

	// These are the checker's.
	allowed [2]uint8 // starts of each step
	owed    int8     // results
}

// A moment is a reading of the machine's monotonic clock in milliseconds. It wraps,
// so moments are compared by their difference.
type moment uint32

func now() moment { return moment(clock.Now().Milliseconds()) }

func (m moment) since(earlier moment) time.Duration {
	return time.Duration(int32(m-earlier)) * time.Millisecond
}

// createRecord makes a sparse file with room for so many jobs.
func createRecord(path string, jobs int) (record, error) {
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return nil, err
	}
	if err := os.Truncate(path, int64(jobs)*int64(unsafe.Sizeof(entry{}))); err != nil {
		return nil, err
	}
	return openRecord(path)
}

func openRecord(path string) (record, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	region, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	_ = unix.Madvise(region, unix.MADV_RANDOM) // reading ahead would slow each worker's first job
	return unsafe.Slice((*entry)(unsafe.Pointer(&region[0])), uintptr(len(region))/unsafe.Sizeof(entry{})), nil
}

// start notes that a step has begun in this process, and returns how often it has.
func (e *entry) start(step int, process identity, worker int, free moment) int {
	if e.ended.Load() == 0 && identity(e.process.Load()).alive() {
		e.overlapped.Store(true)
	}
	e.ended.Store(0)
	e.process.Store(uint64(process))
	e.worker.Store(int32(worker))
	e.free.Store(uint32(free))
	e.began.Store(uint32(now()))
	return int(e.starts[step].Add(1))
}

// occupy notes that the job of e holds some keys or GPUs, until leave is called.
func (r record) occupy(e *entry, places []int) (leave func()) {
	for _, place := range places {
		earlier := identity(r[place].holder.Swap(uint64(ownIdentity())))
		if earlier.alive() {
			e.crowded.Store(true)
		}
	}
	return func() {
		for _, place := range places {
			r[place].holder.CompareAndSwap(uint64(ownIdentity()), 0)
		}
	}
}

// countEnded returns how many of the jobs have returned from their latest start.
func (r record) countEnded(jobs []Job) (n int) {
	for i := range jobs {
		if r[jobs[i].ID].ended.Load() != 0 {
			n++
		}
	}
	return n
}

func (e *entry) end() moment {
	at := now()
	e.ended.Store(max(uint32(at), 1))
	return at
}
