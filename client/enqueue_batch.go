package client

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	idspan "github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

var errOutdated = errors.New("the daemon is older than this program; restart it with the new version")

// A queueClient is a pool's way to its daemon's queue. Submissions batch by
// themselves: small ones that are alike, and are made while one is under way, go
// together in the next call.
type queueClient struct {
	service pb.QueueServiceClient
	source  uint64
	// outdated means that the daemon is of the first release, which would ignore the newer
	// fields of a request instead of refusing them. It is set before Dial returns.
	outdated bool

	mu      sync.Mutex
	waiting map[string][]*enqueueBatch // by encoded spec; there is an entry while a call is under way
}

// An enqueueBatch is the inputs of several submissions, and then their common answer.
type enqueueBatch struct {
	inputs pb.Values
	done   chan struct{}
	first  uint64
	err    error
	// callers counts those that have not yet taken the answer, or given up.
	callers sync.WaitGroup
}

func (p *Pool) connect(conn *grpc.ClientConn) {
	p.queue = &queueClient{service: pb.NewQueueServiceClient(conn), source: rand.Uint64(), waiting: map[string][]*enqueueBatch{}}
}

// plain reports whether a request has nothing but a spec and inputs.
func plain(r *pb.EnqueueRequest) bool {
	return r.Attributes == nil && r.NotBeforeNs == 0 && len(r.More)+len(r.After)+len(r.AfterEnd)+len(r.Dependencies)+len(r.Secret) == 0
}

func (q *queueClient) enqueue(ctx context.Context, request *pb.EnqueueRequest) (*pb.EnqueueResponse, error) {
	if !plain(request) {
		if q.outdated {
			return nil, errOutdated
		}
		return q.call(ctx, request)
	}
	spec, inputs := request.Spec, request.Inputs
	encoded, err := proto.Marshal(spec)
	if err != nil || ctx.Err() != nil || len(spec.Key) > 0 || len(inputs.Sizes) == 0 || len(inputs.Data) >= largeInput {
		return q.call(ctx, request)
	}
	kind := string(encoded)
	batch, offset := q.join(kind, inputs)
	if batch == nil {
		defer q.dispatch(kind, spec)
		return q.call(ctx, request)
	}
	defer batch.callers.Done()
	select {
	case <-batch.done:
		first := batch.first + offset
		return &pb.EnqueueResponse{Ids: &pb.Span{From: first, To: first + uint64(len(inputs.Sizes))}}, batch.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (q *queueClient) call(ctx context.Context, request *pb.EnqueueRequest) (*pb.EnqueueResponse, error) {
	request.Source = q.source
	return q.service.Enqueue(ctx, request)
}

// join adds inputs to a batch, and returns their position in it. If no call is under
// way it returns nil, and the caller must make its own call and then dispatch.
func (q *queueClient) join(kind string, inputs *pb.Values) (*enqueueBatch, uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	batches, busy := q.waiting[kind]
	if !busy {
		q.waiting[kind] = nil
		return nil, 0
	}
	if len(batches) == 0 || len(batches[len(batches)-1].inputs.Data) >= fullBatch {
		batches = append(batches, &enqueueBatch{done: make(chan struct{})})
		q.waiting[kind] = batches
	}
	last := batches[len(batches)-1]
	last.callers.Add(1)
	offset := len(last.inputs.Sizes)
	last.inputs.Sizes = append(last.inputs.Sizes, inputs.Sizes...)
	last.inputs.Data = append(last.inputs.Data, inputs.Data...)
	return last, uint64(offset)
}

// dispatch sends the next batch of a kind, or else notes that no call is under way.
func (q *queueClient) dispatch(kind string, spec *pb.Spec) {
	q.mu.Lock()
	defer q.mu.Unlock()
	batches := q.waiting[kind]
	if len(batches) == 0 {
		delete(q.waiting, kind)
		return
	}
	batch := take(&batches[0])
	q.waiting[kind] = batches[1:]
	go func() {
		// It belongs to no one caller. The pool's end ends it.
		response, err := q.call(context.Background(), &pb.EnqueueRequest{Spec: spec, Inputs: &batch.inputs})
		batch.first, batch.err = response.GetIds().GetFrom(), err
		close(batch.done)
		// Its callers may be back at once. They then share the next call, and its sync.
		batch.callers.Wait()
		runtime.Gosched()
		q.dispatch(kind, spec)
	}()
}

func spansOf(ids []JobID) []*pb.Span {
	var spans []idspan.Span
	for _, id := range ids {
		// The largest id of all is in no span, and as unknown as its neighbour.
		from := min(uint64(id), 1<<64-2)
		if last := len(spans) - 1; last >= 0 && spans[last].To == from {
			spans[last].To++
		} else {
			spans = append(spans, idspan.One(from))
		}
	}
	return idspan.Collect(spans).Wire()
}

// idsOf lists the ids in spans, up to a number.
func idsOf(spans []*pb.Span, most int) (ids []JobID) {
	for _, s := range spans {
		for id := s.GetFrom(); id < s.GetTo() && len(ids) < most; id++ {
			ids = append(ids, JobID(id))
		}
	}
	return ids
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
	case s.Code() == codes.DeadlineExceeded && nearDeadline(ctx):
		return context.DeadlineExceeded // the daemon's timer was a moment ahead
	case s.Code() == codes.NotFound:
		return refusal{s.Message(), ErrUnknownJob}
	case s.Code() == codes.FailedPrecondition:
		return refusal{s.Message(), ErrUnknownTask}
	case s.Code() == codes.OutOfRange:
		return refusal{s.Message(), ErrUnsatisfiable}
	case s.Code() == codes.Unimplemented:
		return errOutdated
	case s.Code() == codes.Unavailable || s.Code() == codes.Canceled:
		return refusal{"the connection to the daemon has ended; the jobs that it accepted are kept", ErrClosed}
	default:
		return errors.New(s.Message())
	}
}

// nearDeadline reports whether ctx is about to reach its deadline.
func nearDeadline(ctx context.Context) bool {
	deadline, has := ctx.Deadline()
	return has && time.Until(deadline) < time.Second
}
