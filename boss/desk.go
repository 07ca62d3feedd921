package boss

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// The limits of a submission. Its spec is kept with each run of its jobs.
const (
	maxKey   = 1 << 10
	maxLabel = 4 << 10
)

// A desk answers clients' requests about the queue.
type desk struct {
	pb.UnimplementedQueueServiceServer
	*daemon
}

// Enqueue checks a submission, and stores it.
func (d desk) Enqueue(ctx context.Context, request *pb.EnqueueRequest) (*pb.EnqueueResponse, error) {
	spec, inputs := request.Spec, request.Inputs
	switch {
	case len(spec.GetSteps()) == 0 || span.Size(inputs.GetSizes()) != len(inputs.GetData()):
		return nil, status.Error(codes.InvalidArgument, "a submission needs a task, and inputs that match their sizes")
	case len(spec.Key) > maxKey || len(spec.Label) > maxLabel:
		return nil, status.Errorf(codes.InvalidArgument, "a key may have %d bytes and a label %d", maxKey, maxLabel)
	}
	if why := d.boss.unknown(spec.Steps); why != "" {
		return nil, status.Error(codes.FailedPrecondition, why)
	}
	if len(inputs.GetSizes()) == 0 {
		return new(pb.EnqueueResponse), nil
	}
	spec.SubmittedNs = time.Now().UnixNano()
	return d.queue.Put(ctx, request)
}

// Find streams jobs, unless one of those named is unknown.
func (d desk) Find(request *pb.FindRequest, stream pb.QueueService_FindServer) error {
	if err := d.normalize(stream.Context(), &request.Ids); err != nil {
		return err
	}
	return d.queue.Find(stream.Context(), request, stream.Send)
}

// normalize sorts and merges ids, and checks that the queue has them all.
func (d desk) normalize(ctx context.Context, ids *[]*pb.Span) error {
	if len(*ids) == 0 {
		return nil
	}
	missing := span.FromWire(*ids)
	if *ids = missing.Wire(); len(missing) == 0 {
		return status.Error(codes.InvalidArgument, "the spans of ids are empty")
	}
	err := d.queue.Find(ctx, &pb.FindRequest{Ids: *ids}, func(found *pb.FindResponse) error {
		for _, r := range found.Runs {
			missing.Remove(span.Of(r))
		}
		return nil
	})
	if err == nil && len(missing) > 0 {
		return status.Errorf(codes.NotFound, "job %d was never submitted, or its result has expired", missing[0].From)
	}
	return err
}

// Cancel ends jobs, and waits until their results are recorded.
func (d desk) Cancel(ctx context.Context, request *pb.CancelRequest) (*pb.CancelResponse, error) {
	if err := d.normalize(ctx, &request.Ids); err != nil || len(request.Ids) == 0 {
		return new(pb.CancelResponse), err
	}
	if err := d.queue.Cancel(ctx, span.FromWire(request.Ids), pb.Cause_CAUSE_CANCEL); err != nil {
		return nil, err
	}
	waiting := &pb.FindRequest{Ids: request.Ids, Unfinished: true, Wait: true}
	return new(pb.CancelResponse), d.queue.Find(ctx, waiting, func(*pb.FindResponse) error { return nil })
}

// Status describes the queue and this boss.
func (d desk) Status(ctx context.Context, _ *pb.StatusRequest) (*pb.StatusResponse, error) {
	summary, err := d.queue.Summary(ctx)
	if err != nil {
		return nil, err
	}
	response := &pb.StatusResponse{Queue: summary}
	if trouble := d.feed.recorder.trouble.Load(); trouble != nil {
		response.Trouble = []byte(*trouble)
	}
	if err := d.call(ctx, func() { d.describe(response) }); err != nil {
		return nil, err
	}
	return response, nil
}
