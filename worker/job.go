package worker

import (
	"context"
	"io"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/internal/clock"
	"github.com/bossworker/bossworker/internal/ledger"
	pb "github.com/bossworker/bossworker/proto"
)

// A job is its handler's context. Most handlers never look at it, so all that
// costs anything is made on first use.
type job struct {
	worker     *worker
	assignment *pb.Assignment
	number     uint64
	start      time.Duration
	live       atomic.Pointer[state]
}

type state struct {
	ctx    context.Context
	cancel context.CancelFunc

	// Held while writing, so that no output can follow the job's result.
	writing sync.Mutex
	written int  // since the job last asked for credit
	owed    bool // a credit is on its way
	credit  chan struct{}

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

func (j *job) left() time.Duration { return j.start + j.timeout() - clock.Now() }

func (j *job) state() *state {
	if s := j.live.Load(); s != nil {
		return s
	}
	s := &state{credit: make(chan struct{}, 1)}
	if j.timeout() > 0 {
		s.ctx, s.cancel = context.WithTimeout(context.Background(), j.left())
	} else {
		s.ctx, s.cancel = context.WithCancel(context.Background())
	}
	if !j.live.CompareAndSwap(nil, s) {
		s.cancel()
	}
	return j.live.Load()
}

type jobKey struct{}

func (j *job) Deadline() (time.Time, bool) { return j.state().ctx.Deadline() }
func (j *job) Done() <-chan struct{}       { return j.state().ctx.Done() }
func (j *job) Err() error                  { return j.state().ctx.Err() }

func (j *job) Value(key any) any {
	if key == (jobKey{}) {
		return j
	}
	return j.state().ctx.Value(key)
}

// interrupt ends the context. Past the deadline that happens by itself, and with
// the right error.
func (j *job) interrupt() {
	if s := j.state(); j.timeout() == 0 || j.left() > 0 {
		s.cancel()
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

// Info is what a handler can know about its job.
type Info struct {
	ID             uint64
	Attempt, Slot  int
	Stdout, Stderr io.Writer
}

// JobInfo describes the job that ctx belongs to, or else a job run directly.
func JobInfo(ctx context.Context) Info {
	j, ok := ctx.Value(jobKey{}).(*job)
	if !ok {
		return Info{Attempt: 1, Slot: 1, Stdout: os.Stdout, Stderr: os.Stderr}
	}
	a := j.assignment
	return Info{a.Id + j.number - a.Number, int(a.Attempt), int(a.Slot), output{j, ledger.Stdout}, output{j, ledger.Stderr}}
}
