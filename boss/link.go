package boss

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/boss/internal/sched"
	"github.com/bossworker/bossworker/internal/ledger"
	"github.com/bossworker/bossworker/internal/process"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// How long a dead worker's last words are waited for, in case something that
// could not be killed still holds its socket or its stderr.
const lastWords = 200 * time.Millisecond

// A link is the boss's side of one worker process, from its start to its burial.
type link struct {
	boss    *boss
	id      uint64
	worker  *sched.Worker
	out     *wire.Sender[pb.WorkRequest]
	killed  chan struct{}
	orderly atomic.Bool

	// Set before the first event about the worker is posted.
	pid int
	*ledger.Ledger
	outbox *ledger.Reader

	// These belong to the scheduler's goroutine.
	refusal  *pb.Failure // from its hello
	watching bool        // its memory
	timing   stopwatch
}

// Spawn starts a worker in the background.
func (b *boss) Spawn(w *sched.Worker) sched.Process {
	b.lastLink++
	l := &link{boss: b, id: b.lastLink, worker: w, out: wire.NewSender[pb.WorkRequest](), killed: make(chan struct{})}
	b.links[l.id] = l
	l.out.Add(0, func(m *pb.WorkRequest) { m.Setup = &pb.Setup{Value: b.config.Setup, MaxMemory: b.config.MaxMemory} })
	go func() {
		death, err := l.live()
		if err != nil {
			death = &pb.Failure{Message: []byte(err.Error())}
		}
		l.out.Close()
		b.events <- func() { l.bury(death) }
	}()
	return l
}

// live runs the process, and returns how it died or why it could not be started.
func (l *link) live() (*pb.Failure, error) {
	shared, file, err := ledger.Create()
	if err != nil {
		return nil, err
	}
	l.Ledger, l.outbox = shared, shared.Reader()
	stderr, theirStderr, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	relay := startRelay(stderr, l.lastClaim)
	mark := process.OwnMark().Below(l.id)
	child := process.New(process.Spec{
		Role: process.Worker, Pool: process.OwnMark(), Mark: mark, Stderr: theirStderr, Ledger: file,
		Command: string(l.boss.config.Daemon.GetWorker()),
	})
	go func() {
		select {
		case <-l.killed:
			child.Kill()
		case <-child.Done():
		}
	}()

	conn, err := child.Connect()
	_, _ = file.Close(), theirStderr.Close()
	l.pid = child.PID()
	heard := make(chan struct{})
	if err == nil {
		defer conn.Close()
		go func() {
			defer close(heard)
			l.converse(pb.NewWorkerServiceClient(conn))
			// A worker without its stream is of no use. Most often it is dying
			// already, and must be left to finish its crash report.
			waitFor(child.Done())
			child.Kill()
		}()
	} else {
		close(heard)
	}

	status := child.Wait()
	if l.pid > 0 && !l.orderly.Load() {
		process.Family{Mark: mark, Sessions: []int{l.pid}}.SweepOrphans()
	}
	if !waitFor(heard) {
		_ = conn.Close()
		<-heard
	}
	report := relay.finish()
	l.boss.relays.Go(func() { <-relay.drained })
	if err != nil && !errors.Is(err, process.ErrDied) {
		return nil, err
	}
	return deathOf(status, report), nil
}

func waitFor(done <-chan struct{}) bool {
	limit := time.NewTimer(lastWords)
	defer limit.Stop()
	select {
	case <-done:
		return true
	case <-limit.C:
		return false
	}
}

// lastClaim returns when the worker began its latest job.
func (l *link) lastClaim() time.Duration {
	_, started := l.Progress()
	return started
}

// converse carries the stream until it breaks.
func (l *link) converse(client pb.WorkerServiceClient) {
	stream, err := client.Work(context.Background())
	if err != nil {
		return
	}
	go func() { _ = l.out.Run(stream.Send) }()
	for {
		response, err := stream.Recv()
		if err != nil {
			return
		}
		l.boss.events <- func() { l.handle(response) }
	}
}

func (l *link) handle(response *pb.WorkResponse) {
	s := l.boss.sched
	if response.Hello != nil {
		l.greet(response.Hello)
	}
	l.timing.stop(response.Reports)
	reports, err := l.reportsIn(response)
	if s.Reported(l.worker, reports); err != nil {
		s.Broken(l.worker, err)
	}
	if response.OverMemory > 0 {
		s.OverMemory(l.worker, response.OverMemory)
	}
	if response.Confirm {
		l.boss.settled = append(l.boss.settled, func() { l.out.Add(0, func(m *pb.WorkRequest) { m.Confirmed = true }) })
	}
}

func (l *link) greet(hello *pb.Hello) {
	if l.refusal = hello.Failure; l.refusal == nil && hello.Version != wire.Version {
		l.refusal = &pb.Failure{Message: fmt.Appendf(nil, "it speaks protocol version %d, not %d", hello.Version, wire.Version)}
	}
	if l.refusal != nil {
		l.Kill(false)
		return
	}
	l.boss.owner.send(0, func(m *pb.SessionResponse) { m.Born = append(m.Born, int32(l.pid)) })
	var shared sched.Ledger
	if hello.Ledger {
		shared = l
	} else {
		l.timing = stopwatch{}
	}
	tasks := taskList(slices.Sorted(slices.Values(hello.Tasks)))
	l.boss.tasks.Store(&tasks)
	l.boss.sched.Ready(l.worker, l.pid, shared)
}

func (l *link) bury(death *pb.Failure) {
	if l.refusal != nil {
		death = l.refusal
	}
	if d := l.boss.daemon; d != nil && !l.orderly.Load() {
		d.workersLost++
	}
	l.boss.sched.Exited(l.worker, death)
	l.boss.owner.send(0, func(m *pb.SessionResponse) { m.Dead = append(m.Dead, int32(l.pid)) })
	delete(l.boss.links, l.id)
	if l.Ledger != nil {
		_ = l.Close()
	}
}

// Assign sends jobs.
func (l *link) Assign(a *pb.Assignment, inputs []byte) {
	l.out.Add(itemSize+len(inputs), func(m *pb.WorkRequest) {
		a.Payload = wire.Attach(&m.Payloads, inputs)
		m.Assignments = append(m.Assignments, a)
	})
	l.timing.start(a.Number)
	l.watchMemory()
}

// credit lets a job write more.
func (b *boss) credit(c *pb.Credit) {
	if l := b.links[c.Worker]; l != nil {
		l.out.Add(0, func(m *pb.WorkRequest) { m.Credits = append(m.Credits, c.Number) })
	}
}

// Interrupt tells a job to stop.
func (l *link) Interrupt(number uint64) {
	l.out.Add(0, func(m *pb.WorkRequest) { m.Interrupts = append(m.Interrupts, number) })
}

// Ping asks for a sign of life.
func (l *link) Ping() { l.out.Add(0, func(m *pb.WorkRequest) { m.Ping = true }) }

// Kill ends the process.
func (l *link) Kill(orderly bool) {
	select {
	case <-l.killed:
	default:
		l.orderly.Store(orderly)
		close(l.killed)
	}
}
