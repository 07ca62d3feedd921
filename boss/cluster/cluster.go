// Package cluster is a queue that several bosses share, on NATS JetStream.
//
// One stream holds everything, so that one atomic batch can change it (commit.go).
// Each job without a result is in exactly one part, a record that is only ever
// replaced on the condition that nobody else has replaced it. That condition is
// what keeps a job from starting or ending twice, whatever JetStream delivers.
//
// Each part has a ticket in a work queue, or is about to get one (loose.go). A boss
// that draws a ticket keeps as many of the part's jobs as it can start, and puts the
// rest back as a new part (take.go). It writes marks into its part, and moves jobs
// from there into results (record.go). If it falls silent, JetStream hands the
// ticket to another (lease.go).
package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	durable "github.com/bossworker/bossworker/boss/internal/queue"
	pb "github.com/bossworker/bossworker/proto"
)

const kind = "nats"

var _ durable.SharedQueue = (*queue)(nil)

func init() { durable.Register(kind, open) }

// A queue is one boss's end of the shared queue.
type queue struct {
	Options
	names
	id      uint64 // of this boss, from now until it stops
	member  *pb.Member
	workers atomic.Uint32
	holder  durable.Holder

	conn            *nats.Conn
	js              jetstream.JetStream
	stream, counter jetstream.Stream
	objects         objects
	fullness        fullness

	ctx     context.Context // ends when the queue is closed
	stop    context.CancelFunc
	running sync.WaitGroup

	writer    *writer
	demand    demand
	held      held
	notices   notices
	followers followers
	chunks    chunkCache
	rush      rush
	loose     pile       // parts to admit
	leftovers pile       // of submissions that may have ended, and have a key or objects
	recording *recording // belongs to the caller of Record
}

func open(settings []byte, holder durable.Holder) (durable.Queue, error) {
	q := &queue{holder: holder, id: rand.Uint64() | 1}
	if err := json.Unmarshal(settings, &q.Options); err != nil {
		return nil, err
	}
	q.Options = q.withDefaults()
	q.names = namesFor(q.Name)
	host, _ := os.Hostname() // it is only shown
	q.member = &pb.Member{Host: []byte(host), Pid: int32(os.Getpid()), StartedNs: time.Now().UnixNano()}
	q.held.length, q.demand.changed.L, q.fullness.stale = q.Lease, &q.demand.mu, make(chan struct{}, 1)
	q.loose = pile{q: q, gathering: admittingDelay, deal: q.admitOwn}
	q.leftovers = pile{q: q, gathering: tidyingDelay, deal: q.tidy}
	q.ctx, q.stop = context.WithCancel(context.Background())
	if err := q.setUp(); err != nil {
		q.disconnect()
		return nil, err
	}
	q.running.Go(q.watchLease)
	q.running.Go(q.patrol)
	q.running.Go(q.watchStream)
	q.running.Go(q.sweep)
	return q, nil
}

func (q *queue) setUp() (err error) {
	ctx, cancel := context.WithTimeout(q.ctx, joiningTime)
	defer cancel()
	q.conn, err = q.connect(ctx,
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil {
				q.holder.Log(slog.LevelWarn, "lost the connection to NATS", err.Error())
			}
		}),
		nats.ReconnectHandler(func(conn *nats.Conn) {
			q.holder.Log(slog.LevelInfo, "connected to NATS", conn.ConnectedUrlRedacted())
			q.followers.rouse()
		}),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			q.holder.Log(slog.LevelWarn, "NATS reports an error", err.Error())
		}),
	)
	if err != nil {
		return err
	}
	if q.js, err = jetstream.New(q.conn); err != nil {
		return err
	}
	if err := q.provide(ctx); err != nil {
		return fmt.Errorf("cannot set up the queue %q in NATS: %w", q.Name, err)
	}
	q.writer = newWriter(q)
	q.running.Go(q.writer.run)
	for subject, handler := range map[string]nats.MsgHandler{
		q.news + ticketKind + ".>": q.heardOfTicket,
		q.news + endingKind + ".>": q.heardOfJobs,
		q.news + outputKind + ".>": q.heardOfJobs,
		q.stopNotices:              q.heardOfStop,
	} {
		if _, err := q.conn.Subscribe(subject, handler); err != nil {
			return err
		}
	}
	return q.lookAtStream(ctx)
}

// Join takes note of the boss's size, and tells the others.
func (q *queue) Join(workers int, grace time.Duration) error {
	if workers > 0 && grace > q.Lease/4 {
		return fmt.Errorf("a cut-off boss must kill its jobs before its lease ends, so a grace of %v needs a lease of %v or more", grace, 4*grace)
	}
	q.workers.Store(uint32(workers))
	ctx, cancel := context.WithTimeout(q.ctx, joiningTime)
	defer cancel()
	if err := q.beat(ctx); err != nil {
		return fmt.Errorf("cannot write to the queue %q in NATS: %w", q.Name, err)
	}
	q.running.Go(q.renewLease)
	q.running.Go(q.watchLoose)
	return nil
}

// Close gives up the lease, so that nobody has to wait for its end.
func (q *queue) Close() error {
	q.Want(durable.Demand{})
	ctx, cancel := context.WithTimeout(q.ctx, q.requestTime())
	q.loose.flush(ctx)
	q.leftovers.flush(ctx)
	cancel()
	ctx, cancel = context.WithTimeout(q.ctx, q.requestTime())
	defer cancel()
	left := q.held.leave()
	if err := q.beat(ctx); err != nil {
		q.holder.Log(slog.LevelWarn, "cannot sign off, so the other bosses will wait for the lease to end", err.Error())
	}
	giveBack(left...)
	q.disconnect()
	return nil
}

func (q *queue) disconnect() {
	q.stop()
	q.demand.change(func() { q.demand.closed = true })
	q.running.Wait()
	q.conn.Close()
}

// later runs fn on a goroutine that Close waits for, unless the queue is closed.
func (q *queue) later(fn func()) {
	q.demand.mu.Lock()
	defer q.demand.mu.Unlock()
	if !q.demand.closed {
		q.running.Go(fn)
	}
}

// every calls fn at once, and then after each pause until the queue is closed.
func (q *queue) every(pause time.Duration, fn func()) {
	for fn(); sleep(q.ctx, pause) == nil; {
		fn()
	}
}

// bound returns a context that also ends when the queue is closed or a limit passes.
func (q *queue) bound(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	unhook := context.AfterFunc(q.ctx, cancel)
	return ctx, func() { unhook(); cancel() }
}

func sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(pause):
		return nil
	}
}
