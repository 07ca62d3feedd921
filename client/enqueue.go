package client

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/bossworker/bossworker/internal/codec"
	idspan "github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

var (
	// ErrNoQueue means that a pool came from Start, and so has no durable queue.
	ErrNoQueue = errors.New("the pool has no queue; Dial a daemon")
	// ErrUnknownJob means that an id was never given out, or its result has expired.
	ErrUnknownJob = errors.New("unknown job")
)

// A JobID names an enqueued job. A daemon never gives one out twice.
type JobID uint64

// A Filing says how a submission is kept.
type Filing struct {
	// Key makes it safe to submit again: for as long as jobs with this key are
	// kept, Enqueue returns their ids and adds nothing. At most 1 KiB.
	Key string
	// Label is what lists call the jobs. At most 4 KiB.
	Label string
	// Private inputs are never shown, and each is erased when its job ends.
	Private bool
}

func (p *Pool) connect(conn *grpc.ClientConn) {
	p.queue = &queueClient{QueueServiceClient: pb.NewQueueServiceClient(conn), source: rand.Uint64(), waiting: map[string][]*convoy{}}
}

// Enqueue hands jobs to a daemon for good: they outlive ctx, the pool and the
// daemon's process. It returns their ids once all are on disk; that takes a sync,
// so pass many inputs at a time (up to 256 MiB), or call it from many goroutines.
// After an error none was accepted, unless it came from ctx, matches [ErrClosed],
// or says that a cluster has not confirmed them: a Key settles that.
//
// Concurrency and Rate hold across all enqueued jobs of the task's name.
func (t Task[In, Out]) Enqueue(ctx context.Context, p *Pool, filing Filing, inputs ...In) ([]JobID, error) {
	switch {
	case p.queue == nil:
		return nil, ErrNoQueue
	case t.plan.failFast:
		return nil, errors.New("enqueued jobs stand alone, so FailFast does not apply to them")
	}
	values := &pb.Values{Sizes: make([]uint32, len(inputs))}
	var enc codec.Encoder
	for i := range inputs {
		data, err := t.in.Append(&enc, values.Data, &inputs[i])
		if err != nil {
			return nil, fmt.Errorf("input %d: %w", i, inputError(err))
		}
		if values.Sizes[i], values.Data = uint32(len(data)-len(values.Data)), data; len(data) > codec.MaxSize {
			return nil, errors.New("the inputs are larger than 256 MiB together; enqueue fewer at a time")
		}
	}
	spec := &pb.Spec{Steps: t.plan.wire(p.config.Timeout), Key: []byte(filing.Key), Label: []byte(filing.Label), Private: filing.Private}
	given, err := p.queue.enqueue(ctx, spec, values)
	if err != nil {
		return nil, queueError(ctx, err)
	}
	ids := make([]JobID, given.GetTo()-given.GetFrom())
	for i := range ids {
		ids[i] = JobID(given.From) + JobID(i)
	}
	return ids, nil
}

// Cancel ends enqueued jobs, and returns once their results are recorded. Those
// that have ended stay as they are. If an id is unknown, nothing is cancelled.
func (p *Pool) Cancel(ctx context.Context, ids ...JobID) error {
	if p.queue == nil {
		return ErrNoQueue
	}
	_, err := p.queue.Cancel(ctx, &pb.CancelRequest{Ids: spansOf(ids)})
	return queueError(ctx, err)
}

func spansOf(ids []JobID) []*pb.Span {
	var set idspan.Set
	for _, id := range ids {
		// The largest id of all is in no span, and as unknown as its neighbour.
		from := min(uint64(id), 1<<64-2)
		set.Add(idspan.Span{From: from, To: from + 1})
	}
	return set.Wire()
}

// A refusal has the daemon's words, and matches a sentinel.
type refusal struct {
	text string
	kind error
}

func (r refusal) Error() string { return r.text }
func (r refusal) Unwrap() error { return r.kind }

func queueError(ctx context.Context, err error) error {
	s := status.Convert(err)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return contextError(ctx)
	case s.Code() == codes.DeadlineExceeded:
		return context.DeadlineExceeded // the daemon's timer was a moment ahead
	case s.Code() == codes.NotFound:
		return refusal{s.Message(), ErrUnknownJob}
	case s.Code() == codes.FailedPrecondition:
		return refusal{s.Message(), ErrUnknownTask}
	case s.Code() == codes.Unavailable || s.Code() == codes.Canceled:
		return refusal{"the connection to the daemon has ended; the jobs that it accepted are kept", ErrClosed}
	default:
		return errors.New(s.Message())
	}
}
