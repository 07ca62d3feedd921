package boss

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/boss/internal/sched"
	"github.com/bossworker/bossworker/boss/internal/session"
	"github.com/bossworker/bossworker/internal/clock"
	"github.com/bossworker/bossworker/internal/ledger"
	"github.com/bossworker/bossworker/internal/shm"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// A connection is the boss's side of one worker process, from its start until it
// has been reaped.
type connection struct {
	boss    *boss
	config  *pb.Config
	worker  *sched.Worker
	out     *wire.Sender[pb.WorkRequest]
	killed  chan struct{}
	killNow func() // closes killed; may be called again, and from any goroutine
	orderly atomic.Bool

	// Set before the first event about the worker is posted.
	pid          int    // of the worker itself
	leader       int    // of its session: the same process, or its wrapper
	releaseLocks func() // on shared memory, which last beyond its death
	ledger       *ledger.Ledger
	outbox       *ledger.Reader

	// These belong to the loop.
	hello    *pb.Hello   // nil until it has come
	refusal  *pb.Failure // from its hello
	logged   bool        // since its last confirmation
	watching bool        // its memory
	timing   stopwatch
	latest   failureRecord
}

// Spawn starts a worker in the background.
func (b *boss) Spawn(w *sched.Worker) sched.Process {
	c := &connection{boss: b, config: w.Config(), worker: w, out: wire.NewSender[pb.WorkRequest](), killed: make(chan struct{})}
	c.killNow = sync.OnceFunc(func() { close(c.killed) })
	setup := &pb.Setup{
		Value: c.config.Setup, MaxMemory: c.config.MaxMemory, Slot: uint32(w.Slot()),
		Program: c.config.Program, StopTimeoutNs: c.config.StopTimeoutNs, RecycleAbove: c.config.RecycleAbove,
	}
	c.out.Add(0, func(m *pb.WorkRequest) { m.Setup = setup })
	go func() {
		death, err := c.run()
		if err != nil {
			death = &pb.Failure{Message: []byte(err.Error())}
		}
		c.out.Close()
		b.loop.Post(workerExited{c, death})
	}()
	return c
}

// Progress reads the worker's ledger.
func (c *connection) Progress() (uint64, time.Duration) { return c.ledger.Progress() }

// TakeBack keeps the worker from claiming any more of the jobs sent so far.
func (c *connection) TakeBack(sent uint64) (uint64, time.Duration) { return c.ledger.TakeBack(sent) }

// NoteSuspension tells the worker that its running jobs' clocks have been stopped.
func (c *connection) NoteSuspension() { c.ledger.NoteSuspension(clock.Now()) }

// lastClaim returns when the worker began its latest job.
func (c *connection) lastClaim() time.Duration {
	_, started := c.Progress()
	return started
}

// stream carries messages both ways until it breaks.
func (c *connection) stream(client pb.WorkerServiceClient) {
	stream, err := client.Work(context.Background())
	if err != nil {
		return
	}
	go func() { _ = c.out.Run(stream.Send) }()
	for {
		response, err := stream.Recv()
		if err != nil {
			return
		}
		c.boss.loop.Post(workerResponded{c, response})
	}
}

func (c *connection) handle(response *pb.WorkResponse) {
	s := c.boss.sched
	if response.Hello != nil {
		c.greet(response.Hello)
	}
	c.timing.stop(response.Reports)
	reports, err := c.reportsIn(response)
	s.Reported(c.worker, reports)
	if err != nil {
		s.Broken(c.worker, err)
	}
	for _, record := range response.Records {
		c.forwardLog(record)
	}
	if response.RetireSoon {
		s.RetireSoon(c.worker)
	}
	if response.Retire {
		s.Retire(c.worker)
	}
	if response.OverMemory > 0 {
		s.OverMemory(c.worker, response.OverMemory)
	}
	if response.Confirm {
		c.boss.loop.Defer(confirmationDue{c})
	}
}

// forwardLog passes a handler's log record on to the owner.
func (c *connection) forwardLog(record []byte) {
	c.logged = true
	c.boss.owner.Send(len(record), func(m *pb.SessionResponse) { m.Records = append(m.Records, record) })
}

func (c *connection) greet(hello *pb.Hello) {
	c.hello, c.refusal = hello, hello.Failure
	if c.refusal == nil && hello.Version != wire.Version {
		c.refusal = &pb.Failure{Message: fmt.Appendf(nil, "it speaks protocol version %d, not %d", hello.Version, wire.Version)}
	}
	if c.refusal != nil {
		c.Kill(false)
		return
	}
	c.boss.owner.Send(0, func(m *pb.SessionResponse) { m.Born = append(m.Born, int32(c.leader)) })
	var shared sched.Ledger
	if hello.Ledger {
		shared = c
	} else {
		c.timing = stopwatch{}
	}
	if hello.Batches {
		c.worker.AllowBatches()
	}
	c.boss.sched.Ready(c.worker, c.pid, shared, hello.Tasks)
}

func (c *connection) reap(death *pb.Failure) {
	if c.refusal != nil {
		death = c.refusal
	}
	c.boss.sched.Exited(c.worker, death)
	c.boss.owner.Send(0, func(m *pb.SessionResponse) { m.Dead = append(m.Dead, int32(c.leader)) })
	if c.ledger != nil {
		// The scheduler reads no idle worker's ledger, but its hooks may have logged there.
		reports, _ := c.Unread()
		for _, r := range reports {
			shm.Release(r.Values.Data)
		}
		_ = c.ledger.Close()
	}
	// The scheduler has read the last of the ledger, so all its results are retained.
	if c.releaseLocks != nil {
		c.releaseLocks()
		c.boss.arena.TrimLater()
	}
}

// Assign sends jobs.
func (c *connection) Assign(a *pb.Assignment, inputs []byte) {
	if shm.IsReference(inputs) && !c.hello.SharedMemory {
		var err error
		inputs, err = shm.Inline(inputs)
		if err != nil {
			// The worker fails the job, for want of an input.
			c.boss.log(slog.LevelError, "an input could not be copied for a worker", err.Error())
		}
		a.Sizes = []uint32{uint32(len(inputs))}
	}
	c.out.Add(session.ItemSize+len(inputs), func(m *pb.WorkRequest) { addAssignment(m, a, inputs) })
	c.timing.start(a.Number)
	c.watchMemory()
}

// Credit lets a job write more.
func (c *connection) Credit(number uint64) {
	c.out.Add(0, func(m *pb.WorkRequest) { m.Credits = append(m.Credits, number) })
}

// Interrupt tells a job to stop.
func (c *connection) Interrupt(number uint64) {
	c.out.Add(0, func(m *pb.WorkRequest) { m.Interrupts = append(m.Interrupts, number) })
}

// Ping asks for a sign of life.
func (c *connection) Ping() { c.out.Add(0, func(m *pb.WorkRequest) { m.Ping = true }) }
