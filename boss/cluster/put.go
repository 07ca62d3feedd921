package cluster

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	// Each priority of each task needs a consumer, with replicas of its own.
	maxPriority = 100
	// Inputs up to this size in all stay in their parts, which are often rewritten.
	maxInlineInputs = 32 << 10
	// How long storing one submission may take.
	puttingTime = 10 * time.Minute
)

// Put stores a submission as one part.
func (q *queue) Put(ctx context.Context, request *pb.EnqueueRequest) (*pb.EnqueueResponse, error) {
	request.Spec.Owner = 0
	small := mayBeLoose(request)
	if small {
		q.rush.enter()
		defer q.rush.leave()
	}
	for {
		var keySeq uint64
		if key := request.Spec.Key; len(key) > 0 {
			earlier, seq, err := q.lookUp(ctx, key)
			if keySeq = seq; err != nil {
				return nil, err
			} else if earlier != nil {
				return &pb.EnqueueResponse{Ids: earlier, Existing: true}, nil
			}
		}
		p, err := q.prepare(ctx, request)
		if err != nil {
			return nil, err
		}
		if err := q.accept(ctx, p, keySeq, small && q.rush.on() && q.loose.len() < mostLoose); err == nil {
			return &pb.EnqueueResponse{Ids: p.Submission}, nil
		} else if !errors.Is(err, errConflict) {
			return nil, err
		}
	}
}

// accept stores a submission's part, and its key in the place of the given record.
func (q *queue) accept(ctx context.Context, p *part, keySeq uint64, loose bool) (err error) {
	ctx, cancel := q.bound(ctx, q.patience())
	defer cancel()
	if loose {
		err = q.putLoose(ctx, p)
	} else {
		c := change{counts: counts{unfinished: int64(fromWire(p.Submission).Len())}}
		if len(p.Spec.Key) > 0 {
			c.replace(q.key(p.Spec.Key), keySeq, encode(p.Submission), 0)
		}
		q.enqueue(&c, p)
		err = q.commit(ctx, &c)
	}
	switch {
	case errors.Is(err, errInDoubt), err != nil && ctx.Err() != nil:
		return fmt.Errorf("NATS has not confirmed the jobs, which may yet be accepted with ids from %d: %s", p.Submission.From, err.Error())
	case errors.Is(err, errFull):
		return fmt.Errorf("the jobs were refused: %w", err)
	}
	return err
}

// lookUp returns the jobs that have a key, if any still exist, and its record's number.
func (q *queue) lookUp(ctx context.Context, key []byte) (*pb.Span, uint64, error) {
	m, err := q.last(ctx, q.stream, q.key(key))
	if m == nil {
		return nil, 0, err
	}
	ids := new(pb.Span)
	if err := decode(m, ids); err != nil {
		return nil, 0, err
	}
	exist, err := q.exist(ctx, fromWire(ids), true)
	if !exist {
		ids = nil
	}
	return ids, m.Sequence, err
}

// prepare numbers a submission's jobs, and returns the part that is to hold them.
func (q *queue) prepare(ctx context.Context, request *pb.EnqueueRequest) (*part, error) {
	spec := request.Spec
	if priority := spec.Steps[0].Priority; priority < -maxPriority || priority > maxPriority {
		return nil, fmt.Errorf("in a cluster a priority is from %d to %d, not %d", -maxPriority, maxPriority, priority)
	}
	if q.fullness.above(refusingLevel) {
		poke(q.fullness.stale) // there may be room by the next try
		return nil, q.errFull()
	}
	ctx, cancel := q.bound(ctx, puttingTime)
	defer cancel()
	ids, err := q.number(ctx, len(request.Inputs.Sizes), spec.Owner != 0)
	if err != nil {
		return nil, err
	}
	jobs := &pb.Run{Id: ids.From, Count: uint32(ids.Len()), Inputs: request.Inputs}
	p := &part{Part: &pb.Part{Spec: spec, Submission: toWire(ids), Runs: []*pb.Run{jobs}}}
	if inlineSize(jobs.Inputs) > maxInlineInputs {
		if p.Chunks, err = q.storeInputs(ctx, jobs); err != nil {
			return nil, err
		}
		jobs.Inputs = nil
	}
	return p, nil
}

func inlineSize(inputs *pb.Values) int { return len(inputs.Data) + len(inputs.Sizes) }

// number draws ids from a counter. Those of an answer that is lost stay unused.
func (q *queue) number(ctx context.Context, count int, owned bool) (span.Span, error) {
	subject, base := q.counters+"durable", uint64(0)
	if owned {
		subject, base = q.counters+"owned", firstOwnedID
	}
	last, err := persist(ctx, q, func(ctx context.Context) (uint64, error) {
		answer, err := q.js.PublishMsg(ctx, &nats.Msg{Subject: subject, Header: nats.Header{"Nats-Incr": {"+" + strconv.Itoa(count)}}})
		if err != nil {
			return 0, err
		}
		return strconv.ParseUint(answer.Value, 10, 51)
	})
	return span.Span{From: base + last + 1 - uint64(count), To: base + last + 1}, err
}
