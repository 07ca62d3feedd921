package queue

import (
	"bytes"
	"slices"

	pb "github.com/bossworker/bossworker/proto"
)

// A Filter selects jobs by their label, and by their state or status. Its zero value
// matches every job.
type Filter struct {
	// Labels, unless empty, are those of which a job must have one.
	Labels [][]byte
	// Unless both are empty, a job must be in one of the states, or have ended with
	// one of the statuses.
	States   []pb.State
	Statuses []pb.Status
}

// Unfinished matches the jobs that have no result.
var Unfinished = Filter{States: []pb.State{
	pb.State_STATE_BLOCKED, pb.State_STATE_SCHEDULED, pb.State_STATE_PAUSED, pb.State_STATE_READY, pb.State_STATE_RUNNING,
}}

func filterOf(f *pb.Filter) Filter {
	return Filter{Labels: f.GetLabels(), States: f.GetStates(), Statuses: f.GetStatuses()}
}

// Empty reports whether the filter matches every job.
func (f Filter) Empty() bool { return len(f.Labels) == 0 && f.anyState() }

func (f Filter) anyState() bool { return len(f.States)+len(f.Statuses) == 0 }

// AllowsLabel reports whether jobs with a label can match.
func (f Filter) AllowsLabel(label []byte) bool {
	return len(f.Labels) == 0 || slices.ContainsFunc(f.Labels, func(l []byte) bool { return bytes.Equal(l, label) })
}

// AllowsState reports whether unfinished jobs in a state can match.
func (f Filter) AllowsState(state pb.State) bool {
	return f.anyState() || slices.Contains(f.States, state)
}

// AllowsStatus reports whether jobs that have ended with a status can match.
func (f Filter) AllowsStatus(status pb.Status) bool {
	return f.AllowsState(pb.State_STATE_DONE) || slices.Contains(f.Statuses, status)
}

// AllowsUnfinished reports whether any job without a result can match.
func (f Filter) AllowsUnfinished() bool { return slices.ContainsFunc(Unfinished.States, f.AllowsState) }

// AllowsFinished reports whether any job with a result can match.
func (f Filter) AllowsFinished() bool {
	return f.AllowsState(pb.State_STATE_DONE) || len(f.Statuses) > 0
}

// Matches reports whether the jobs of a run, with its spec, match.
func (f Filter) Matches(r *pb.Run) bool {
	if !f.AllowsLabel(r.Spec.GetLabel()) {
		return false
	}
	if r.Outcome != nil {
		return f.AllowsStatus(r.Outcome.Failure.GetStatus())
	}
	return f.AllowsState(StateOf(r))
}
