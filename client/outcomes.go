package client

import (
	"cmp"
	"context"
	"fmt"

	"github.com/bossworker/bossworker/internal/codec"
	"github.com/bossworker/bossworker/internal/span"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// outcomes are the results, still encoded, of consecutive jobs that ended alike.
type outcomes struct {
	index, count int
	err          error
	outputs      wire.Batch // empty if they have none
	source       *source    // nil if they were ended in the application
}

// cut removes the first n outcomes and returns them.
func (o *outcomes) cut(n int) outcomes {
	front := *o
	front.count = n
	o.index, o.count = o.index+n, o.count-n
	if o.outputs.Len() > 0 {
		front.outputs = o.outputs.Cut(n)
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
	o := outcomes{index: int(r.Index), count: int(r.Count), outputs: outputs, source: &source{r, epoch}}
	steps, answered := g.plan.steps, span.Span{From: r.Index, To: r.Index + uint64(r.Count)}
	noneOrAll := func(n int) bool { return n == 0 || n == o.count }
	if int(r.Step) >= len(steps) || !noneOrAll(outputs.Len()) || !noneOrAll(len(r.Slots)) || !noneOrAll(len(r.StartsNs)) || len(r.StartsNs) != len(r.DurationsNs) ||
		!g.unanswered.Has(answered) {
		return wire.ErrMalformed
	}
	g.unanswered.Remove(answered)
	if r.Failure != nil {
		o.err = remoteError(r.Failure, steps[r.Step].task, int(r.Attempts), g.cause(r.Failure.Cause))
		if steps[r.Step].out != steps[len(steps)-1].out {
			o.outputs = wire.Batch{}
		}
	}
	g.deliver(o)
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
	case pb.Cause_CAUSE_UNSATISFIABLE:
		return ErrUnsatisfiable
	default:
		return nil
	}
}

// deliver passes outcomes on, behind any output that came before them.
func (g *group) deliver(o outcomes) {
	if o.err != nil {
		g.failed()
	}
	if g.output.printing {
		g.enqueueOutput(queued{results: o})
	} else {
		g.passToSink(o)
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

func (g *group) passToSink(o outcomes) {
	p := g.pool
	g.sink.collect(o)
	p.unfinished -= o.count
	p.ended[StatusOf(o.err)] += o.count
	g.pending -= o.count
	if g.pending == 0 {
		p.noteEmpty(g)
		p.finished.Broadcast()
		p.endIfFinished()
	}
}

// abandon ends the jobs that a boss which is gone has not answered.
func (g *group) abandon(err *JobError) {
	g.unwatch()
	for _, s := range take(&g.unanswered) {
		g.deliver(outcomes{index: int(s.From), count: int(s.Len()), err: err})
	}
}
