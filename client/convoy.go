package client

import (
	"context"
	"runtime"
	"sync"

	"google.golang.org/protobuf/proto"

	pb "github.com/bossworker/bossworker/proto"
)

// A queueClient is a pool's way to its daemon's queue. Submissions batch by
// themselves: small ones that are alike, and are made while one is under way, go
// together in the next call.
type queueClient struct {
	pb.QueueServiceClient
	source uint64

	mu      sync.Mutex
	waiting map[string][]*convoy // by encoded spec; there is an entry while a call is under way
}

// A convoy is the inputs of several submissions, and then their common answer.
type convoy struct {
	inputs pb.Values
	done   chan struct{}
	first  uint64
	err    error
}

// enqueue returns the span of the ids that the inputs were given.
func (q *queueClient) enqueue(ctx context.Context, spec *pb.Spec, inputs *pb.Values) (*pb.Span, error) {
	encoded, err := proto.Marshal(spec)
	if err != nil || ctx.Err() != nil || len(spec.Key) > 0 || len(inputs.Sizes) == 0 || len(inputs.Data) >= largeInput {
		return q.call(ctx, spec, inputs)
	}
	kind := string(encoded)
	c, offset := q.join(kind, inputs)
	if c == nil {
		defer q.dispatch(kind, spec)
		return q.call(ctx, spec, inputs)
	}
	select {
	case <-c.done:
		return &pb.Span{From: c.first + offset, To: c.first + offset + uint64(len(inputs.Sizes))}, c.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (q *queueClient) call(ctx context.Context, spec *pb.Spec, inputs *pb.Values) (*pb.Span, error) {
	response, err := q.Enqueue(ctx, &pb.EnqueueRequest{Spec: spec, Inputs: inputs, Source: q.source})
	return response.GetIds(), err
}

// join adds inputs to a convoy, and returns their position in it. If the way is
// clear it returns nil, and the caller must make its own call and then dispatch.
func (q *queueClient) join(kind string, inputs *pb.Values) (*convoy, uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	line, busy := q.waiting[kind]
	if !busy {
		q.waiting[kind] = nil
		return nil, 0
	}
	if len(line) == 0 || len(line[len(line)-1].inputs.Data) >= fullBatch {
		line = append(line, &convoy{done: make(chan struct{})})
		q.waiting[kind] = line
	}
	c := line[len(line)-1]
	offset := len(c.inputs.Sizes)
	c.inputs.Sizes, c.inputs.Data = append(c.inputs.Sizes, inputs.Sizes...), append(c.inputs.Data, inputs.Data...)
	return c, uint64(offset)
}

// dispatch sends the next convoy of a kind, or else clears the way.
func (q *queueClient) dispatch(kind string, spec *pb.Spec) {
	q.mu.Lock()
	defer q.mu.Unlock()
	line := q.waiting[kind]
	if len(line) == 0 {
		delete(q.waiting, kind)
		return
	}
	c := take(&line[0])
	q.waiting[kind] = line[1:]
	go func() {
		// It belongs to no one caller. The pool's end ends it.
		ids, err := q.call(context.Background(), spec, &c.inputs)
		c.first, c.err = ids.GetFrom(), err
		close(c.done)
		runtime.Gosched() // its callers may be back at once, in time for the next
		q.dispatch(kind, spec)
	}()
}
