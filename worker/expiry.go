package worker

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/bossworker/bossworker/internal/clock"
)

// never is the start of a job whose timeout is not running. A timeout can be added to it.
const never = time.Duration(math.MaxInt64 / 4)

// An expiry is a context whose deadline can be moved. It has one child, which package
// context attaches through AfterFunc, and so ends with DeadlineExceeded like any other.
type expiry struct {
	limit func() time.Duration // the deadline on the monotonic clock; 0 for none
	done  chan struct{}

	mu       sync.Mutex
	deadline time.Time   // zero for none
	timer    *time.Timer // nil once the child has ended
}

func newExpiry(limit func() time.Duration) *expiry {
	e := &expiry{limit: limit, done: make(chan struct{})}
	if e.update() {
		close(e.done)
	}
	return e
}

// update reads the limit again. It reports whether that has passed, and if not, sets
// the timer for it.
func (e *expiry) update() (passed bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	left := never
	e.deadline = time.Time{}
	if limit := e.limit(); limit != 0 {
		left = limit - clock.Now()
		e.deadline = time.Now().Add(left)
	}
	if e.timer != nil && left > 0 {
		e.timer.Reset(left)
	}
	return left <= 0
}

func (e *expiry) AfterFunc(endChild func()) (stop func() bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	left := never
	if !e.deadline.IsZero() {
		left = time.Until(e.deadline)
	}
	e.timer = time.AfterFunc(left, func() {
		// The limit moves without notice when the boss suspends the worker.
		if e.update() && e.stopTimer() {
			close(e.done)
			endChild()
		}
	})
	return e.stopTimer
}

// stopTimer reports whether this was its first call.
func (e *expiry) stopTimer() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.timer == nil {
		return false
	}
	e.timer.Stop()
	e.timer = nil
	return true
}

func (e *expiry) Deadline() (time.Time, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.deadline, !e.deadline.IsZero()
}

func (e *expiry) Done() <-chan struct{} { return e.done }

func (e *expiry) Err() error {
	select {
	case <-e.done:
		return context.DeadlineExceeded
	default:
		return nil
	}
}

func (*expiry) Value(any) any { return nil }

// Untimed calls fn with the job's timeout stopped, and then starts it again from zero.
func Untimed(ctx context.Context, fn func(context.Context) error) error {
	// The ledger has room for one start, so jobs that share a worker cannot move theirs.
	if j, inJob := ctx.Value(jobKey{}).(*job); inJob && !j.assignment.Shared && j.started() != never {
		j.restartAt(never)
		defer func() { j.restartAt(clock.Now()) }()
	}
	return fn(ctx)
}

func (j *job) restartAt(start time.Duration) {
	s := j.state()
	// Once the job has ended, the ledger's start is that of the next.
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.commands.ended() || j.pastLimit() {
		return
	}
	s.restart.Store(int64(start))
	j.worker.ledger.SetStarted(start)
	if s.expiry != nil {
		s.expiry.update()
	}
}
