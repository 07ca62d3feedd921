package queue

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// StateOf returns the state of a run's jobs.
func StateOf(r *pb.Run) pb.State {
	switch schedule := r.Schedule; {
	case r.Outcome != nil:
		return pb.State_STATE_DONE
	case r.Running:
		return pb.State_STATE_RUNNING
	case schedule.GetPaused():
		return pb.State_STATE_PAUSED
	case len(schedule.GetAwaited()) > 0:
		return pb.State_STATE_BLOCKED
	case schedule.GetDueNs() != 0:
		return pb.State_STATE_SCHEDULED
	default:
		return pb.State_STATE_READY
	}
}

// Leasable reports whether a run's jobs are ready, and no boss holds them.
func Leasable(r *pb.Run) bool { return !r.Leased && StateOf(r) == pb.State_STATE_READY }

// Priority returns the priority of a run's jobs, given the one in their spec.
func Priority(r *pb.Run, submitted int64) int64 {
	if r.Schedule != nil && r.Schedule.Priority != nil {
		return *r.Schedule.Priority
	}
	return submitted
}

// Awaited returns the dependencies that a run's jobs still wait for.
func Awaited(r *pb.Run) span.Set { return span.FromWire(r.Schedule.GetAwaited()) }

// rescheduled returns a copy of a run, with a copy of its schedule that change has set.
func rescheduled(r *pb.Run, change func(*pb.Schedule)) *pb.Run {
	schedule := new(pb.Schedule)
	if s := r.Schedule; s != nil {
		*schedule = pb.Schedule{
			DueNs: s.DueNs, Paused: s.Paused, Priority: s.Priority, Cancel: s.Cancel, Secret: s.Secret,
			After: s.After, AfterEnd: s.AfterEnd, Awaited: s.Awaited,
			FirstStep: s.FirstStep, DeferredStarts: s.DeferredStarts, Charged: s.Charged, LastFailure: s.LastFailure,
		}
	}
	change(schedule)
	next := span.Copy(r)
	next.Schedule = schedule
	if sameSchedule(schedule, noSchedule) {
		next.Schedule = nil
	}
	return next
}

// WithSecret returns a copy of a run whose jobs use the secret with a backend's number.
func WithSecret(r *pb.Run, number uint64) *pb.Run {
	return rescheduled(r, func(s *pb.Schedule) { s.Secret = number })
}

var noSchedule = new(pb.Schedule)

// sameSchedule is proto.Equal, which is too slow to call for every job.
func sameSchedule(a, b *pb.Schedule) bool {
	if a == b || a == nil || b == nil {
		return a == b
	}
	return a.DueNs == b.DueNs && a.Paused == b.Paused && a.Cancel == b.Cancel && a.Secret == b.Secret &&
		(a.Priority == nil) == (b.Priority == nil) && a.GetPriority() == b.GetPriority() &&
		a.FirstStep == b.FirstStep && a.DeferredStarts == b.DeferredStarts && a.Charged == b.Charged &&
		sameSpans(a.After, b.After) && sameSpans(a.AfterEnd, b.AfterEnd) && sameSpans(a.Awaited, b.Awaited) &&
		sameFailure(a.LastFailure, b.LastFailure)
}

func sameSpans(a, b []*pb.Span) bool {
	return slices.EqualFunc(a, b, func(x, y *pb.Span) bool { return x.From == y.From && x.To == y.To })
}

func sameFailure(a, b *pb.Failure) bool {
	return a == b || (bytes.Equal(a.GetMessage(), b.GetMessage()) && proto.Equal(a, b))
}
