package daemon

// This file serves the backends that do not yet use the queue's state machine.

import (
	"slices"

	pb "github.com/bossworker/bossworker/proto"
)

func (c *consumer) endedByLegacyRules(r *pb.Run) bool {
	if c.daemon.service != nil || mayStart(r) {
		return false
	}
	failure := &pb.Failure{Status: pb.Status_STATUS_CRASHED, Message: []byte("the boss stopped before it had the job's result, so the job may have run")}
	c.end(&pb.Run{Id: r.Id, Count: r.Count, Step: r.Step, Starts: r.Starts, Outcome: &pb.Outcome{Failure: failure}})
	return true
}

func mayStart(r *pb.Run) bool {
	steps := r.Spec.Steps
	if int(r.Step) >= len(steps) || slices.ContainsFunc(steps[:r.Step], func(s *pb.Step) bool { return !s.Idempotent }) {
		return false
	}
	allowed := max(steps[r.Step].Attempts, 1)
	if steps[r.Step].Idempotent {
		allowed += 3
	}
	return r.Starts < allowed
}
