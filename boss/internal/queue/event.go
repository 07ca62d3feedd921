package queue

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// An Event is something that happens to unfinished jobs. Applying one twice in a
// row changes nothing more than applying it once.
type Event interface {
	// apply returns what becomes of a run, which it leaves as it is; or nil if nothing.
	apply(spec *pb.Spec, r *pb.Run) *pb.Run
}

// Lease gives ready jobs to a boss.
type Lease struct{}

func (Lease) apply(_ *pb.Spec, r *pb.Run) *pb.Run {
	if !Leasable(r) {
		return nil
	}
	next := span.Copy(r)
	next.Leased = true
	return next
}

// Mark records how often leased jobs may have started which step.
type Mark struct{ Run *pb.Run }

func (e Mark) apply(_ *pb.Spec, r *pb.Run) *pb.Run {
	if !r.Leased || r.Generation != e.Run.Generation {
		return nil
	}
	next := span.Copy(r)
	next.Step, next.Starts, next.StartedNs = e.Run.Step, e.Run.Starts, e.Run.StartedNs
	next.Running = inDoubt(next)
	if !next.Running {
		next.StartedNs = 0
	}
	if next.Step == r.Step && next.Starts == r.Starts && next.Running == r.Running {
		return nil
	}
	return next
}

// End gives jobs their result. Since they then leave the table, the first result
// stands. One from an earlier generation is dropped.
type End struct{ Run *pb.Run }

func (e End) apply(spec *pb.Spec, r *pb.Run) *pb.Run {
	if r.Generation != e.Run.Generation {
		return nil
	}
	result := ended(spec, r, part(e.Run, span.Of(r)).Outcome)
	result.Step, result.Starts = e.Run.Step, e.Run.Starts
	return result
}

// Defer ends the lease of a job that is to be tried again later.
type Defer struct {
	ID         uint64
	Generation uint32
	// Due is the earliest time for the next attempt.
	Due time.Time
	// The job goes on at Step, which it has started Starts times. Charged is how
	// many of those count against the step's attempts.
	Step, Starts, Charged uint32
	// Failure is how the last attempt ended. It is nil if there was none.
	Failure *pb.Failure
	// Input is that of Step, unless that is 0. The backend keeps it, as privately as
	// the job's own input, and leases the job with it from now on.
	Input []byte
}

func (e Defer) apply(spec *pb.Spec, r *pb.Run) *pb.Run {
	if !r.Leased || r.Generation != e.Generation {
		return nil
	}
	// Rounding up lets jobs that failed together share a run.
	due := e.Due.Add(time.Millisecond - 1).Truncate(time.Millisecond)
	next := rescheduled(r, func(s *pb.Schedule) {
		s.DueNs, s.LastFailure = due.UnixNano(), brief(e.Failure)
		s.FirstStep, s.DeferredStarts, s.Charged = e.Step, e.Starts, e.Charged
	})
	next.Step, next.Starts = e.Step, e.Starts
	return Release{}.apply(spec, next)
}

// brief returns the part of a failure that is kept during a back-off. A table is
// rewritten whole, so it must stay small.
func brief(f *pb.Failure) *pb.Failure {
	const longest = 512
	if f == nil {
		return nil
	}
	message := f.Message
	if len(message) > longest {
		message = []byte(strings.ToValidUTF8(string(message[:longest]), "") + "…")
	}
	return &pb.Failure{
		Status: f.Status, Message: message, Signal: f.Signal, ExitCode: f.ExitCode,
		Sentinels: f.Sentinels, OutOfMemory: f.OutOfMemory,
	}
}

// Release ends the lease of jobs that have no result: the boss has returned them,
// or it is gone. They wait again, unless they were cancelled meanwhile, or may have
// run and must not run again. For a backend that does not store its leases, it
// applies to jobs that are not leased too.
type Release struct{}

func (Release) apply(spec *pb.Spec, r *pb.Run) *pb.Run {
	switch cause := r.Schedule.GetCancel(); {
	case cause != pb.Cause_CAUSE_UNSPECIFIED:
		return stopped(spec, r, cause)
	case !mayStart(spec, r):
		message := "the boss stopped before it had the job's result, so the job may have run"
		return failed(spec, r, &pb.Failure{Status: pb.Status_STATUS_CRASHED, Message: []byte(message)})
	case !r.Leased:
		return nil
	}
	next := span.Copy(r)
	next.Leased, next.Running, next.StartedNs = false, false, 0
	return next
}

