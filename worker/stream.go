package worker

import (
	"os"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/bossworker/bossworker/internal/clock"
	"github.com/bossworker/bossworker/internal/ledger"
	"github.com/bossworker/bossworker/internal/process"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

type worker struct {
	pb.UnimplementedWorkerServiceServer
	Program
	ledger    *ledger.Ledger
	reporter  *reporter
	runner    *runner
	maxMemory int64
	shared    sync.Map // number to *job, of the running jobs that share the process
}

// Main serves the boss until that kills this process or dies.
func Main(program Program) { process.Exit(serve(program)) }

func serve(program Program) error {
	process.KeepHeadroom(16 << 20)
	_, orphaned, err := process.Lifeline()
	if err != nil {
		return err
	}
	file := process.LedgerFile()
	w := &worker{Program: program}
	if w.ledger, err = ledger.Open(file); err != nil {
		return err
	}
	_ = file.Close()
	if err := process.Serve(func(s *grpc.Server) { pb.RegisterWorkerServiceServer(s, w) }); err != nil {
		return err
	}
	<-orphaned
	process.Family{Mark: process.OwnMark(), Sessions: []int{os.Getpid()}}.Sweep()
	return nil
}

// Work is the worker's one stream.
func (w *worker) Work(stream pb.WorkerService_WorkServer) error {
	w.reporter = newReporter(stream, w.ledger.Writer())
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
	duration := now - j.start
	// Whether the boss or the handler notices a timeout first makes no difference.
	if timeout := j.timeout(); timeout > 0 && duration >= timeout {
		output, failure = nil, timedOut
	}
	cleaned := j.end(failure == nil)
	record := ledger.Record{Kind: ledger.Result, Number: j.number, Start: j.start, Duration: duration, Body: output}
	waited, backlog = w.reporter.result(&record, failure, j.assignment.FailFast)
	return waited || cleaned, backlog
}
