// Package worker is the process that runs jobs: it receives them from the boss,
// claims each in the ledger, calls its handler, and reports the result.
//
// Applications do not import it; client.Main calls it.
package worker

import (
	"context"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/internal/clock"
	"github.com/bossworker/bossworker/internal/cstdio"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// A Handler runs one job. It appends the encoded output, if any, to dst.
type Handler func(ctx context.Context, input, dst []byte) ([]byte, error)

// A Task makes a handler for one goroutine, which may keep scratch space.
type Task func() Handler

// A Program is what an application has declared.
type Program struct {
	Tasks map[string]Task
	// Start runs once, before any job.
	Start func(ctx context.Context, setup *pb.Setup) error
	// Stop runs once, after the last job, unless the worker is killed.
	Stop func(ctx context.Context) error
	// Identify adds to a failure what lets the application recognise the error.
	Identify func(err error, failure *pb.Failure)
}

// self is this process's worker. It is set before the start hooks run, and is zero in
// an application.
var self struct {
	worker      *worker
	slot        int
	stopTimeout time.Duration
	recycler    recycler
	hasLogged   atomic.Bool
}

// start runs the start hooks, and says hello.
func (w *worker) start(setup *pb.Setup) {
	self.worker, self.slot, self.stopTimeout = w, int(setup.Slot), time.Duration(setup.StopTimeoutNs)
	w.maxMemory = setup.MaxMemory
	for _, limit := range []int64{setup.MaxMemory, setup.RecycleAbove} {
		if limit > 0 {
			// Garbage that the collector could have freed should not cost a job or a worker.
			debug.SetMemoryLimit(min(debug.SetMemoryLimit(-1), limit/4*3))
		}
	}
	hello := &pb.Hello{Version: wire.Version, Tasks: slices.Sorted(maps.Keys(w.Tasks)), Ledger: true, Batches: true, Stops: true, SharedMemory: w.arena != nil, Failure: goexit}
	defer w.reporter.send(&pb.WorkResponse{Hello: hello})
	hello.Failure = w.callHook(context.Background(), func(ctx context.Context) error {
		began := clock.Now()
		if err := w.Start(ctx, setup); err != nil {
			return err
		}
		return self.recycler.begin(setup.RecycleAbove, clock.Now()-began)
	})
}

// stop runs the stop hooks until their time is up, and reports what went wrong. The
// process should exit when it returns.
func (w *worker) stop() {
	ctx, cancel := context.WithTimeout(context.Background(), self.stopTimeout)
	defer cancel()
	done := make(chan *pb.Failure, 1)
	go func() {
		failure := goexit
		defer func() { done <- failure }()
		failure = w.callHook(ctx, w.Stop)
	}()
	var failure *pb.Failure
	select {
	case failure = <-done:
	case <-ctx.Done():
		failure = &pb.Failure{Message: fmt.Appendf(nil, "its stop hooks took longer than the StopTimeout of %v", self.stopTimeout)}
	}
	if failure != nil {
		w.logStopFailure(failure)
	}
	// The boss looks in a dead worker's ledger only for the results of jobs.
	if self.hasLogged.Load() {
		w.reporter.send(&pb.WorkResponse{Confirm: true})
	}
	cstdio.Flush()
}

func (w *worker) callHook(ctx context.Context, hook func(context.Context) error) *pb.Failure {
	_, failure := w.call(ctx, func(ctx context.Context, _, _ []byte) ([]byte, error) { return nil, hook(ctx) }, nil, nil)
	return failure
}
