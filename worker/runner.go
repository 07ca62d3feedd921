package worker

import (
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/internal/clock"
	"github.com/bossworker/bossworker/internal/ledger"
	"github.com/bossworker/bossworker/internal/process"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// While more jobs are queued, results are held to be sent together: for longestHold
// at most, or for shortestHold once half the queue is done, so that the boss can
// refill it in time. If the next job is slow, the boss finds them in the ledger.
const (
	shortestHold = 250 * time.Microsecond
	longestHold  = 16 * time.Millisecond
)

type assignment struct {
	*pb.Assignment
	inputs wire.Batch // those not yet run
}

// A runner runs jobs one at a time, in the order of their numbers.
type runner struct {
	*worker
	current atomic.Pointer[job]

	mu      sync.Mutex
	arrived sync.Cond
	queue   []*assignment
	queued  atomic.Int64 // jobs in it

	// The rest belongs to the goroutine in loop.
	active          *assignment
	handlers        map[string]Handler
	spare           []job // allocated together, since a handler may keep its context
	output          []byte
	meter           meter
	unsent          int64
	sentAt          time.Duration
	memoryCheckedAt time.Duration // when memory was last checked
}

func newRunner(w *worker) *runner {
	r := &runner{worker: w, handlers: map[string]Handler{}}
	r.arrived.L = &r.mu
	go r.loop()
	return r
}

func (r *runner) add(assignments []*assignment) {
	if len(assignments) == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, a := range assignments {
		r.queued.Add(int64(a.inputs.Len()))
	}
	r.queue = append(r.queue, assignments...)
	r.arrived.Signal()
}

func (r *runner) next() *assignment {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.queue) == 0 {
		r.arrived.Wait()
	}
	a := r.queue[0]
	r.queue[0], r.queue = nil, r.queue[1:]
	r.queued.Add(-int64(a.inputs.Len()))
	return a
}

func (r *runner) loop() {
	// The loop ends only if a handler calls runtime.Goexit.
	defer func() {
		r.done(r.current.Load(), nil, goexit)
		go r.loop()
	}()
	for {
		if r.active != nil {
			r.run(r.active)
			r.active = nil
		}
		if r.unsent > 0 && r.queued.Load() == 0 {
			r.flush()
		}
		r.active = r.next()
	}
}

func (r *runner) run(a *assignment) {
	handler := r.handlers[a.Task]
	if handler == nil {
		handler = r.handler(a.Task)
		r.handlers[a.Task] = handler
	}
	for now := clock.Now(); a.inputs.Len() > 0; {
		if len(r.spare) == 0 {
			r.spare = make([]job, 64)
		}
		j := &r.spare[0]
		r.spare = r.spare[1:]
		j.worker, j.assignment, j.start = r.worker, a.Assignment, now
		j.number = a.Number + uint64(len(a.Sizes)-a.inputs.Len())
		// The job must be findable before the boss can see that it has started.
		r.current.Store(j)
		if !r.ledger.Claim(j.number, now) {
			return // the boss takes back all or nothing
		}
		output, failure := r.call(j, handler, a.inputs.Pop(), r.output[:0])
		now = r.done(j, output, failure)
	}
}

// done reports a job, and returns the time.
func (r *runner) done(j *job, output []byte, failure *pb.Failure) time.Duration {
	now := clock.Now()
	if r.maxMemory > 0 && now-r.memoryCheckedAt >= process.ResidentInterval {
		r.checkMemory(now)
	}
	waited, backlog := r.finish(j, now, output, failure)
	if cap(output) > cap(r.output) && cap(output) <= 2<<20 {
		r.output = output
	}
	r.unsent++
	held := now - r.sentAt
	if held >= longestHold || backlog >= ledger.OutboxSize/4 ||
		(held >= shortestHold && r.unsent >= r.queued.Load()+int64(r.active.inputs.Len())) {
		return r.flush()
	}
	if waited {
		return clock.Now()
	}
	return now
}

func (r *runner) flush() time.Duration {
	r.reporter.flush()
	r.unsent, r.sentAt = 0, clock.Now()
	return r.sentAt
}

// checkMemory catches a job that passes the memory limit between two of the boss's
// checks, for which the next job would otherwise be blamed.
func (r *runner) checkMemory(now time.Duration) {
	r.memoryCheckedAt = now
	if size := process.Resident(os.Getpid()); size > r.maxMemory {
		r.reporter.send(&pb.WorkResponse{OverMemory: size})
		select {} // until the boss kills us
	}
}
