package boss

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/boss/internal/sched"
	"github.com/bossworker/bossworker/boss/internal/session"
	"github.com/bossworker/bossworker/internal/ledger"
	"github.com/bossworker/bossworker/internal/process"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// How long a dead worker's last messages are waited for, in case something that
// could not be killed still holds its socket or its stderr.
const drainTimeout = 200 * time.Millisecond

// A connection is the boss's side of one worker process, from its start until it
// has been reaped.
type connection struct {
	boss    *boss
	config  *pb.Config
	worker  *sched.Worker
	out     *wire.Sender[pb.WorkRequest]
	killed  chan struct{}
	orderly atomic.Bool

	// Set before the first event about the worker is posted.
	pid    int
	ledger *ledger.Ledger
	outbox *ledger.Reader

	// These belong to the loop.
	refusal  *pb.Failure // from its hello
	watching bool        // its memory
	timing   stopwatch
}

// Spawn starts a worker in the background.
func (b *boss) Spawn(w *sched.Worker) sched.Process {
	c := &connection{boss: b, config: w.Config(), worker: w, out: wire.NewSender[pb.WorkRequest](), killed: make(chan struct{})}
	c.out.Add(0, func(m *pb.WorkRequest) {
		m.Setup = &pb.Setup{Value: c.config.Setup, MaxMemory: c.config.MaxMemory, Slot: uint32(w.Slot())}
	})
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

// run runs the process, and returns how it died or why it could not be started.
func (c *connection) run() (*pb.Failure, error) {
	shared, file, err := ledger.Create()
	if err != nil {
		return nil, err
	}
	c.ledger, c.outbox = shared, shared.Reader()
	stderr, theirStderr, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	relay := startRelay(stderr, c.lastClaim)
	mark := process.OwnMark().Below(c.worker.ID())
	child := process.New(process.Spec{
		Role: process.Worker, Pool: process.OwnMark(), Mark: mark, Stderr: theirStderr, Ledger: file,
		Command: string(c.config.Daemon.GetWorker()),
	})
	go func() {
		select {
		case <-c.killed:
			child.Kill()
		case <-child.Done():
		}
	}()

	conn, err := child.Connect()
	_, _ = file.Close(), theirStderr.Close()
	c.pid = child.PID()
	heard := make(chan struct{})
	if err == nil {
		defer conn.Close()
		go func() {
			defer close(heard)
			c.stream(pb.NewWorkerServiceClient(conn))
			// A worker without its stream is of no use. Most often it is dying
			// already, and must be left to finish its crash report.
			waitFor(child.Done())
			child.Kill()
		}()
	} else {
		close(heard)
	}

	status := child.Wait()
	if c.pid > 0 && !c.orderly.Load() {
		process.Family{Mark: mark, Sessions: []int{c.pid}}.SweepOrphans()
	}
	if !waitFor(heard) {
		_ = conn.Close()
		<-heard
	}
	report := relay.finish()
	c.boss.relays.Go(func() { <-relay.drained })
	if err != nil && !errors.Is(err, process.ErrDied) {
		return nil, err
	}
	return deathOf(status, report), nil
}

func waitFor(done <-chan struct{}) bool {
	limit := time.NewTimer(drainTimeout)
	defer limit.Stop()
	select {
	case <-done:
		return true
	case <-limit.C:
		return false
	}
}

// Progress reads the worker's ledger.
func (c *connection) Progress() (uint64, time.Duration) { return c.ledger.Progress() }

// TakeBack keeps the worker from claiming any more of the jobs sent so far.
func (c *connection) TakeBack(sent uint64) (uint64, time.Duration) { return c.ledger.TakeBack(sent) }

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
	if response.OverMemory > 0 {
		s.OverMemory(c.worker, response.OverMemory)
	}
	if response.Confirm {
		c.boss.loop.Defer(confirmationDue{c})
	}
}

func (c *connection) greet(hello *pb.Hello) {
	c.refusal = hello.Failure
	if c.refusal == nil && hello.Version != wire.Version {
		c.refusal = &pb.Failure{Message: fmt.Appendf(nil, "it speaks protocol version %d, not %d", hello.Version, wire.Version)}
	}
	if c.refusal != nil {
		c.Kill(false)
		return
	}
	c.boss.owner.Send(0, func(m *pb.SessionResponse) { m.Born = append(m.Born, int32(c.pid)) })
	var shared sched.Ledger
	if hello.Ledger {
		shared = c
	} else {
		c.timing = stopwatch{}
	}
	c.boss.sched.Ready(c.worker, c.pid, shared, hello.Tasks)
}

func (c *connection) reap(death *pb.Failure) {
	if c.refusal != nil {
		death = c.refusal
	}
	c.boss.sched.Exited(c.worker, death)
	c.boss.owner.Send(0, func(m *pb.SessionResponse) { m.Dead = append(m.Dead, int32(c.pid)) })
	if c.ledger != nil {
		_ = c.ledger.Close()
	}
}

// Assign sends jobs.
func (c *connection) Assign(a *pb.Assignment, inputs []byte) {
	c.out.Add(session.ItemSize+len(inputs), func(m *pb.WorkRequest) {
		a.Payload = wire.Attach(&m.Payloads, inputs)
		m.Assignments = append(m.Assignments, a)
	})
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

// Kill ends the process.
func (c *connection) Kill(orderly bool) {
	select {
	case <-c.killed:
	default:
		c.orderly.Store(orderly)
		close(c.killed)
	}
}
