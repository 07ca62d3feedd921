package process

import (
	"hash/fnv"
	"sync"
)

// A tag is the hashes of a process's marks, kept where the process will not
// overwrite them. A daemon that sets its title, or clears its environment, loses
// its mark; and once it has left its session and its parent has exited, nothing else
// says which job it came from. Linux has two resource limits that it no longer
// enforces, and that every descendant inherits. The tag is their values.
type tag struct {
	worker uint64 // tagged, then 31 bits for the pool's mark and 31 for the worker's
	job    uint64 // tagged, then 62 bits for the job's
}

const (
	// With this bit set, a program that reads the limits finds them beyond reach.
	tagged    = 1 << 62
	shortBits = 31
	shortMask = 1<<shortBits - 1
)

func (m Mark) hash() uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(m))
	return h.Sum64() % tagged
}

func workerTag(pool, worker Mark) uint64 {
	return tagged | (pool.hash()&shortMask)<<shortBits | worker.hash()&shortMask
}

// names reports whether m is the mark of the tag's pool, worker or job.
func (t tag) names(m Mark) bool {
	if t.worker/tagged != 1 && t.job/tagged != 1 {
		return false
	}
	hash := m.hash()
	return t.job == tagged|hash || t.worker&shortMask == hash&shortMask || t.worker>>shortBits&shortMask == hash&shortMask
}

// tagging lets the forks of one job at a time proceed, since the limits that a
// child inherits belong to the whole process.
var tagging struct {
	mu      sync.Mutex
	free    sync.Cond
	mark    Mark
	forks   int
	restore func()
}

// TagForks gives the processes that start from now on the tag of a job's mark, until
// done is called. Calls for other marks wait meanwhile. done may be called again.
func TagForks(job Mark) (done func()) {
	if role != Worker {
		return func() {} // the application's limits are its own
	}
	tagging.mu.Lock()
	defer tagging.mu.Unlock()
	if tagging.free.L == nil {
		tagging.free.L = &tagging.mu
	}
	for tagging.forks > 0 && tagging.mark != job {
		tagging.free.Wait()
	}
	if tagging.forks == 0 {
		tagging.mark, tagging.restore = job, setJobTag(job)
	}
	tagging.forks++
	return sync.OnceFunc(func() {
		tagging.mu.Lock()
		defer tagging.mu.Unlock()
		tagging.forks--
		if tagging.forks == 0 {
			tagging.restore()
			tagging.free.Broadcast()
		}
	})
}
