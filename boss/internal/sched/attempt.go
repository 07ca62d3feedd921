package sched

import (
	"fmt"
	"math"
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

// An attempt is one job that a worker is known to have started, until its
// handler has returned or its process has died. Most jobs never become one:
// their result is the first news of them.
type attempt struct {
	job        *batch
	assignment *assignment
	worker     *Worker
	number     uint64
	start      time.Duration
	timer      timer // its timeouts; once abandoned, the end of its grace

	lastSign     time.Duration // of life: its start, some output or a heartbeat
	awaitsCredit bool          // it may be silent only because its output is unread

	abandoned bool // it was told to stop, and what it returns no longer counts
	overdue   bool // and its grace is over
	// The outcome of an abandoned attempt, while its retry or its result waits for
	// the handler to stop.
	pending *Report
	retries bool
}

func (a *attempt) location() location { return location{a.assignment.slot, a.worker.pid} }

// noteClaims notes that a worker has claimed every job below next, by the given time.
func (s *Scheduler) noteClaims(w *Worker, next uint64, started time.Duration) {
	for w.claimed < next {
		a := &attempt{worker: w, number: w.claimed}
		a.assignment = w.popAhead(1)
		a.job = a.assignment.jobs
		a.job.starts++
		a.start = min(max(started, a.assignment.sentAt), s.now)
		a.lastSign = a.start
		a.timer.fire = func() { s.expire(a) }
		s.setTimeout(a)
		g := a.job.stage.group
		if g.running == nil {
			g.running = map[uint64]*attempt{}
		}
		g.running[a.job.index] = a
		w.running[a.number] = a
		s.noteProgress(w)
	}
}

const never = time.Duration(math.MaxInt64)

// timeouts returns when an attempt will have run, and been silent, for too long.
func (a *attempt) timeouts() (running, silent time.Duration) {
	running, silent = never, never
	options := a.job.stage.options
	if options.TimeoutNs > 0 {
		running = after(a.start, options.TimeoutNs)
	}
	if options.StallTimeoutNs > 0 {
		silent = after(a.lastSign, options.StallTimeoutNs)
	}
	return running, silent
}

func (s *Scheduler) setTimeout(a *attempt) {
	if at := min(a.timeouts()); at != never {
		s.set(&a.timer, at)
	}
}

// returned ends an attempt whose handler has returned.
func (s *Scheduler) returned(a *attempt, outcome Report) {
	s.release(a)
	switch {
	case a.abandoned:
		s.host.Release(outcome.Values.Data)
	case outcome.Failure == nil:
		s.succeed(a.job, a.location(), outcome)
	default:
		a.job.stage.task.observe(outcome)
		if outcome.Failure.Status == pb.Status_STATUS_TIMEOUT {
			outcome.Failure = timedOut(a)
		}
		s.fail(a.job, a.location(), outcome)
	}
}

// crashed ends an attempt whose worker died with the given number of jobs running.
// Idempotent ones are rerun in groups that halve each time, without being charged,
// until the job that crashes runs alone.
func (s *Scheduler) crashed(a *attempt, failure *pb.Failure, coTenants int) {
	s.release(a)
	job := a.job
	switch {
	case a.abandoned:
	case job.stage.shared() && job.stage.options.Idempotent && coTenants > 1 && job.maxCoTenants != 1:
		job.maxCoTenants = coTenants / 2
		s.enqueue(job)
	default:
		s.fail(job, a.location(), s.cutShort(a, failure))
	}
}

// release forgets an attempt that is over, and resolves what waited for that.
func (s *Scheduler) release(a *attempt) {
	w := a.worker
	s.unset(&a.timer)
	delete(w.running, a.number)
	s.unassign(w, a.assignment, true)
	w.lastProgress, w.slow = s.now, false
	if a.overdue {
		w.overdue--
	}
	if a.abandoned {
		w.abandoned--
		s.resolvePending(a)
	} else {
		delete(a.job.stage.group.running, a.job.index)
	}
}

// resolvePending retries an abandoned job or gives it its result, if it has neither.
func (s *Scheduler) resolvePending(a *attempt) {
	outcome := a.pending
	if outcome == nil {
		return
	}
	a.pending = nil
	delete(a.job.stage.group.running, a.job.index)
	if a.retries {
		s.retry(a.job, a.location(), *outcome)
	} else {
		s.deliver(a.job, a.location(), *outcome)
	}
}

func timedOut(a *attempt) *pb.Failure {
	options := a.job.stage.options
	message := fmt.Appendf(nil, "timed out after %v", time.Duration(options.TimeoutNs))
	if running, silent := a.timeouts(); silent < running && !a.returnedLate() {
		message = fmt.Appendf(nil, "timed out after %v without output or a heartbeat", time.Duration(options.StallTimeoutNs))
	}
	return &pb.Failure{Status: pb.Status_STATUS_TIMEOUT, Message: message}
}

// returnedLate reports whether it was the worker that noticed the timeout.
func (a *attempt) returnedLate() bool { return a.worker.running[a.number] != a }

// cutShort is the outcome of an attempt that did not report one itself.
func (s *Scheduler) cutShort(a *attempt, failure *pb.Failure) Report {
	return Report{Failure: failure, Starts: []int64{int64(a.start)}, Durations: []int64{int64(s.now - a.start)}}
}

// expire is an attempt's timer. It takes back the worker's other jobs and then
// reads the outbox: a result found there stands, and otherwise a kill can hit
// no job but this one.
func (s *Scheduler) expire(a *attempt) {
	w := a.worker
	if w.sharing() {
		s.poll(w)
	} else {
		s.takeBack(w)
	}
	if w.running[a.number] != a {
		return
	}
	if a.abandoned {
		s.graceOver(a)
		return
	}
	// A handler restarts its clock by moving the time in the ledger, which is in the
	// future while the clock is stopped.
	if !w.sharing() && w.ledger != nil {
		a.start = max(a.start, min(w.lastStart, s.now))
		a.lastSign = max(a.lastSign, a.start)
	}
	if a.awaitsCredit {
		a.lastSign = s.now
	}
	if min(a.timeouts()) > s.now {
		s.setTimeout(a)
		return
	}
	failure := timedOut(a)
	s.end(a, failure, mayRetry(a.job, failure))
}

// endRunning ends a job from outside.
func (s *Scheduler) endRunning(a *attempt, why *pb.Failure) {
	switch {
	case a.pending == nil:
		s.end(a, stopped(a.job, why), false)
	case a.retries:
		a.job.remember(a.location(), Report{Failure: a.pending.Failure})
		s.end(a, stopped(a.job, why), false)
	case a.job.stage.group.closed:
		s.resolvePending(a)
	}
}

// end stops a running job. A retry always waits until the handler has stopped, and
// a result does if the job's step asks for that.
func (s *Scheduler) end(a *attempt, failure *pb.Failure, retries bool) {
	outcome, st := s.cutShort(a, failure), a.job.stage
	a.pending, a.retries = &outcome, retries
	if !a.abandoned {
		a.abandoned = true
		a.worker.abandoned++
		a.worker.process.Interrupt(a.number)
		s.set(&a.timer, after(s.now, s.grace(st)))
	}
	switch {
	case retries:
	case st.options.AwaitStop && !st.group.closed && !a.overdue:
		s.applyFailFast(st.group, failure)
	default:
		s.resolvePending(a)
	}
}

func (s *Scheduler) grace(st *stage) int64 {
	if st.options.GraceNs > 0 && !st.group.poolGrace {
		return st.options.GraceNs
	}
	return s.config.GraceNs
}

// graceOver gives up on the worker of a job that would not stop. Supervise kills it
// when it has nothing else left to finish.
func (s *Scheduler) graceOver(a *attempt) {
	w := a.worker
	a.overdue = true
	w.overdue++
	w.life.stuck = true
	if !a.retries {
		s.resolvePending(a)
	}
	if w.sharing() {
		s.vacate(w)
		s.takeBack(w)
	}
}
