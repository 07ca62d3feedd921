package sched

import (
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

// Back-off doubles up to this, unless it began higher.
const maxBackoff = time.Minute

// A retry is a job that waits for its next attempt to be due.
type retry struct {
	*run
	timer timer
}

func (s *Scheduler) mayRetry(a *attempt, failure *pb.Failure) bool {
	return !failure.Permanent && a.charged+1 < int(a.stage.Attempts)
}

// fail retries a job whose attempt is over, or else delivers its failure.
func (s *Scheduler) fail(a *attempt, outcome Report) {
	if s.mayRetry(a, outcome.Failure) {
		s.rest(a.run, outcome.Failure)
	} else {
		s.deliver(a.run, a.slot, outcome)
	}
}

// rest charges a job for an attempt, and queues it again after its back-off.
func (s *Scheduler) rest(r *run, failure *pb.Failure) {
	r.charged++
	r.last = failure
	wait := time.Duration(r.stage.BackoffNs)
	for n := 1; n < r.charged && wait > 0 && wait < maxBackoff; n++ {
		wait = min(2*wait, maxBackoff)
	}
	wait = max(wait, time.Duration(failure.RetryAfterNs))
	g := r.stage.group
	if wait <= 0 || g.stop != nil {
		s.enqueue(r)
		return
	}
	resting := &retry{run: r}
	resting.timer.fire = func() { s.enqueue(s.wake(resting)) }
	s.set(&resting.timer, after(s.now, wait))
	if g.resting == nil {
		g.resting = map[uint64]*retry{}
	}
	g.resting[r.index] = resting
	s.queued++
}

// wake ends a job's rest.
func (s *Scheduler) wake(resting *retry) *run {
	s.unset(&resting.timer)
	delete(resting.stage.group.resting, resting.index)
	s.queued--
	return resting.run
}

// crashed ends an attempt whose worker died with the given number of jobs
// running. Idempotent ones run again in half the company, free of charge, so
// that in the end only the culprit fails.
func (s *Scheduler) crashed(a *attempt, failure *pb.Failure, company int) {
	s.release(a)
	switch {
	case a.abandoned:
	case a.stage.shared() && a.stage.Idempotent && company > 1 && a.company != 1:
		a.company = company / 2
		s.enqueue(a.run)
	default:
		s.fail(a, s.cutShort(a, failure))
	}
}
