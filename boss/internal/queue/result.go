package queue

import (
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// ended returns a run's result. It keeps what a retry needs, and no private input.
func ended(spec *pb.Spec, r *pb.Run, outcome *pb.Outcome) *pb.Run {
	result := &pb.Run{
		Id: r.Id, Count: r.Count, Attributes: r.Attributes,
		Generation: r.Generation, Step: r.Step, Starts: r.Starts, Outcome: outcome,
	}
	if !spec.Private {
		result.Inputs = r.Inputs
	}
	if s := r.Schedule; s != nil && (s.Priority != nil || len(s.After)+len(s.AfterEnd) > 0) {
		result.Schedule = &pb.Schedule{Priority: s.Priority, After: s.After, AfterEnd: s.AfterEnd, Awaited: s.Awaited}
	}
	return result
}

func failed(spec *pb.Spec, r *pb.Run, failure *pb.Failure) *pb.Run {
	return ended(spec, r, &pb.Outcome{Failure: failure})
}

// stopped returns the result of jobs that are cancelled while no worker runs them.
func stopped(spec *pb.Spec, r *pb.Run, cause pb.Cause) *pb.Run {
	status := pb.Status_STATUS_SKIPPED
	if r.Starts > 0 || r.Step > 0 {
		status = pb.Status_STATUS_CANCELLED
	}
	return failed(spec, r, &pb.Failure{Status: status, Cause: cause})
}

// skipped returns the result of jobs that have a dependency that cannot be met.
func skipped(spec *pb.Spec, r *pb.Run, why string) *pb.Run {
	return failed(spec, r, &pb.Failure{Status: pb.Status_STATUS_SKIPPED, Cause: pb.Cause_CAUSE_DEPENDENCY, Message: []byte(why)})
}

// Unreadable returns the event that fails jobs whose input or secret is damaged or lost.
func Unreadable(r *pb.Run, cause error) End {
	outcome := &pb.Outcome{Failure: failureWith("the job's input cannot be read: " + cause.Error())}
	return End{&pb.Run{Id: r.Id, Count: r.Count, Generation: r.Generation, Step: r.Step, Starts: r.Starts, Outcome: outcome}}
}

// Unstorable returns the failure that takes the place of a result that can never be stored.
func Unstorable(result *pb.Run, cause error) *pb.Run {
	failure := span.Copy(result)
	failure.Outcome.Outputs = nil
	failure.Outcome.Failure = failureWith("the job ran, but its result cannot be stored: " + cause.Error())
	return failure
}

func failureWith(message string) *pb.Failure {
	return &pb.Failure{Status: pb.Status_STATUS_FAILED, Message: []byte(message)}
}

// A Retry asks for finished jobs to be run again.
type Retry struct {
	// Secret is the new secret of those jobs whose spec has one.
	Secret []byte
	// Gone are dependencies that no longer exist.
	Gone span.Set
}

// Reopen returns finished jobs as their next generation, which has all its attempts
// left. It waits for all its dependencies anew, since they may have been retried too.
// It goes on without one that is gone, unless it needs that one to be ok and never saw it
// so. That one may have failed, so it stays awaited, and [Resolve] skips the jobs again.
func Reopen(result *pb.Run, retry Retry) *pb.Run {
	fresh := &pb.Run{
		Id: result.Id, Count: result.Count, Inputs: result.Inputs, Attributes: result.Attributes,
		Generation: result.Generation + 1, Schedule: result.Schedule,
	}
	met := retry.Gone.Minus(unmet(result))
	return rescheduled(fresh, func(s *pb.Schedule) { s.Awaited = dependencies(s).Minus(met).Wire() })
}

// dependencies returns those of both kinds.
func dependencies(s *pb.Schedule) span.Set {
	return span.FromWire(s.GetAfter()).Or(span.FromWire(s.GetAfterEnd()))
}
