package worker

import (
	"cmp"
	"context"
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
	shared    *sharedJobs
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

// Destination returns where a job's output goes if it is large, given the very context
// that its Handler got. It is nil outside a worker that has shared memory.
func Destination(ctx context.Context) shm.Packer {
	if j, ok := ctx.(*job); ok && j.worker.arena != nil {
		return (*largeOutput)(j)
	}
	return nil
}

// largeOutput is a job whose handler has returned a large value.
type largeOutput job

// Pack first tells the boss that the handler has returned. A timeout or a cancel
// during the copy then waits for the result, and does not take it.
func (j *largeOutput) Pack(dst []byte, v shm.Value) ([]byte, error) {
	j.returned = clock.Now()
	j.worker.reporter.record(&ledger.Record{Kind: ledger.Returning, Number: j.number, Start: j.start})
	return j.worker.arena.Pack(dst, v)
}

// Work is the worker's one stream.
func (w *worker) Work(stream pb.WorkerService_WorkServer) error {
	w.reporter = newReporter(stream, w.ledger.Writer(), w.arena)
	w.runner = newRunner(w)
	w.shared = &sharedJobs{worker: w, claimed: map[uint64]*job{}}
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
			w.shared.add(&assignment{a, inputs})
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
			notify(j.state().credit)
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
		notify(w.reporter.confirmed)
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
	return w.shared.find(number)
}

// notify leaves a token in a channel with room for one.
func notify(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// finish ends a job and records its result. It returns whether it may have had
// to wait, and how many bytes of the outbox are unsent.
func (w *worker) finish(j *job, now time.Duration, output []byte, failure *pb.Failure) (waited bool, backlog int) {
	start, kept, failure := w.conclude(j, cmp.Or(j.returned, now), output, failure)
	if kept == nil {
		shm.Release(output)
	}
	cleaned := j.end(failure == nil)
	w.reportUsage(j, now)
	record := ledger.Record{Kind: ledger.Result, Number: j.number, Start: start, Duration: now - start, Body: kept}
	waited, backlog = w.reporter.result(&record, failure, j.assignment.FailFast)
	return waited || cleaned, backlog
}
