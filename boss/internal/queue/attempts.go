package queue

import (
	"slices"
	"time"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// How often an idempotent job starts again after its boss died, beyond Attempts.
const idempotentReruns = 3

// FirstStep returns the step at which a run's jobs go on when they are leased. Their
// input to a later step is stored only at a back-off, so a chain that loses its lease
// repeats the steps since then.
func FirstStep(r *pb.Run) uint32 { return r.Schedule.GetFirstStep() }

// inDoubt reports whether jobs may have started since they were submitted or deferred.
func inDoubt(r *pb.Run) bool {
	return r.Step > FirstStep(r) || r.Starts > r.Schedule.GetDeferredStarts()
}

// NeedsRelease reports whether [Release] could change stored jobs whose boss is gone.
func NeedsRelease(r *pb.Run) bool { return r.Leased || inDoubt(r) }

// usedAttempts returns how many starts of the step that jobs have reached count
// against its attempts.
func usedAttempts(r *pb.Run) uint32 {
	if r.Step != FirstStep(r) {
		return r.Starts
	}
	deferred := r.Schedule.GetDeferredStarts()
	return r.Schedule.GetCharged() + max(r.Starts, deferred) - deferred
}

// mayStart reports whether jobs that no boss runs any more may start again.
func mayStart(spec *pb.Spec, r *pb.Run) bool {
	if int(r.Step) >= len(spec.Steps) || FirstStep(r) > r.Step {
		return false
	}
	if !inDoubt(r) {
		return true
	}
	repeated := spec.Steps[FirstStep(r):r.Step]
	if slices.ContainsFunc(repeated, func(s *pb.Step) bool { return !s.Idempotent }) {
		return false
	}
	step := spec.Steps[r.Step]
	allowed := max(step.Attempts, 1)
	if step.Idempotent {
		allowed += idempotentReruns
	}
	return usedAttempts(r) < allowed
}

// Charged returns how many attempts leased jobs have used up. For an idempotent
// step, the start that a lost lease cut short is free.
func Charged(leased *pb.Run) uint32 {
	used := usedAttempts(leased)
	if used > 0 && inDoubt(leased) && leased.Spec.Steps[FirstStep(leased)].Idempotent {
		return used - 1
	}
	return used
}

// NewMark returns the mark of some jobs of a leased run, which have now started a
// step so many times.
func NewMark(leased *pb.Run, ids span.Span, step, starts uint32, now time.Time) *pb.Run {
	if step > FirstStep(leased) && inDoubt(leased) {
		// The chain has begun again, which must not reset the count.
		starts = max(starts, leased.Starts+1)
	}
	return &pb.Run{
		Id: ids.From, Count: uint32(ids.Len()), Generation: leased.Generation,
		Step: step, Starts: starts, StartedNs: now.UnixNano(),
	}
}
