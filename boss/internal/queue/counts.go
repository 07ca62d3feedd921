package queue

import (
	pb "github.com/bossworker/bossworker/proto"
)

// Statuses is the number of ways in which a job can end, ok among them.
const Statuses = int(pb.Status_STATUS_SKIPPED) + 1

// LabelsShown is the most labels whose progress a summary gives.
const LabelsShown = 20

// Counts are numbers of jobs, or changes in those.
type Counts struct {
	// Unfinished is indexed by state, and Ended by status.
	Unfinished [pb.State_STATE_DONE]int64
	Ended      [Statuses]int64
}

// Add counts the jobs of a run.
func (c *Counts) Add(r *pb.Run) { *c.counter(r) += int64(r.Count) }

// Remove undoes Add.
func (c *Counts) Remove(r *pb.Run) { *c.counter(r) -= int64(r.Count) }

// Move counts a transition.
func (c *Counts) Move(t Transition) {
	c.Remove(t.From)
	c.Add(t.To)
}

// TotalUnfinished returns the number of jobs that have no result.
func (c *Counts) TotalUnfinished() (total int64) {
	for _, n := range c.Unfinished {
		total += n
	}
	return total
}

// AddTo adds the counts, or changes, to a label's progress.
func (c *Counts) AddTo(progress *pb.Progress) {
	progress.Unfinished += uint64(c.TotalUnfinished()) // a negative change wraps round to a subtraction
	progress.Ended = append(progress.Ended, make([]uint64, max(Statuses-len(progress.Ended), 0))...)
	for status, n := range c.Ended {
		progress.Ended[status] += uint64(n)
	}
}

func (c *Counts) counter(r *pb.Run) *int64 {
	if r.Outcome == nil {
		return &c.Unfinished[StateOf(r)]
	}
	status := uint(r.Outcome.Failure.GetStatus())
	return &c.Ended[min(status, uint(Statuses-1))]
}

// Summary returns the counts as a client sees them.
func (c *Counts) Summary() *pb.Summary {
	in := func(state pb.State) uint64 { return uint64(max(c.Unfinished[state], 0)) }
	s := &pb.Summary{
		Running: in(pb.State_STATE_RUNNING), Blocked: in(pb.State_STATE_BLOCKED),
		Scheduled: in(pb.State_STATE_SCHEDULED), Paused: in(pb.State_STATE_PAUSED),
	}
	s.Queued = in(pb.State_STATE_READY) + s.Blocked + s.Scheduled + s.Paused
	for _, n := range c.Ended {
		s.Ended = append(s.Ended, uint64(max(n, 0)))
	}
	return s
}
