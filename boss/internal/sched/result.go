package sched

import (
	"cmp"
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

const (
	// Back-off doubles up to this, unless it began higher.
	maxBackoff = time.Minute
	// A result describes at most this many earlier attempts.
	maxHistory = 100
)

// A location says where jobs ran. It is zero for those that were not running.
type location struct {
	slot, pid int
	slots     []uint32 // replaces slot if several jobs have one each
}

// deliver gives jobs their one result.
func (s *Scheduler) deliver(b *batch, at location, outcome Report) {
	g := b.stage.group
	results := &pb.Results{
		Group: g.id, Index: b.index, Count: uint32(b.len()), Step: uint32(b.stage.step), Attempts: uint32(b.starts),
		Slot: uint32(at.slot), Slots: at.slots, Pid: int32(at.pid), CpuNs: int64(outcome.Usage.CPU), PeakMemory: outcome.Usage.PeakMemory,
		QueuedNs: int64(b.queuedAt),
		Failure:  outcome.Failure, Sizes: outcome.Values.Sizes, StartsNs: outcome.Starts, DurationsNs: outcome.Durations,
	}
	if b.history != nil {
		results.Earlier = b.history.attempts
	}
	g.client.Sink.Deliver(results, outcome.Values.Data)
	s.host.Release(b.inputs.Data)
	s.applyFailFast(g, outcome.Failure)
}

// applyFailFast follows each final failure of a job.
func (s *Scheduler) applyFailFast(g *Group, failure *pb.Failure) {
	if failure == nil || !g.failFast {
		return
	}
	cause := failure.Cause
	if cause == pb.Cause_CAUSE_UNSATISFIABLE {
		cause = pb.Cause_CAUSE_FAIL_FAST // it says nothing about the other jobs
	}
	s.Cancel(g, cmp.Or(cause, pb.Cause_CAUSE_FAIL_FAST))
}

// conclude acts on what the handlers of some jobs have returned.
func (s *Scheduler) conclude(b *batch, at location, outcome Report) {
	b.stage.task.observe(outcome)
	if outcome.Failure == nil {
		s.succeed(b, at, outcome)
	} else {
		s.fail(b, at, outcome)
	}
}

// succeed passes jobs on to their next step, or delivers their results.
func (s *Scheduler) succeed(b *batch, at location, outcome Report) {
	next := b.stage.next()
	if next == nil {
		s.deliver(b, at, outcome)
		return
	}
	s.host.Release(b.inputs.Data)
	s.enqueue(&batch{stage: next, id: b.id, index: b.index, inputs: outcome.Values, attributes: b.attributes, queuedAt: b.queuedAt})
}

func mayRetry(job *batch, failure *pb.Failure) bool {
	options := job.stage.options
	if failure.Permanent || failure.Cause != pb.Cause_CAUSE_UNSPECIFIED || options.Forwarded {
		return false
	}
	return failure.FreeAttempt || job.charged+1 < int(options.Attempts)
}

// fail retries a job whose attempt is over, or else delivers its failure.
func (s *Scheduler) fail(job *batch, at location, outcome Report) {
	if outcome.Failure.HoldKey {
		s.throttleKey(job, outcome)
	}
	if mayRetry(job, outcome.Failure) {
		s.retry(job, at, outcome)
	} else {
		s.deliver(job, at, outcome)
	}
}

// retry charges a job for an attempt, and queues it again after its back-off.
func (s *Scheduler) retry(job *batch, at location, outcome Report) {
	failure, st := outcome.Failure, job.stage
	job.remember(at, outcome)
	job.alone = job.alone || failure.OutOfMemory
	s.host.Release(outcome.Values.Data)
	wait := time.Duration(failure.RetryAfterNs)
	if !failure.FreeAttempt {
		job.charged++
		wait = max(wait, backoff(st.options, job.charged))
	}
	if wait <= 0 || st.group.stop != nil {
		s.enqueue(job)
		return
	}
	due := after(s.now, wait)
	switch {
	case job.sticky() && !st.group.recalled:
		// The later jobs of its key must stay behind it.
		s.delayKey(st.task.key(job.keys()[0]), due)
		s.enqueue(job)
	case st.group.client.Recorder != nil:
		s.giveBack(job, wait)
	default:
		s.parkUntil(job, due)
	}
}

// backoff returns the wait after the given number of failed attempts.
func backoff(options *pb.Step, failures int) time.Duration {
	wait := time.Duration(options.BackoffNs)
	for n := 1; n < failures && wait > 0 && wait < maxBackoff; n++ {
		wait = min(2*wait, maxBackoff)
	}
	return wait
}

func (b *batch) remember(at location, outcome Report) {
	h := &history{last: outcome.Failure}
	if b.history != nil {
		h.attempts = b.history.attempts[max(0, len(b.history.attempts)+1-maxHistory):]
	}
	if len(outcome.Starts) > 0 {
		h.attempts = append(h.attempts, &pb.Attempt{
			StartNs: outcome.Starts[0], DurationNs: outcome.Durations[0], Slot: uint32(at.slot), Status: outcome.Failure.Status,
		})
	}
	b.history = h
}
