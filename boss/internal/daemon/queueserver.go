package daemon

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/bossworker/bossworker/boss/internal/sched"
	pb "github.com/bossworker/bossworker/proto"
)

const maxWorkers = 4096

// A queueServer answers clients' requests about the queue and about this boss. The
// queue's service does all that concerns jobs.
type queueServer struct {
	pb.UnimplementedQueueServiceServer
	daemon *Daemon
}

// Enqueue stores all of a request's jobs or none.
func (s queueServer) Enqueue(ctx context.Context, request *pb.EnqueueRequest) (*pb.EnqueueResponse, error) {
	return s.daemon.service.Enqueue(ctx, request)
}

// admit refuses jobs of a task that this boss's workers lack. Unless another boss might
// meet them, it also refuses needs that this one never can.
func (d *Daemon) admit(jobs *pb.Section) error {
	abilities := d.abilities.Load()
	why := sched.TaskList(abilities.GetTasks()).Missing(jobs.Spec.Steps)
	if why != "" {
		return status.Error(codes.FailedPrecondition, why)
	}
	if d.inCluster && slices.ContainsFunc(jobs.Spec.Steps, (*pb.Step).GetSticky) {
		why = sched.NoStickyInCluster
	}
	if !d.inCluster && abilities.GetCpus() > 0 {
		why = sched.Unmet(jobs.Attributes, abilities)
	}
	if why != "" {
		return status.Error(codes.OutOfRange, "a job can never start: "+why)
	}
	return nil
}

// Find streams the selected jobs.
func (s queueServer) Find(request *pb.FindRequest, stream pb.QueueService_FindServer) error {
	return s.daemon.service.Find(stream.Context(), request, stream.Send)
}

// Control changes the selected jobs.
func (s queueServer) Control(ctx context.Context, request *pb.ControlRequest) (*pb.ControlResponse, error) {
	return s.daemon.service.Control(ctx, request)
}

// Cancel ends jobs, and waits until their results are stored.
func (s queueServer) Cancel(ctx context.Context, request *pb.CancelRequest) (*pb.CancelResponse, error) {
	return s.daemon.service.Cancel(ctx, request)
}

// SetPaused pauses or resumes the whole queue.
func (s queueServer) SetPaused(ctx context.Context, request *pb.SetPausedRequest) (*pb.SetPausedResponse, error) {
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
	if request.DrainNs > 0 {
		d.loop.PostAfter(time.Duration(request.DrainNs), drainTimedOut{d})
	}
	return new(pb.StopResponse), nil
}

// Status describes the queue and this boss.
func (s queueServer) Status(ctx context.Context, _ *pb.StatusRequest) (*pb.StatusResponse, error) {
	d := s.daemon
	summary, err := d.service.Summary(ctx)
	if err != nil {
		return nil, err
	}
	response := &pb.StatusResponse{Queue: summary, Trouble: summary.Trouble}
	if trouble := d.committer.trouble.Load(); trouble != nil {
		response.Trouble = []byte(*trouble)
	}
	if err := d.call(ctx, statusAsked{d, response}); err != nil {
		return nil, err
	}
	return response, nil
}
