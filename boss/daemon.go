package boss

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/process"
	"github.com/bossworker/bossworker/internal/span"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	// The ids of jobs that are not in the queue begin here, above all that are.
	firstAttachedID = 1 << 52
	// How long clients have to read their last results when the daemon stops.
	farewell = 200 * time.Millisecond
	// How long a connection may stay silent at first. It delays a stop for as long.
	greetingTime = 10 * time.Second
	// A status names this many of the jobs in hand.
	heldShown = 100
)

// A daemon is the part of a boss that has a queue, and a socket for guests.
type daemon struct {
	boss     *boss
	config   *pb.Daemon
	queue    queue.Queue
	feed     *feed
	listener net.Listener
	server   *grpc.Server
	health   *health.Server
	started  time.Time
	over     chan struct{} // the scheduler has stopped

	// The rest belongs to the scheduler's goroutine.
	guests      map[*session]struct{}
	ended       [pb.Status_STATUS_SKIPPED + 1]uint64
	busy        time.Duration
	workersLost uint64
}

// openDaemon opens the queue first, since its lock is what keeps a second daemon out.
func openDaemon(b *boss) (d *daemon, err error) {
	d = &daemon{boss: b, config: b.config.Daemon, started: time.Now(), over: make(chan struct{}), guests: map[*session]struct{}{}}
	d.feed = newFeed(d)
	if d.queue, err = queue.Open(d.config.Queue, d.config.Settings, d.feed); err != nil {
		return nil, err
	}
	if shared, ok := d.queue.(queue.SharedQueue); ok {
		err = shared.Join(int(b.config.Workers), time.Duration(b.config.GraceNs))
	}
	if err == nil {
		d.listener, err = process.Listen(string(d.config.Socket))
	}
	if err != nil {
		return nil, errors.Join(err, d.queue.Close())
	}
	go d.feed.recorder.run(d)
	b.nextJob = firstAttachedID
	d.server, d.health = grpc.NewServer(append(wire.ServerOptions(), grpc.ConnectionTimeout(greetingTime))...), health.NewServer()
	pb.RegisterBossServiceServer(d.server, door{daemon: d})
	pb.RegisterQueueServiceServer(d.server, desk{daemon: d})
	grpc_health_v1.RegisterHealthServer(d.server, d.health)
	reflection.Register(d.server)
	return d, nil
}

// admit begins to answer clients, once the workers have said what they can do.
func (d *daemon) admit() {
	go func() { _ = d.server.Serve(d.listener) }() // it ends when close stops it
}

var errStopped = status.Error(codes.Unavailable, "the daemon has stopped")

// call runs fn on the scheduler's goroutine, and waits for it.
func (d *daemon) call(ctx context.Context, fn func()) error {
	done := make(chan struct{})
	select {
	case d.boss.events <- func() { fn(); close(done) }:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case <-done:
		return nil
	case <-d.over:
		return errStopped
	}
}

// count adds results to the daemon's totals.
func (d *daemon) count(r *pb.Results) {
	d.ended[r.Failure.GetStatus()] += uint64(r.Count)
	for _, duration := range r.DurationsNs {
		d.busy += time.Duration(duration)
	}
}

func (d *daemon) describe(response *pb.StatusResponse) {
	response.Pool = d.boss.sched.Stats()
	response.Pool.Queued = uint64(d.boss.owner.unfinished)
	for s := range d.guests {
		response.Pool.Queued += uint64(s.unfinished)
	}
	var held span.Set
	for _, h := range d.feed.holdings {
		for _, s := range h.left {
			held.Add(s)
		}
	}
	for _, s := range held {
		for id := s.From; id < s.To && len(response.Held) < heldShown; id++ {
			response.Held = append(response.Held, id)
		}
	}
	if tasks := d.boss.tasks.Load(); tasks != nil {
		response.Tasks = *tasks
	}
	response.Clients, response.Pid, response.StartedNs = uint32(len(d.guests)), int32(os.Getpid()), d.started.UnixNano()
	response.Ended, response.BusySeconds, response.WorkersLost = append([]uint64(nil), d.ended[:]...), d.busy.Seconds(), d.workersLost
}

// lastRound ends what is left once the workers are dead. It is the last thing
// that the scheduler's goroutine does.
func (d *daemon) lastRound() {
	d.boss.sched.Abort()
	for s := range d.guests {
		d.dismiss(s)
	}
	close(d.over)
}

// close records what is still to be recorded, and lets go of the socket and then
// of the queue, for which the next daemon may be waiting.
func (d *daemon) close() error {
	err := d.feed.recorder.close()
	_ = d.listener.Close() // the server may never have had it
	limit := time.AfterFunc(farewell, d.server.Stop)
	d.server.GracefulStop()
	limit.Stop()
	return errors.Join(err, d.queue.Close())
}
