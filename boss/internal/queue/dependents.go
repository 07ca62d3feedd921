package queue

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// This file follows dependencies across jobs. Since a job's dependencies have lower
// ids than it has, one pass in the order of ids reaches the end of any chain.

// retry runs finished jobs again, with the dependents that were skipped for them.
// It changes nothing if any of those cannot run.
func (s *Service) retry(ctx context.Context, ids span.Set, request *pb.ControlRequest) (span.Set, error) {
	if err := checkSecret(request.Secret); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	ids, err := s.withSkippedDependents(ctx, ids)
	if err != nil {
		return nil, err
	}
	var refusal error
	var all []span.Span
	err = eachRun(ctx, s.backend, Query{IDs: ids}, func(r *pb.Run) {
		all = append(all, dependencies(r.Schedule)...)
		switch {
		case refusal != nil:
		case r.Spec.Private:
			refusal = status.Errorf(codes.InvalidArgument, "job %d cannot run again: its input was private, and was erased when it ended", r.Id)
		case r.Spec.HasSecret && len(request.Secret) == 0 && !request.DryRun:
			refusal = status.Errorf(codes.InvalidArgument, "job %d cannot run again without a new secret: its own was erased when it ended", r.Id)
		}
	})
	switch {
	case err != nil:
		return nil, err
	case refusal != nil:
		return nil, refusal
	case request.DryRun:
		return ids, nil
	}
	gone, err := missingJobs(ctx, s.backend, span.Collect(all).Minus(ids))
	if err != nil {
		return nil, err
	}
	return s.backend.Retry(ctx, ids, Retry{Secret: request.Secret, Gone: gone})
}

// withSkippedDependents adds the jobs that were skipped while they waited for any of
// ids, or for each other. It leaves out one that also needs a job whose result is gone,
// and may have been a failure.
func (s *Service) withSkippedDependents(ctx context.Context, ids span.Set) (span.Set, error) {
	var skipped []*pb.Run
	var needed []span.Span
	later := Query{IDs: span.Set{{From: ids[0].From + 1, To: span.All.To}}, Filter: Filter{Statuses: []pb.Status{pb.Status_STATUS_SKIPPED}}}
	err := eachRun(ctx, s.backend, later, func(r *pb.Run) {
		if r.Outcome.Failure.Cause == pb.Cause_CAUSE_DEPENDENCY {
			skipped = append(skipped, &pb.Run{Id: r.Id, Count: r.Count, Schedule: r.Schedule})
			needed = append(needed, unmet(r)...)
		}
	})
	if err != nil {
		return nil, err
	}
	gone, err := missingJobs(ctx, s.backend, span.Collect(needed))
	var added span.Set
	for _, r := range skipped {
		needs := unmet(r)
		if len(needs.And(gone)) == 0 && len(needs.And(ids))+len(needs.And(added)) > 0 {
			added.Add(span.Of(r))
		}
	}
	return ids.Or(added), err
}

// unmet returns the jobs that a run needs to be ok, and does not know to be.
func unmet(r *pb.Run) span.Set { return Awaited(r).And(span.FromWire(r.Schedule.GetAfter())) }

// Unblock reads the dependencies of the blocked jobs among ids, and applies [Resolve]
// for those that have ended. It is for a backend that cannot do that in the write that
// ends a job. Any number of bosses may call it at any time.
func Unblock(ctx context.Context, backend Backend, ids span.Set) error {
	var blocked []*pb.Run
	var awaited []span.Span
	waiting := Filter{States: []pb.State{pb.State_STATE_BLOCKED, pb.State_STATE_PAUSED}}
	err := eachRun(ctx, backend, Query{IDs: ids, Filter: waiting}, func(r *pb.Run) {
		if len(r.Schedule.GetAwaited()) > 0 {
			blocked = append(blocked, r)
			awaited = append(awaited, Awaited(r)...)
		}
	})
	if err != nil {
		return err
	}
	// The dependencies are read second, so a retry in between shows in the generation.
	event, err := resolve(ctx, backend, span.Collect(awaited))
	if err != nil {
		return err
	}
	affected := map[uint32]span.Set{} // by generation
	var skipped span.Set
	for _, r := range blocked {
		next := event.apply(r.Spec, r)
		if next == nil {
			next = Resolve{Failed: skipped}.apply(r.Spec, r)
		}
		if next == nil {
			continue
		}
		if next.Outcome != nil {
			skipped.Add(span.Of(r))
		}
		sameGeneration := affected[r.Generation]
		sameGeneration.Add(span.Of(r))
		affected[r.Generation] = sameGeneration
	}
	event.Failed = event.Failed.Or(skipped)
	for generation, ids := range affected {
		event.Generation = &generation
		if _, err := backend.Update(ctx, ids, event); err != nil {
			return err
		}
	}
	return nil
}

// resolve returns what is known now of how some jobs have ended.
func resolve(ctx context.Context, backend Backend, ids span.Set) (event Resolve, err error) {
	var found span.Set
	err = eachRun(ctx, backend, Query{IDs: ids}, func(r *pb.Run) {
		found.Add(span.Of(r))
		event.Add(r)
	})
	event.Gone = ids.Minus(found)
	return event, err
}
