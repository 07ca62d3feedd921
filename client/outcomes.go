package client

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/bossworker/bossworker/internal/codec"
	"github.com/bossworker/bossworker/internal/span"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// A Result is the outcome of one job.
type Result[In, Out any] struct {
	In In
	// Out may come with an error that the handler returned.
	Out Out
	// Err is nil, or a [*JobError].
	Err error
	// Index is the job's position in its call or group, from 0.
	Index int
	// Start, Duration and Slot describe the last attempt. They are zero if the job
	// was not running when it ended.
	Start    time.Time
	Duration time.Duration
	Slot     int
	// Attempts is how often the job started; in a chain, its last step.
	Attempts int
}

// Status says how the job ended.
func (r Result[In, Out]) Status() Status { return StatusOf(r.Err) }

// outcomes are the results, still encoded, of consecutive jobs that ended alike.
type outcomes struct {
	index, count      int
	err               error
	outputs           wire.Batch // empty if they have none
	starts, durations []int64    // likewise
	epoch             int64
	slot, attempts    int
}

// cut removes the first n outcomes and returns them.
func (o *outcomes) cut(n int) outcomes {
	front := *o
	front.count = n
	o.index, o.count = o.index+n, o.count-n
	if o.outputs.Len() > 0 {
		front.outputs = o.outputs.Cut(n)
	}
	if len(o.starts) > 0 {
		o.starts, o.durations = o.starts[n:], o.durations[n:]
	}
	return front
}

// output removes the first job's output and returns it, if there is one.
func (o *outcomes) output() []byte {
	if o.outputs.Len() == 0 {
		return nil
	}
	return o.outputs.Pop()
}

// decode fills *out from a job's output, and returns the job's error.
func decode[Out any](c codec.Codec[Out], p *plan, d *codec.Decoder, output []byte, jobErr error, out *Out) error {
	if jobErr != nil && len(output) == 0 {
		return jobErr
	}
	if err := c.Decode(d, output, out); err != nil {
		take(out)
		return cmp.Or[error](jobErr, localError(StatusFailed, p.steps[len(p.steps)-1].task, fmt.Errorf("decoding the output: %w", err)))
	}
	return jobErr
}

func (g *group) receiveResults(r *pb.Results, outputs wire.Batch, epoch int64) error {
	o := outcomes{
		index: int(r.Index), count: int(r.Count), outputs: outputs, starts: r.StartsNs, durations: r.DurationsNs,
		epoch: epoch, slot: int(r.Slot), attempts: int(r.Attempts),
	}
	steps, answered := g.plan.steps, span.Span{From: r.Index, To: r.Index + uint64(r.Count)}
	noneOrAll := func(n int) bool { return n == 0 || n == o.count }
	if int(r.Step) >= len(steps) || !noneOrAll(outputs.Len()) || !noneOrAll(len(o.starts)) || len(o.starts) != len(o.durations) ||
		!g.away.Has(answered) {
		return wire.ErrMalformed
	}
	g.away.Remove(answered)
	if r.Failure != nil {
		o.err = remoteError(r.Failure, steps[r.Step].task, o.attempts, g.cause(r.Failure.Cause))
		if steps[r.Step].out != steps[len(steps)-1].out {
			o.outputs = wire.Batch{}
		}
	}
	g.settle(o)
	return nil
}

// cause returns the error for what stopped a job, if anything did.
func (g *group) cause(cause pb.Cause) error {
	switch cause {
	case pb.Cause_CAUSE_CANCEL:
		return cmp.Or(g.stop, context.Canceled)
	case pb.Cause_CAUSE_DEADLINE:
		// The boss's timer may be a moment ahead of the context's.
		_ = g.stopped()
		g.cancel(context.DeadlineExceeded)
		return g.stop
	case pb.Cause_CAUSE_FAIL_FAST:
		return ErrFailFast
	case pb.Cause_CAUSE_CLOSED:
		return ErrClosed
	case pb.Cause_CAUSE_NO_WORKERS:
		return ErrNoWorkers
	case pb.Cause_CAUSE_UNKNOWN_TASK:
		return ErrUnknownTask
	default:
		return nil
	}
}

// settle passes outcomes on, behind any output that came before them.
func (g *group) settle(o outcomes) {
	if o.err != nil {
		g.failed()
	}
	if g.printing {
		g.queue(printJob{outcomes: o})
	} else {
		g.handOver(o)
	}
}

// failed notes that one of the group's jobs was not ok.
func (g *group) failed() {
	if g.failFast && g.interruption() == nil {
		g.cancel(ErrFailFast)
	}
}

// failedToDecode is failed, for a caller without the lock.
func (g *group) failedToDecode() {
	g.pool.mu.Lock()
	defer g.pool.mu.Unlock()
	g.failed()
}

func (g *group) handOver(o outcomes) {
	p := g.pool
	g.sink.collect(o)
	p.unfinished -= o.count
	if g.pending -= o.count; g.pending == 0 {
		p.drain(g)
		p.finished.Broadcast()
		p.endIfFinished()
	}
}

// abandon ends the jobs that a boss which is gone has not answered.
func (g *group) abandon(err *JobError) {
	g.unwatch()
	for _, s := range take(&g.away) {
		g.settle(outcomes{index: int(s.From), count: int(s.Len()), err: err})
	}
}
