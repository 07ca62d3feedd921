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
	"runtime"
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
	config *pb.Config
	events chan func()
	owner  *session // of the application that started this boss

	// The rest belongs to the goroutine in run.
	sched    *sched.Scheduler
	links    map[uint64]*link
	lastLink uint64
	nextJob  uint64
	settled  []func() // to run once the scheduler has acted on the latest events
	aborted  bool
}

// Main serves the application until that ends the pool or dies.
func Main() { process.Exit(serve()) }

func serve() error {
	// Handing work from thread to thread costs more than the boss's share of it.
	runtime.GOMAXPROCS(1 + runtime.NumCPU()/8)
	process.KeepHeadroom(32 << 20)

	note, orphaned, err := process.Lifeline()
	if err != nil {
		return err
	}
	b := &boss{config: new(pb.Config), events: make(chan func(), 256), links: map[uint64]*link{}, nextJob: 1}
	if err := proto.Unmarshal(note, b.config); err != nil {
		return err
	}
	if err := process.Adopt(); err != nil {
		return err
	}
	b.owner = newSession(b)
	b.sched = sched.New(b, b.config, clock.Now())
	served := make(chan error, 1)
	go func() {
		err := process.Serve(func(s *grpc.Server) { pb.RegisterBossServiceServer(s, b) })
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
	b.owner.end()
	// Sending only queues. The application kills the boss when it has heard all.
	if err = <-served; b.owner.connected.Load() {
		<-b.owner.gone
	}
	return err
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
		if b.sched.Stopped() {
			return
		}
		// An alarm that rings early is harmless, and cheaper than moving it for each job.
		if ok && (alarmAt == 0 || wake < alarmAt) {
			alarmAt = wake
			alarm.Reset(wake - clock.Now())
		}
		if b.sched.Lone() {
			lingerer.Wait(func() bool { return len(b.events) > 0 }, wait)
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

func (b *boss) abort() {
	b.aborted = true
	b.sched.Abort()
}

// Started tells the application how the first workers fared.
func (b *boss) Started(failure *pb.Failure) {
	b.owner.send(0, func(m *pb.SessionResponse) { m.Ready = &pb.Ready{Failure: failure} })
}

// Log passes an event on to the application's logger.
func (b *boss) Log(entry *pb.Log) {
	b.owner.send(len(entry.Detail), func(m *pb.SessionResponse) { m.Logs = append(m.Logs, entry) })
}
