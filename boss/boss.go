// Package boss is the process between an application and its workers. It queues
// jobs, enforces limits and timeouts, and replaces workers that die. It never
// decodes a payload.
//
// Every decision is made by the scheduler in internal/sched, on the goroutine of
// internal/loop. This package does what can block: sending, receiving, spawning
// and waiting.
//
// Applications do not import it; client.Main calls it.
package boss

import (
	"errors"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/boss/internal/daemon"
	"github.com/bossworker/bossworker/boss/internal/loop"
	"github.com/bossworker/bossworker/boss/internal/monitor"
	"github.com/bossworker/bossworker/boss/internal/sched"
	"github.com/bossworker/bossworker/boss/internal/session"
	"github.com/bossworker/bossworker/internal/clock"
	"github.com/bossworker/bossworker/internal/process"
	"github.com/bossworker/bossworker/internal/shm"
	pb "github.com/bossworker/bossworker/proto"
)

// A boss ties the scheduler to its workers and to its owner, which is the
// application that started it.
type boss struct {
	pb.UnimplementedBossServiceServer
	loop      *loop.Loop
	owner     *session.Session
	connected atomic.Bool // the owner has opened its stream
	ownerGone chan struct{}
	daemon    *daemon.Daemon // nil for the boss of a pool
	arena     *shm.Arena     // nil if values travel in messages
	starting  sync.Mutex     // held while a worker is forked, which takes a dozen descriptors
	relays    sync.WaitGroup // of dead workers whose stderr is still being passed on

	// The rest belongs to the loop.
	sched   *sched.Scheduler
	greeted bool // the owner knows how the start went
	ending  bool
	aborted bool
}

// Main serves the application until that ends the pool or dies.
func Main() { process.Exit(serve()) }

func serve() error {
	// Handing work from thread to thread costs more than the boss's share of it.
	runtime.GOMAXPROCS(1 + runtime.NumCPU()/8)
	process.KeepHeadroom(40 << 20)

	note, orphaned, err := process.Parent()
	if err != nil {
		return err
	}
	config := new(pb.Config)
	if err := proto.Unmarshal(note, config); err != nil {
		return err
	}
	if err := process.Adopt(); err != nil {
		return err
	}
	b, err := newBoss(config)
	if err != nil {
		return err
	}
	served := make(chan error, 1)
	go func() {
		err := process.Serve(b.register)
		if err == nil {
			<-orphaned
		}
		served <- err
		b.loop.Post(ownerLost{b})
	}()

	b.loop.Run(b)

	if b.aborted {
		process.Tree{Mark: process.OwnMark()}.KillOrphans()
		process.Reap()
	}
	b.end(orphaned)
	// Sending only queues. The application kills the boss when it has heard all.
	err = <-served
	if b.connected.Load() {
		<-b.ownerGone
	}
	return err
}

func newBoss(config *pb.Config) (*boss, error) {
	b := &boss{ownerGone: make(chan struct{}), arena: shm.Inherit(process.ArenaFile())}
	b.sched = sched.New(b, config, clock.Now())
	var err error
	b.loop, err = loop.New(b.sched)
	if err != nil {
		return nil, err
	}
	monitor.Attach(b.loop)
	b.owner = session.New(b.loop, b)
	if config.Daemon == nil {
		return b, nil
	}
	b.daemon, err = daemon.Open(b.loop, b.owner, b)
	if err != nil {
		b.Started(&pb.Failure{Cause: pb.Cause_CAUSE_CLOSED, Message: []byte(err.Error())})
	}
	return b, nil
}

func (b *boss) register(s *grpc.Server) {
	pb.RegisterBossServiceServer(s, b)
	if b.daemon != nil {
		b.daemon.RegisterQueue(s)
	}
}

// Session serves the owner.
func (b *boss) Session(stream pb.BossService_SessionServer) error {
	if b.connected.Swap(true) {
		return errors.New("this boss serves only the application that started it")
	}
	go b.owner.Receive(stream)
	go func() { _ = b.owner.Transmit(stream) }() // a broken stream ends its context too
	<-stream.Context().Done()
	close(b.ownerGone)
	b.loop.Post(ownerLost{b})
	return nil
}

// AfterRound lets the daemon act on what the scheduler has done.
func (b *boss) AfterRound() bool { return b.daemon != nil && b.daemon.AfterRound() }

// Finished reports whether the last worker of a pool that is ending has died.
func (b *boss) Finished() bool { return b.ending && b.sched.Stopped() }

// end tells everyone that the boss has stopped.
func (b *boss) end(orphaned <-chan struct{}) {
	if b.daemon != nil {
		if err := b.daemon.Close(); err != nil {
			b.log(slog.LevelError, "closing the queue", err.Error())
			b.owner.Send(0, func(m *pb.SessionResponse) { m.EndError = []byte(err.Error()) })
		}
	}
	relayed := make(chan struct{})
	go func() {
		b.relays.Wait()
		close(relayed)
	}()
	select {
	case <-relayed:
	case <-orphaned:
	}
	b.owner.End()
}

// Configure resizes or reloads the pool, if the owner's request says so.
func (b *boss) Configure(request *pb.SessionRequest) {
	if request.Resize > 0 && !b.ending {
		b.sched.Resize(int(request.Resize))
	}
	switch config := request.Reload; {
	case config == nil:
	case b.ending:
		b.Reloaded(&pb.Failure{Cause: pb.Cause_CAUSE_CLOSED})
	default:
		config.Daemon = b.sched.Config().Daemon
		b.sched.Reload(config)
	}
}

// Credit lets one of the owner's jobs write more.
func (b *boss) Credit(c *pb.Credit) { b.sched.Credit(c) }

// Leave ends the pool: gently if the owner has closed its side, and at once if it
// has broken the protocol.
func (b *boss) Leave(err error) {
	if err == nil {
		b.Drain()
		return
	}
	b.log(slog.LevelError, "bad request", err.Error())
	b.Abort()
}

// Drain lets the running jobs end, and starts no more.
func (b *boss) Drain() {
	b.ending = true
	b.sched.Resize(0)
	if b.daemon != nil {
		b.daemon.StopLeasing()
	}
}

// Abort ends all jobs and workers at once.
func (b *boss) Abort() {
	b.Drain()
	b.aborted = true
	b.sched.Abort()
	b.owner.Close()
}

// Started tells the owner how the first workers fared.
func (b *boss) Started(failure *pb.Failure) {
	if b.greeted {
		return
	}
	b.greeted = true
	ready := &pb.Ready{Failure: failure, Cluster: b.owner.Client.Forwarder != nil}
	b.owner.Send(0, func(m *pb.SessionResponse) { m.Ready = ready })
	if failure != nil {
		b.ending = true
		b.sched.Resize(0)
	} else if b.daemon != nil {
		b.daemon.Serve()
	}
}

// Reloaded tells the owner how the workers with new settings fared.
func (b *boss) Reloaded(failure *pb.Failure) {
	b.owner.Send(0, func(m *pb.SessionResponse) { m.Reloaded = &pb.Reloaded{Failure: failure} })
}

// Release lets go of a value that no job needs any more.
func (*boss) Release(value []byte) { shm.Release(value) }

func (b *boss) log(level slog.Level, event, detail string) {
	b.Log(&pb.Log{Level: int32(level), Event: event, Detail: []byte(detail)})
}

// Log passes an event on to the owner's logger.
func (b *boss) Log(entry *pb.Log) {
	b.owner.Send(len(entry.Detail), func(m *pb.SessionResponse) { m.Logs = append(m.Logs, entry) })
}