// Tick tells jobs that no boss holds what time it is. Those that are due stop
// waiting for that, and those past their deadline end.
type Tick struct{ Now time.Time }

func (e Tick) apply(spec *pb.Spec, r *pb.Run) *pb.Run {
	now, due := e.Now.UnixNano(), r.Schedule.GetDueNs()
	switch {
	case r.Leased:
		return nil
	case spec.DeadlineNs != 0 && spec.DeadlineNs <= now:
		return stopped(spec, r, pb.Cause_CAUSE_DEADLINE)
	case due != 0 && due <= now:
		return rescheduled(r, func(s *pb.Schedule) { s.DueNs = 0 })
	default:
		return nil
	}
}

// Cancel ends jobs. Leased ones are left for their boss to end, and end at the
// latest with their lease. The first cause stands.
type Cancel struct{ Cause pb.Cause }

func (e Cancel) apply(spec *pb.Spec, r *pb.Run) *pb.Run {
	switch {
	case !r.Leased:
		return stopped(spec, r, e.Cause)
	case r.Schedule.GetCancel() != pb.Cause_CAUSE_UNSPECIFIED:
		return nil
	default:
		return rescheduled(r, func(s *pb.Schedule) { s.Cancel = e.Cause })
	}
}

// Pause keeps jobs from being leased until they are resumed.
type Pause struct{}

func (Pause) apply(_ *pb.Spec, r *pb.Run) *pb.Run { return setPaused(r, true) }

// Resume undoes Pause.
type Resume struct{}

func (Resume) apply(_ *pb.Spec, r *pb.Run) *pb.Run { return setPaused(r, false) }

func setPaused(r *pb.Run, paused bool) *pb.Run {
	if r.Schedule.GetPaused() == paused {
		return nil
	}
	return rescheduled(r, func(s *pb.Schedule) { s.Paused = paused })
}

// Prioritize gives jobs a new priority. For leased ones, it counts from their next lease.
type Prioritize struct{ Priority int64 }

func (e Prioritize) apply(spec *pb.Spec, r *pb.Run) *pb.Run {
	if Priority(r, spec.Steps[0].Priority) == e.Priority {
		return nil
	}
	return rescheduled(r, func(s *pb.Schedule) { s.Priority = &e.Priority })
}

// Resolve tells blocked jobs how some of their dependencies have ended. A job keeps
// what it has learnt, so their results may expire afterwards.
type Resolve struct {
	OK, Failed span.Set
	// Gone jobs have been removed or have expired, so nobody knows how they ended.
	Gone span.Set
	// Generation, unless nil, limits the event to jobs of that generation. A backend
	// that reads results and applies the event in two steps needs it: a retry between
	// those makes the results stale.
	Generation *uint32
}

func (e Resolve) apply(spec *pb.Spec, r *pb.Run) *pb.Run {
	if e.Generation != nil && *e.Generation != r.Generation {
		return nil
	}
	concerned := func(s *pb.Span) bool { return e.Concerns(span.Span{From: s.From, To: s.To}) }
	if !slices.ContainsFunc(r.Schedule.GetAwaited(), concerned) {
		return nil
	}
	awaited := Awaited(r)
	ok, notOK, gone := awaited.And(e.OK), awaited.And(e.Failed), awaited.And(e.Gone)
	required := span.FromWire(r.Schedule.After)
	met := ok.Or(notOK.Or(gone).Minus(required))
	next := rescheduled(r, func(s *pb.Schedule) { s.Awaited = awaited.Minus(met).Wire() })
	if unmet := notOK.And(required); len(unmet) > 0 {
		return skipped(spec, next, fmt.Sprintf("job %d was not ok", unmet[0].From))
	}
	if unmet := gone.And(required); len(unmet) > 0 {
		return skipped(spec, next, fmt.Sprintf("the result of job %d is gone", unmet[0].From))
	}
	return next
}

// Concerns reports whether the event is about any of ids.
func (e Resolve) Concerns(ids span.Span) bool {
	return e.OK.Overlaps(ids) || e.Failed.Overlaps(ids) || e.Gone.Overlaps(ids)
}

// Add puts the jobs of a run into the event, if they have ended.
func (e *Resolve) Add(r *pb.Run) {
	switch {
	case r.Outcome == nil:
	case r.Outcome.Failure == nil:
		e.OK.Add(span.Of(r))
	default:
		e.Failed.Add(span.Of(r))
	}
}
