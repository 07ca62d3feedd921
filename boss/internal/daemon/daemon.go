// Package daemon is the part of a boss that has a durable queue, and a socket for
// clients. It moves jobs between the queue, the clients and the scheduler, and
// decides nothing about them.
//
// The consumer leases durable jobs and gives them to the scheduler, and the committer
// stores what becomes of them. The queue server and the session server answer
// clients. In a cluster, the forwarder sends connected clients' jobs through the queue.
package daemon

import (
	"errors"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"github.com/bossworker/bossworker/boss/internal/loop"
	"github.com/bossworker/bossworker/boss/internal/monitor"
	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/boss/internal/session"
	"github.com/bossworker/bossworker/internal/process"
	"github.com/bossworker/bossworker/internal/span"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	// The ids of jobs that are not in the queue begin here, above all that are.
	firstSessionJobID = 1 << 52
	// How long clients have to read their last results when the daemon stops.
	shutdownGrace = 200 * time.Millisecond
	// How long a connection may stay silent at first. It delays a stop for as long.
	handshakeTimeout = 10 * time.Second
)

// A Boss is what a daemon needs of the process around it. Only Log may be called
// from outside the loop.
type Boss interface {
	// Drain lets the running jobs end, and then ends the boss.
	Drain()
	// Abort ends it at once.
	Abort()
	Log(*pb.Log)
}

// A Daemon serves a queue. Its fields are set by Open, except where they say otherwise.
type Daemon struct {
	loop      *loop.Loop
	boss      Boss
	owner     *session.Session
	config    *pb.Daemon
	backend   queue.Backend
	inCluster bool
	service   *queue.Service
	consumer  *consumer
	committer *committer
	listener  net.Listener
	server    *grpc.Server
	health    *health.Server
	started   time.Time
	worked    chan struct{}                // has a token after each round of the scheduler
	abilities atomic.Pointer[pb.Abilities] // set by the loop, for other goroutines

	// These belong to the loop.
	clients  map[*remoteClient]struct{}
	unread   unreadOutput
	paused   map[*forwardedBatch]struct{} // those whose outcomes are not being read
	totals   totals
	stopping bool
}

// totals sum up the jobs that this boss has ended.
type totals struct {
	ended [pb.Status_STATUS_SKIPPED + 1]uint64 // by status; 0 is ok
	busy  time.Duration
}

func (t *totals) add(jobs uint32, failure *pb.Failure, durations []int64) {
	t.ended[failure.GetStatus()] += uint64(jobs)
	for _, duration := range durations {
		t.busy += time.Duration(duration)
	}
}

// Open opens the queue and then the socket, since the queue's lock is what keeps a
// second daemon out. It must be called before the loop runs.
func Open(l *loop.Loop, owner *session.Session, boss Boss) (*Daemon, error) {
	config := l.Scheduler.Config()
	d := &Daemon{
		loop: l, boss: boss, owner: owner, config: config.Daemon, started: time.Now(), worked: make(chan struct{}, 1),
		clients: map[*remoteClient]struct{}{}, paused: map[*forwardedBatch]struct{}{},
		unread: unreadOutput{waiting: map[*stream]struct{}{}, blocked: map[*stream]struct{}{}},
	}
	if len(config.Gpus) == 0 {
		// The queue must know from the start which jobs this boss could run.
		l.Scheduler.SetDefaultGPUs(monitor.DefaultGPUs())
	}
	d.committer = newCommitter(d)
	d.consumer = newConsumer(d)
	var err error
	d.backend, err = queue.OpenBackend(d.config.Queue, d.config.Settings, backendEvents{d})
	if err != nil {
		return nil, err
	}
	d.service = queue.NewService(d.backend, d.admit)
	if shared, ok := d.backend.(queue.SharedBackend); ok {
		d.inCluster = true
		owner.Client.Forwarder = newForwarder(d)
		err = shared.Join(int(config.Workers), time.Duration(config.GraceNs))
	}
	if err == nil {
		d.listener, err = process.Listen(string(d.config.Socket))
	}
	if err != nil {
		return nil, errors.Join(err, d.backend.Close())
	}
	go d.committer.run()
	go releaseMemoryWhenIdle(d.worked, l.Stopped())
	l.Scheduler.NumberJobsFrom(firstSessionJobID)
	d.server = grpc.NewServer(append(wire.ServerOptions(), grpc.ConnectionTimeout(handshakeTimeout))...)
	d.health = health.NewServer()
	pb.RegisterBossServiceServer(d.server, sessionServer{daemon: d})
	d.RegisterQueue(d.server)
	grpc_health_v1.RegisterHealthServer(d.server, d.health)
	reflection.Register(d.server)
	return d, nil
}

// RegisterQueue adds the queue's service to a server.
func (d *Daemon) RegisterQueue(server *grpc.Server) {
	pb.RegisterQueueServiceServer(server, queueServer{daemon: d})
}

// Serve begins to answer clients, once the workers have said what they can do.
func (d *Daemon) Serve() {
	d.consumer.abilities()
	go func() { _ = d.server.Serve(d.listener) }() // it ends when Close stops it
}

// AfterRound follows each of the scheduler's rounds. It reports whether it has
// given the scheduler more to do.
func (d *Daemon) AfterRound() bool {
	select {
	case d.worked <- struct{}{}:
	default:
	}
	d.hurryUnread()
	for batch := range d.paused {
		batch.resumeIfWanted()
	}
	if d.consumer.closeFinished() || d.consumer.checkBacklog() {
		return true
	}
	d.consumer.updateDemand()
	return false
}

// StopLeasing gives back the durable jobs that have not started, and takes no more.
func (d *Daemon) StopLeasing() {
	d.stopping = true
	d.health.Shutdown()
	d.consumer.recall(span.All)
}

// Close follows the end of the loop. It ends the jobs that are left, stores what is
// still to be stored, and lets go of the socket and then of the queue, for which
// the next daemon may be waiting.
func (d *Daemon) Close() error {
	d.loop.Scheduler.Abort()
	for client := range d.clients {
		client.dismiss()
	}
	err := d.committer.close()
	_ = d.listener.Close() // the server may never have had it
	limit := time.AfterFunc(shutdownGrace, d.server.Stop)
	d.server.GracefulStop()
	limit.Stop()
	return errors.Join(err, d.backend.Close())
}

func (d *Daemon) describe(response *pb.StatusResponse) {
	response.Pool = d.loop.Scheduler.Stats()
	response.Pool.Queued = uint64(d.owner.Unfinished())
	for client := range d.clients {
		response.Pool.Queued += uint64(client.session.Unfinished())
	}
	response.Clients = uint32(len(d.clients))
	response.Held = d.consumer.lowestLeased()
	response.Tasks = d.loop.Scheduler.Tasks()
	response.Pid, response.StartedNs = int32(os.Getpid()), d.started.UnixNano()
	response.Ended, response.BusySeconds = slices.Clone(d.totals.ended[:]), d.totals.busy.Seconds()
	response.WorkersLost = response.Pool.WorkerDeaths
}

func (d *Daemon) log(level slog.Level, event, detail string) {
	d.boss.Log(&pb.Log{Level: int32(level), Event: event, Detail: []byte(detail)})
}
