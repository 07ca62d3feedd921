package worker

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/bossworker/bossworker/internal/clock"
	"github.com/bossworker/bossworker/internal/ledger"
	"github.com/bossworker/bossworker/internal/process"
	"github.com/bossworker/bossworker/internal/shm"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

type worker struct {
	pb.UnimplementedWorkerServiceServer
	Program
	ledger    *ledger.Ledger
	arena     *shm.Arena // nil if large values travel in messages
	reporter  *reporter
	runner    *runner
	maxMemory int64
	shared    sync.Map // number to *job, of the running jobs that share the process
}

// Main serves the boss until that kills this process or dies.
func Main(program Program) { process.Exit(serve(program)) }

func serve(program Program) error {
	process.KeepHeadroom(16 << 20)
	if _, _, err := process.Parent(); err != nil {
		return err
	}
	file := process.LedgerFile()
	shared, err := ledger.Open(file)
	if err != nil {
		return err
	}
	_ = file.Close()
	process.OnOrphaned(shared.RefuseClaims)
	w := &worker{Program: program, ledger: shared, arena: shm.Inherit(process.ArenaFile())}
	if err := process.Serve(func(s *grpc.Server) { pb.RegisterWorkerServiceServer(s, w) }); err != nil {
		return err
	}
	select {} // package process ends a worker whose boss has gone
}

// Arena returns the shared memory for the output of a job, given the very context that
// its Handler got. It is nil outside a worker.
func Arena(ctx context.Context) *shm.Arena {
	if j, ok := ctx.(*job); ok {
		return j.worker.arena
	}
	return nil
}

// Work is the worker's one stream.
func (w *worker) Work(stream pb.WorkerService_WorkServer) error {
	w.reporter = newReporter(stream, w.ledger.Writer(), w.arena)
	w.runner = newRunner(w)
	for {
		request, err := stream.Recv()
		if err == nil {
			err = w.handle(request)
		}
		if err != nil {
			return err
		}
	}
}

func (w *worker) handle(request *pb.WorkRequest) error {
	if request.Setup != nil {
		go w.start(request.Setup)
	}
	var queue []*assignment
	for _, a := range request.Assignments {
		inputs, err := wire.BatchOf(request.Payloads, a.Payload, a.Sizes)
		if err != nil {
			return err
		}
		if a.Shared {
			w.share(a, inputs.Data)
		} else {
			queue = append(queue, &assignment{a, inputs})
		}
	}
	w.runner.add(queue)
	for _, number := range request.Interrupts {
		if j := w.find(number); j != nil {
			j.interrupt()
		}
	}
	for _, number := range request.Credits {
		if j := w.find(number); j != nil {
			nudge(j.state().credit)
		}
	}
	w.reporter.loans.Settle(request.Retained)
	if request.Stop {
		go func() {
			w.stop()
			process.Exit(nil)
		}()
	}
	if request.Confirmed {
		nudge(w.reporter.confirmed)
	}
	if request.Ping {
		go w.reporter.send(new(pb.WorkResponse))
	}
	return nil
}

// find returns the running job with the given number, or nil.
func (w *worker) find(number uint64) *job {
	if j := w.runner.current.Load(); j != nil && j.number == number {
		return j
	}
	if j, ok := w.shared.Load(number); ok {
		return j.(*job)
	}
	return nil
}

// share starts a job at once, on a goroutine of its own.
func (w *worker) share(a *pb.Assignment, input []byte) {
	j := &job{worker: w, assignment: a, number: a.Number, start: clock.Now()}
	if !w.ledger.Claim(j.number, j.start) {
		return
	}
	w.shared.Store(j.number, j)
	go func() {
		var output []byte
		failure := goexit
		defer func() {
			w.finish(j, clock.Now(), output, failure)
			w.shared.Delete(j.number)
			w.reporter.flushSoon()
		}()
		output, failure = w.call(j, w.handler(a.Task), input, nil)
	}()
}

// nudge leaves a token in a channel with room for one.
func nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// finish ends a job and records its result. It returns whether it may have had
// to wait, and how many bytes of the outbox are unsent.
func (w *worker) finish(j *job, now time.Duration, output []byte, failure *pb.Failure) (waited bool, backlog int) {
	start, kept, failure := w.conclude(j, now, output, failure)
	if kept == nil {
		shm.Release(output)
	}
	cleaned := j.end(failure == nil)
	w.reportUsage(j, now)
	record := ledger.Record{Kind: ledger.Result, Number: j.number, Start: start, Duration: now - start, Body: kept}
	waited, backlog = w.reporter.result(&record, failure, j.assignment.FailFast)
	return waited || cleaned, backlog
}
