package client

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/internal/shm"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// How long Close lets the boss tidy up and say which jobs had started.
const closeWait = 500 * time.Millisecond

// A Pool is a boss and its workers. It is safe for concurrent use.
type Pool struct {
	config  Config
	program *program
	boss    bossHandle
	queue   *queueClient // nil unless the boss is a daemon
	out     *wire.Sender[pb.SessionRequest]
	ready   chan error
	spinner wire.SpinWaiter
	done    chan struct{}

	logger    atomic.Pointer[slog.Logger] // Config.Logger, which Reload may change
	reloading chan struct{}               // has a token while a Reload is under way
	reloaded  chan *pb.Reloaded

	// What went wrong as the workers and the boss stopped. Read it once done is closed.
	endErrors []error

	// These two are set before Start or Dial returns.
	inCluster bool
	arena     *shm.Arena // nil if large values travel in messages

	loans shm.Loans // inputs that the boss has not yet retained

	// closing ends, with the reason as its cause, when the pool takes no more jobs.
	closing context.Context
	refuse  context.CancelCauseFunc

	// mu guards the rest, and every group of the pool.
	mu         sync.Mutex
	workers    int
	groups     map[uint64]*group // open at the boss
	lastGroup  uint64
	empty      []*group // may have no jobs left, and so can be closed
	submitters map[submitterKey]*group
	unfinished int       // jobs
	calls      int       // of Map and Add under way, whose inputs all count as accepted
	finished   sync.Cond // unfinished has reached 0
	forced     bool
	ended      map[Status]int // jobs, by status
	stats      []chan *pb.Stats
	err        error
}

func newPool(config Config, b bossHandle) *Pool {
	p := &Pool{
		config: config, program: config.program(), boss: b, workers: config.Workers, out: wire.NewSender[pb.SessionRequest](),
		ready: make(chan error, 1), done: make(chan struct{}),
		reloading: make(chan struct{}, 1), reloaded: make(chan *pb.Reloaded, 1),
		ended: map[Status]int{}, groups: map[uint64]*group{}, submitters: map[submitterKey]*group{},
	}
	p.finished.L = &p.mu
	p.logger.Store(config.Logger)
	p.closing, p.refuse = context.WithCancelCause(context.Background())
	return p
}

// Shutdown refuses new jobs, finishes those already accepted, and ends the pool.
// Their results stay readable. The workers run their stop hooks and close their locals,
// and it returns any errors of those. If ctx ends first, it calls Close and returns the
// context's error. Daemons that successful jobs have started are spared.
func (p *Pool) Shutdown(ctx context.Context) error {
	p.mu.Lock()
	p.refuse(ErrClosed)
	p.endIfFinished()
	p.mu.Unlock()
	select {
	case <-p.done:
		return p.endError()
	case <-ctx.Done():
		return errors.Join(ctx.Err(), p.Close())
	}
}

func (p *Pool) callDone() {
	p.calls--
	p.endIfFinished()
}

// endIfFinished ends the stream of a pool that is shutting down, once it can.
func (p *Pool) endIfFinished() {
	if p.unfinished == 0 && p.calls == 0 && !p.forced && p.closing.Err() != nil {
		p.out.Close()
	}
}

// Close kills the workers now, with all that they started. When it returns they
// are dead, and every job has its result. It may be called again, and after
// Shutdown. It returns an error only if the boss had died, or something failed to stop
// cleanly. Jobs whose results are still behind a blocked [Task.OnOutput] half a second
// later end as cancelled.
//
// On a pool from [Dial] it cancels that pool's jobs, and touches nothing else.
func (p *Pool) Close() error {
	p.mu.Lock()
	p.refuse(ErrClosed)
	p.forced = true
	p.mu.Unlock()
	p.boss.release(p.out)
	limit := time.AfterFunc(closeWait, p.boss.cut)
	defer limit.Stop()
	<-p.done
	p.finishOutput()
	return p.endError()
}

// finishOutput waits a moment for results that are behind output, and then gives
// up on that output.
func (p *Pool) finishOutput() {
	giveUp := time.AfterFunc(closeWait, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, g := range p.groups {
			g.dropOutput()
		}
	})
	defer giveUp.Stop()
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.unfinished > 0 {
		p.finished.Wait()
	}
}

// Done is closed when the pool has ended: by Shutdown, by Close, or because its
// boss died.
func (p *Pool) Done() <-chan struct{} { return p.done }

// Err is nil until Done is closed. Then it matches [ErrClosed], and also
// [ErrCrashed] if the boss died.
func (p *Pool) Err() error {
	select {
	case <-p.done:
		return p.err
	default:
		return nil
	}
}

// endError returns what went wrong at the end of a pool that is done.
func (p *Pool) endError() error {
	if errors.Is(p.err, ErrCrashed) {
		return p.err
	}
	return errors.Join(p.endErrors...)
}

// Resize sets the number of workers, and returns without waiting. Workers that
// are no longer needed finish their running jobs first.
// On a pool from [Dial] it is [Pool.ResizeDaemon].
func (p *Pool) Resize(workers int) error {
	if p.dialed() {
		return p.ResizeDaemon(context.Background(), workers)
	}
	if err := checkSize(workers); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := context.Cause(p.closing); err != nil {
		return err
	}
	p.workers = workers
	p.out.Add(0, func(m *pb.SessionRequest) { m.Resize = uint32(workers) })
	return nil
}

// dialed reports whether the pool's workers are those of someone else's daemon.
func (p *Pool) dialed() bool {
	_, dialed := p.boss.(*dialedBoss)
	return dialed
}
