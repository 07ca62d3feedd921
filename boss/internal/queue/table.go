package queue

import (
	"slices"
	"sort"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A Table is the state of some unfinished jobs that share a spec.
//
// Its runs are sorted and do not overlap. They may carry inputs and attributes, which
// then follow their jobs. A run is never changed once it is in a table, so a clone of
// the slice is a snapshot. A table is not safe for concurrent use.
type Table struct {
	Spec *pb.Spec
	Runs []*pb.Run
}

// A Transition is a change of some jobs. Both runs have the same ids. If To has an
// outcome, it is the jobs' result, and they have left their table.
type Transition struct{ From, To *pb.Run }

// Apply gives an event to the table's jobs among ids, and returns what changed, in
// the order of the ids.
func (t *Table) Apply(ids span.Span, event Event) (transitions []Transition) {
	from, to := t.overlapping(ids)
	if from == to {
		return nil
	}
	// The neighbours are included, so that runs that have become alike are joined.
	from, to = max(from-1, 0), min(to+1, len(t.Runs))
	replacement := make([]*pb.Run, 0, to-from+2)
	for _, r := range t.Runs[from:to] {
		whole := span.Of(r)
		affected := whole.And(ids)
		if affected.Len() == 0 {
			replacement = appendRun(replacement, r)
			continue
		}
		before := part(r, affected)
		after := event.apply(t.Spec, before)
		if after == nil {
			replacement = appendRun(replacement, r)
			continue
		}
		transitions = append(transitions, Transition{From: before, To: after})
		if whole.From < affected.From {
			replacement = appendRun(replacement, span.Cut(r, span.Span{From: whole.From, To: affected.From}))
		}
		if after.Outcome == nil {
			replacement = appendRun(replacement, after)
		}
		if affected.To < whole.To {
			replacement = appendRun(replacement, span.Cut(r, span.Span{From: affected.To, To: whole.To}))
		}
	}
	t.Runs = slices.Replace(t.Runs, from, to, replacement...)
	return transitions
}

// Insert adds jobs that are not in the table.
func (t *Table) Insert(r *pb.Run) {
	at, _ := t.overlapping(span.Of(r))
	from := max(at-1, 0)
	joined := appendRun(slices.Clone(t.Runs[from:at]), r)
	t.Runs = slices.Replace(t.Runs, from, at, joined...)
}

// Within returns the table's jobs among ids.
func (t *Table) Within(ids span.Span) []*pb.Run {
	from, to := t.overlapping(ids)
	runs := slices.Clone(t.Runs[from:to])
	if last := len(runs) - 1; last >= 0 {
		runs[0] = part(runs[0], ids)
		runs[last] = part(runs[last], ids)
	}
	return runs
}

// overlapping returns the positions of the runs that have any of ids.
func (t *Table) overlapping(ids span.Span) (from, to int) {
	from = sort.Search(len(t.Runs), func(i int) bool { return span.Of(t.Runs[i]).To > ids.From })
	if ids.Len() == 0 {
		return from, from
	}
	return from, sort.Search(len(t.Runs), func(i int) bool { return t.Runs[i].Id >= ids.To })
}

// part is span.Cut, but returns r itself if all its jobs are among ids.
func part(r *pb.Run, ids span.Span) *pb.Run {
	if whole := span.Of(r); whole.And(ids) == whole {
		return r
	}
	return span.Cut(r, ids)
}

// appendRun appends a run, or joins it to the last if they are alike.
func appendRun(runs []*pb.Run, r *pb.Run) []*pb.Run {
	last := len(runs) - 1
	if last < 0 || !joinable(runs[last], r) {
		return append(runs, r)
	}
	joined := span.Copy(runs[last])
	joined.Count += r.Count
	runs[last] = joined
	return runs
}

func joinable(a, b *pb.Run) bool {
	hasColumns := a.Inputs != nil || b.Inputs != nil || a.Attributes != nil || b.Attributes != nil
	return span.Of(a).To == b.Id && !hasColumns &&
		a.Generation == b.Generation && a.Step == b.Step && a.Starts == b.Starts &&
		a.Leased == b.Leased && a.Running == b.Running && a.StartedNs == b.StartedNs &&
		sameSchedule(a.Schedule, b.Schedule)
}

// Notify tells the boss that holds the jobs what the transition asks of it, if anything.
func (t Transition) Notify(consumer Consumer) {
	if !t.To.Leased {
		return
	}
	before, after := t.From.Schedule, t.To.Schedule
	if after.GetCancel() != before.GetCancel() {
		consumer.Cancel(span.Of(t.To), after.GetCancel())
	}
	if after.GetPaused() && !before.GetPaused() {
		consumer.Recall(span.Of(t.To))
	}
}
