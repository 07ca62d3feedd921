// Package boss is the process between an application and its workers. It queues
// jobs, enforces limits and timeouts, and replaces workers that die. It never
// decodes a payload.
//
// Every decision is made by the scheduler in internal/sched, on one goroutine.
// This package does what can block: sending, receiving, spawning and waiting.
//
// Applications do not import it; client.Main calls it.
package boss

import (
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/boss/internal/sched"
	"github.com/bossworker/bossworker/internal/clock"
	"github.com/bossworker/bossworker/internal/process"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

type boss struct {
	pb.UnimplementedBossServiceServer
	config    *pb.Config
	events    chan func()
	owner     *session // of the application that started this boss
	connected atomic.Bool
	ownerGone chan struct{}
	daemon    *daemon                  // nil for the boss of a pool
	relays    sync.WaitGroup           // of dead workers whose stderr is still being passed on
	tasks     atomic.Pointer[taskList] // of the latest worker to start

	// The rest belongs to the goroutine in run.
	sched    *sched.Scheduler
	links    map[uint64]*link
	lastLink uint64
	nextJob  uint64
	settled  []func() // to run once the scheduler has acted on the latest events
	spares   int      // workers beyond the pool's size, for those that guests hold up
	greeted  bool     // the owner knows how the start went
	ending   bool
	aborted  bool
}

// Main serves the application until that ends the pool or dies.
func Main() { process.Exit(serve()) }

func serve() error {
	// Handing work from thread to thread costs more than the boss's share of it.
	runtime.GOMAXPROCS(1 + runtime.NumCPU()/8)
	process.KeepHeadroom(48 << 20)

	note, orphaned, err := process.Lifeline()
	if err != nil {
		return err
	}
	b := &boss{config: new(pb.Config), events: make(chan func(), 256), links: map[uint64]*link{}, nextJob: 1, ownerGone: make(chan struct{})}
	if err := proto.Unmarshal(note, b.config); err != nil {
		return err
	}
	if err := process.Adopt(); err != nil {
		return err
	}
	b.owner = newSession(b)
	b.owner.route = newDirect(b.owner)
	b.sched = sched.New(b, b.config, clock.Now())
	if b.config.Daemon != nil {
		if b.daemon, err = openDaemon(b); err != nil {
			b.Started(&pb.Failure{Cause: pb.Cause_CAUSE_CLOSED, Message: []byte(err.Error())})
		}
	}
	served := make(chan error, 1)
	go func() {
		err := process.Serve(b.register)
		if err == nil {
			<-orphaned
		}
		served <- err
		b.events <- b.abort
	}()

	b.run()

	if b.aborted {
		process.Family{Mark: process.OwnMark()}.SweepOrphans()
		process.Reap()
	}
	b.end(orphaned)
	// Sending only queues. The application kills the boss when it has heard all.
	if err = <-served; b.connected.Load() {
		<-b.ownerGone
	}
	return err
}

func (b *boss) register(s *grpc.Server) {
	pb.RegisterBossServiceServer(s, b)
	if b.daemon != nil {
		pb.RegisterQueueServiceServer(s, desk{daemon: b.daemon})
	}
}

// end tells everyone that the boss has stopped. Events go nowhere from now on.
func (b *boss) end(orphaned <-chan struct{}) {
	if b.daemon != nil {
		b.daemon.lastRound()
	}
	go func() {
		for range b.events {
		}
	}()
	if b.daemon != nil {
		if err := b.daemon.close(); err != nil {
			b.log(slog.LevelError, "closing the queue", err.Error())
		}
	}
	relayed := make(chan struct{})
	go func() { b.relays.Wait(); close(relayed) }()
	select {
	case <-relayed:
	case <-orphaned:
	}
	b.owner.end()
}

// run feeds the scheduler until the last worker of a pool that is ending has died.
func (b *boss) run() {
	alarm := time.NewTimer(time.Hour)
	alarm.Stop()
	var alarmAt time.Duration // 0 while it is not set
	var lingerer wire.Lingerer
	wait := func() {
		select {
		case <-alarm.C:
			alarmAt = 0
		case event := <-b.events:
			b.handle(event)
		}
	}
	for {
		wake, ok := b.sched.Settle()
		for _, action := range b.settled {
			action()
		}
		b.settled = nil
		if b.daemon != nil && b.daemon.feed.settle() {
			continue
		}
		if b.ending && b.sched.Stopped() {
			return
		}
		// An alarm that rings early is harmless, and cheaper than moving it for each job.
		if ok && (alarmAt == 0 || wake < alarmAt) {
			alarmAt = wake
			alarm.Reset(wake - clock.Now())
		}
		if b.sched.Lone() {
			// Any longer, and on two CPUs the worker would find none free.
			lingerer.Wait(16*time.Microsecond, func() bool { return len(b.events) > 0 }, wait)
		} else {
			wait()
		}
		for range len(b.events) {
			b.handle(<-b.events)
		}
		b.sched.Advance(clock.Now())
	}
}

func (b *boss) handle(event func()) {
	b.sched.Advance(clock.Now())
	event()
}

func (b *boss) resize() {
	if !b.ending {
		b.sched.Resize(int(b.config.Workers) + b.spares)
	}
}

// finish lets the running jobs end, and starts no more.
func (b *boss) finish() {
	b.ending = true
	b.sched.Resize(0)
	if b.daemon != nil {
		b.daemon.health.Shutdown()
		b.daemon.feed.withdraw(0)
	}
}

func (b *boss) abort() {
	b.ending, b.aborted = true, true
	b.sched.Abort()
}

// Started tells the application how the first workers fared.
func (b *boss) Started(failure *pb.Failure) {
	if b.greeted {
		return
	}
	b.greeted = true
	b.owner.send(0, func(m *pb.SessionResponse) { m.Ready = &pb.Ready{Failure: failure} })
	if failure != nil {
		b.ending = true
		b.sched.Resize(0)
	} else if b.daemon != nil {
		b.daemon.admit()
	}
}

func (b *boss) log(level slog.Level, event, detail string) {
	b.Log(&pb.Log{Level: int32(level), Event: event, Detail: []byte(detail)})
}

// Log passes an event on to the application's logger.
func (b *boss) Log(entry *pb.Log) {
	b.owner.send(len(entry.Detail), func(m *pb.SessionResponse) { m.Logs = append(m.Logs, entry) })
}
