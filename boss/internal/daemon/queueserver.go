package daemon

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/bossworker/bossworker/boss/internal/sched"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// The limits of a submission. Its spec is kept with each run of its jobs.
const (
	maxKey   = 1 << 10
	maxLabel = 4 << 10
)

const maxWorkers = 4096

// A queueServer answers clients' requests about the queue.
type queueServer struct {
	pb.UnimplementedQueueServiceServer
	daemon *Daemon
}

// Enqueue checks a submission, and stores it.
func (s queueServer) Enqueue(ctx context.Context, request *pb.EnqueueRequest) (*pb.EnqueueResponse, error) {
	spec, inputs := request.Spec, request.Inputs
	switch {
	case len(spec.GetSteps()) == 0 || span.Size(inputs.GetSizes()) != len(inputs.GetData()):
		return nil, status.Error(codes.InvalidArgument, "a submission needs a task, and inputs that match their sizes")
	case len(spec.Key) > maxKey || len(spec.Label) > maxLabel:
		return nil, status.Errorf(codes.InvalidArgument, "a key may have %d bytes and a label %d", maxKey, maxLabel)
	}
	if why := sched.TaskList(s.daemon.abilities.Load().GetTasks()).Missing(spec.Steps); why != "" {
		return nil, status.Error(codes.FailedPrecondition, why)
	}
	if len(inputs.GetSizes()) == 0 {
		return new(pb.EnqueueResponse), nil
	}
	spec.SubmittedNs = time.Now().UnixNano()
	return s.daemon.queue.Put(ctx, request)
}

// Find streams jobs, unless one of those named is unknown.
func (s queueServer) Find(request *pb.FindRequest, stream pb.QueueService_FindServer) error {
	if err := s.normalize(stream.Context(), &request.Ids); err != nil {
		return err
	}
	return s.daemon.queue.Find(stream.Context(), request, stream.Send)
}

// normalize sorts and merges ids, and checks that the queue has them all.
func (s queueServer) normalize(ctx context.Context, ids *[]*pb.Span) error {
	if len(*ids) == 0 {
		return nil
	}
	missing := span.FromWire(*ids)
	if *ids = missing.Wire(); len(missing) == 0 {
		return status.Error(codes.InvalidArgument, "the spans of ids are empty")
	}
	err := s.daemon.queue.Find(ctx, &pb.FindRequest{Ids: *ids}, func(found *pb.FindResponse) error {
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
func (s queueServer) Cancel(ctx context.Context, request *pb.CancelRequest) (*pb.CancelResponse, error) {
	if err := s.normalize(ctx, &request.Ids); err != nil || len(request.Ids) == 0 {
		return new(pb.CancelResponse), err
	}
	if err := s.daemon.queue.Cancel(ctx, span.FromWire(request.Ids), pb.Cause_CAUSE_CANCEL); err != nil {
		return nil, err
	}
	waiting := &pb.FindRequest{Ids: request.Ids, Unfinished: true, Wait: true}
	return new(pb.CancelResponse), s.daemon.queue.Find(ctx, waiting, func(*pb.FindResponse) error { return nil })
}

// Control changes the selected jobs.
func (s queueServer) Control(ctx context.Context, request *pb.ControlRequest) (*pb.ControlResponse, error) {
	if s.daemon.service == nil {
		return s.UnimplementedQueueServiceServer.Control(ctx, request)
	}
	return s.daemon.service.Control(ctx, request)
}

// SetPaused pauses or resumes the whole queue.
func (s queueServer) SetPaused(ctx context.Context, request *pb.SetPausedRequest) (*pb.SetPausedResponse, error) {
	if s.daemon.service == nil {
		return s.UnimplementedQueueServiceServer.SetPaused(ctx, request)
	}
	return s.daemon.service.SetPaused(ctx, request)
}

// Resize changes the number of this boss's workers.
func (s queueServer) Resize(ctx context.Context, request *pb.ResizeRequest) (*pb.ResizeResponse, error) {
	if request.Workers > maxWorkers {
		return nil, status.Errorf(codes.InvalidArgument, "a boss may have at most %d workers", maxWorkers)
	}
	return new(pb.ResizeResponse), s.daemon.call(ctx, resizeAsked{s.daemon, int(request.Workers)})
}

// Stop lets the running jobs finish, and then ends the boss.
func (s queueServer) Stop(ctx context.Context, request *pb.StopRequest) (*pb.StopResponse, error) {
	d := s.daemon
	if err := d.call(ctx, stopAsked{d}); err != nil {
		return nil, err
	}
	if limit := cmp.Or(request.DrainNs, d.config.DrainNs); limit > 0 {
		d.loop.PostAfter(time.Duration(limit), drainTimedOut{d})
	}
	return new(pb.StopResponse), nil
}

// Status describes the queue and this boss.
func (s queueServer) Status(ctx context.Context, _ *pb.StatusRequest) (*pb.StatusResponse, error) {
	summary, err := s.daemon.queue.Summary(ctx)
	if err != nil {
		return nil, err
	}
	response := &pb.StatusResponse{Queue: summary, Trouble: summary.Trouble}
	if trouble := s.daemon.committer.trouble.Load(); trouble != nil {
		response.Trouble = []byte(*trouble)
	}
	if err := s.daemon.call(ctx, statusAsked{s.daemon, response}); err != nil {
		return nil, err
	}
	return response, nil
}
