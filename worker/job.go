package worker

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/internal/clock"
	pb "github.com/bossworker/bossworker/proto"
)

// A job is its handler's context. Most handlers never look at it, so all that
// costs anything is made on first use.
type job struct {
	worker     *worker
	assignment *pb.Assignment
	number     uint64
	start      time.Duration
	returned   time.Duration // when its handler did, if a large output was then copied
	live       atomic.Pointer[state]
}

type state struct {
	ctx    context.Context
	cancel context.CancelFunc
	expiry *expiry // the parent of ctx; nil if the job has no time limit
	// restart replaces the job's start, once Untimed has been called.
	restart atomic.Int64

	// Held while writing, so that no output can follow the job's result.
	writing   sync.Mutex
	written   int  // since the job last asked for credit
	creditDue bool // a credit is on its way
	credit    chan struct{}
	heartbeat time.Duration // when the last was recorded

	commands commands
}

// ended is the state of every job that finished without needing one.
var ended = func() *state {
	s := new(state)
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.cancel()
	s.commands.over = true
	return s
}()

func (j *job) timeout() time.Duration {
	return min(time.Duration(j.assignment.TimeoutNs), math.MaxInt64/2)
}

// started returns the time from which the job's timeout counts.
func (j *job) started() time.Duration {
	if s := j.live.Load(); s != nil && s.restart.Load() != 0 {
		return time.Duration(s.restart.Load())
	}
	return j.start
}

// limit returns when the job's timeout or its submitter's deadline passes, whichever
// is first, or 0 if it has neither. Only the boss knows for how long a job has been
// suspended, so the timeout of such a job is left to it.
func (j *job) limit() time.Duration {
	deadline, start := time.Duration(j.assignment.DeadlineNs), j.started()
	switch {
	case j.timeout() == 0 || start == never || j.worker.ledger.SuspendedSince(j.start):
		return deadline
	case deadline == 0:
		return start + j.timeout()
	default:
		return min(deadline, start+j.timeout())
	}
}

func (j *job) state() *state {
	if s := j.live.Load(); s != nil {
		return s
	}
	s := &state{credit: make(chan struct{}, 1)}
	parent := context.Background()
	if j.limit() != 0 {
		s.expiry = newExpiry(j.limit)
		parent = s.expiry
	}
	s.ctx, s.cancel = context.WithCancel(parent)
	if !j.live.CompareAndSwap(nil, s) {
		s.cancel()
	}
	return j.live.Load()
}

type jobKey struct{}

func (j *job) Deadline() (time.Time, bool) { return j.state().ctx.Deadline() }
func (j *job) Done() <-chan struct{}       { return j.state().ctx.Done() }

// Err needs no state while the job is within its limit, since any other end makes one.
func (j *job) Err() error {
	if j.live.Load() == nil && !j.pastLimit() {
		return nil
	}
	return j.state().ctx.Err()
}

func (j *job) pastLimit() bool {
	limit := j.limit()
	return limit != 0 && clock.Now() >= limit
}

func (j *job) Value(key any) any {
	if key == (jobKey{}) {
		return j
	}
	return j.state().ctx.Value(key)
}

// interrupt ends the context. Past the deadline that happens by itself, and with
// the right error.
func (j *job) interrupt() {
	if !j.pastLimit() {
		j.state().cancel()
	}
}

// end stops whatever the job has left going. It reports whether there was a state.
func (j *job) end(ok bool) bool {
	if j.live.CompareAndSwap(nil, ended) {
		return false
	}
	s := j.state()
	s.commands.end(j, ok && s.ctx.Err() == nil)
	s.cancel()
	s.writing.Lock()
	defer s.writing.Unlock()
	return true
}
