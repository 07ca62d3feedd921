package worker

import (
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/bossworker/bossworker/internal/clock"
	"github.com/bossworker/bossworker/internal/process"
	pb "github.com/bossworker/bossworker/proto"
)

// A recycler asks the boss to replace this worker, and warns it early enough for the
// replacement to be ready.
type recycler struct {
	// These are set before the first job.
	limit     int64         // of memory; 0 for none
	startTime time.Duration // that the start hooks took, and so will the replacement's
	base      int64         // the memory held after them

	mu       sync.Mutex
	firstEnd time.Duration // of a job
	measured time.Duration
	warned   bool
	retired  bool
}

func (r *recycler) begin(limit int64, startTime time.Duration) error {
	if limit == 0 {
		return nil
	}
	r.limit, r.startTime, r.base = limit, startTime, process.Resident(os.Getpid())
	if r.base >= limit {
		return fmt.Errorf("it holds %d MiB before its first job, so it would be replaced after each; raise RecycleAbove, which is %d MiB", r.base>>20, limit>>20)
	}
	return nil
}

// jobEnded is called before a job's result is recorded.
func (r *recycler) jobEnded(w *worker) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := clock.Now()
	if r.retired || now-r.measured < process.ResidentInterval {
		return
	}
	if r.measured == 0 {
		r.firstEnd = now
	}
	r.measured = now
	switch size := process.Resident(os.Getpid()); {
	case size > r.limit:
		r.retireLocked(w)
	case !r.warned && r.nearLimit(size, now-r.firstEnd):
		r.warned = true
		w.reporter.send(&pb.WorkResponse{RetireSoon: true})
	}
}

// nearLimit reports whether a replacement should be started now, given how far memory
// has grown in the time that the worker has been at work.
func (r *recycler) nearLimit(size int64, working time.Duration) bool {
	used := float64(size-r.base) / float64(r.limit-r.base)
	if used < 0.25 {
		return false // any heap grows at first
	}
	timeLeft := time.Duration(float64(working) * (1 - used) / used)
	return used > 0.9 || timeLeft < 2*r.startTime+100*time.Millisecond
}

func (r *recycler) retire(w *worker) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.retireLocked(w)
}

// retireLocked returns once the boss has taken back the jobs that have not started.
func (r *recycler) retireLocked(w *worker) {
	if !r.retired {
		r.retired = true
		w.reporter.send(&pb.WorkResponse{Retire: true, Confirm: true})
	}
}
