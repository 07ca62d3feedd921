package queue

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A selection is the jobs that a control request names.
type selection struct {
	all span.Set
	// applicable are those that the action would change.
	applicable span.Set
}

// Control changes the jobs that a request selects.
func (s *Service) Control(ctx context.Context, request *pb.ControlRequest) (*pb.ControlResponse, error) {
	applies := applicability(request)
	if applies == nil {
		return nil, status.Error(codes.InvalidArgument, "this daemon does not know the action; it may be older than the client")
	}
	if _, shared := s.backend.(SharedBackend); shared && request.Action == pb.Action_ACTION_RETRY {
		// Dependents that are yet to be skipped must be, or the retry would miss them.
		if err := Unblock(ctx, s.backend, span.Set{span.All}); err != nil {
			return nil, err
		}
	}
	selected, err := s.selectJobs(ctx, request, applies)
	if err != nil {
		return nil, err
	}
	changed, err := s.act(ctx, request, selected)
	if err != nil {
		return nil, err
	}
	return &pb.ControlResponse{Changed: changed.Wire(), Unchanged: selected.all.Minus(changed).Wire()}, nil
}

// Cancel ends jobs, and waits until their results are recorded.
func (s *Service) Cancel(ctx context.Context, request *pb.CancelRequest) (*pb.CancelResponse, error) {
	_, err := s.Control(ctx, &pb.ControlRequest{Ids: request.Ids, Action: pb.Action_ACTION_CANCEL})
	return new(pb.CancelResponse), err
}

// SetPaused pauses or resumes the whole queue.
func (s *Service) SetPaused(ctx context.Context, request *pb.SetPausedRequest) (*pb.SetPausedResponse, error) {
	return new(pb.SetPausedResponse), s.backend.SetPaused(ctx, request.Paused)
}

// eventOf returns the event that carries out an action on unfinished jobs, or nil.
func eventOf(request *pb.ControlRequest) Event {
	switch request.Action {
	case pb.Action_ACTION_PAUSE:
		return Pause{}
	case pb.Action_ACTION_RESUME:
		return Resume{}
	case pb.Action_ACTION_PRIORITIZE:
		return Prioritize{request.Priority}
	default:
		return nil
	}
}

// applicability returns a test for the jobs that an action changes, or nil if it is unknown.
func applicability(request *pb.ControlRequest) func(*pb.Run) bool {
	if event := eventOf(request); event != nil {
		return func(r *pb.Run) bool { return r.Outcome == nil && event.apply(r.Spec, r) != nil }
	}
	switch request.Action {
	case pb.Action_ACTION_CANCEL:
		return func(r *pb.Run) bool { return r.Outcome == nil }
	case pb.Action_ACTION_RETRY:
		return func(r *pb.Run) bool { return r.Outcome != nil }
	case pb.Action_ACTION_REMOVE:
		return func(r *pb.Run) bool { return !r.Running }
	default:
		return nil
	}
}

func (s *Service) selectJobs(ctx context.Context, request *pb.ControlRequest, applies func(*pb.Run) bool) (selected selection, err error) {
	filter := filterOf(request.Filter)
	if len(request.Ids) == 0 && filter.Empty() && !request.All {
		return selected, nil
	}
	ids, err := s.requested(ctx, request.Ids)
	if err != nil {
		return selected, err
	}
	err = eachRun(ctx, s.backend, Query{IDs: ids, Filter: filter}, func(r *pb.Run) {
		selected.all.Add(span.Of(r))
		if applies(r) {
			selected.applicable.Add(span.Of(r))
		}
	})
	return selected, err
}

// act carries out a request, and returns the jobs that it changed.
func (s *Service) act(ctx context.Context, request *pb.ControlRequest, selected selection) (span.Set, error) {
	ids := selected.applicable
	switch {
	case len(ids) == 0:
		return nil, nil
	case request.Action == pb.Action_ACTION_RETRY:
		return s.retry(ctx, ids, request)
	case request.DryRun:
		return ids, nil
	case request.Action == pb.Action_ACTION_CANCEL:
		return ids, s.cancel(ctx, ids)
	case request.Action == pb.Action_ACTION_REMOVE:
		if err := s.cancel(ctx, ids); err != nil {
			return nil, err
		}
		return s.backend.Delete(ctx, ids)
	default:
		return s.backend.Update(ctx, ids, eventOf(request))
	}
}

// cancel ends jobs, and waits for the results of those that are leased.
func (s *Service) cancel(ctx context.Context, ids span.Set) error {
	if _, err := s.backend.Update(ctx, ids, Cancel{pb.Cause_CAUSE_CANCEL}); err != nil {
		return err
	}
	var leased span.Set
	err := eachRun(ctx, s.backend, Query{IDs: ids, Filter: Unfinished}, func(r *pb.Run) { leased.Add(span.Of(r)) })
	if err != nil || len(leased) == 0 {
		return err
	}
	return s.backend.Follow(ctx, leased, Detail{}, func(Page) error { return nil })
}
