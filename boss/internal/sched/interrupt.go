package sched

// This file stops running jobs, at their timeouts or from outside.

import (
	"fmt"
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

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
		outcome.Usage = a.usage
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
	return Report{Failure: failure, Starts: []int64{int64(a.start)}, Durations: []int64{int64(s.now - a.start)}, Usage: a.usage}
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
	if why := a.stopFor; why != nil {
		a.returning = false
		if why.Status != pb.Status_STATUS_TIMEOUT {
			s.endRunning(a, why)
			return
		}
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
	if awaited := s.awaitResult(a, failure); !awaited {
		s.end(a, failure, mayRetry(a.job, failure))
	}
}

// endRunning ends a job from outside.
func (s *Scheduler) endRunning(a *attempt, why *pb.Failure) {
	switch {
	case a.pending == nil:
		if awaited := s.awaitResult(a, why); !awaited {
			s.end(a, stopped(a.job, why), false)
		}
	case a.retries:
		a.job.remember(a.location(), Report{Failure: a.pending.Failure})
		s.end(a, stopped(a.job, why), false)
	case a.job.stage.group.closed || a.overdue || !a.job.stage.options.AwaitStop:
		s.resolvePending(a)
	}
}

// end stops a running job. A retry always waits until the handler has stopped, and
// a result does if the job's step asks for that.
func (s *Scheduler) end(a *attempt, failure *pb.Failure, retries bool) {
	outcome, st := s.cutShort(a, failure), a.job.stage
	a.pending, a.retries = &outcome, retries
	a.awaitsDeath = st.options.AwaitDeath && failure.Status == pb.Status_STATUS_TIMEOUT
	s.resume(a, forMemory|byClient) // or it could not stop
	if !a.abandoned {
		a.abandoned = true
		a.worker.abandoned++
		a.worker.process.Interrupt(a.number)
		s.set(&a.timer, after(s.now, s.grace(st)))
	}
	switch {
	case retries:
	case (st.options.AwaitStop || a.awaitsDeath) && !st.group.closed && !a.overdue:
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
	if !a.retries && !a.awaitsDeath {
		s.resolvePending(a)
	}
	if w.sharing() {
		s.vacate(w)
		s.takeBack(w)
	}
}

// applyLateCancel keeps a job that was cancelled as it returned from going on.
func (s *Scheduler) applyLateCancel(a *attempt) {
	if a.stopFor == nil || a.stopFor.Status == pb.Status_STATUS_TIMEOUT {
		return
	}
	if job := s.removeWaiting(a.job.stage.group, a.job.index); job != nil {
		s.endWaiting(job, a.stopFor)
	}
}

// awaitResult puts off the stopping of a job that is returning, and reports whether it has.
func (s *Scheduler) awaitResult(a *attempt, why *pb.Failure) bool {
	if !a.returning || a.job.stage.group.closed {
		return false
	}
	if a.stopFor == nil {
		s.resume(a, forMemory|byClient)
		s.set(&a.timer, after(s.now, max(s.config.GraceNs, int64(leastReturnTime))))
	}
	a.stopFor = why
	return true
}

// How long a returning job's result may take, even if the pool allows no grace.
const leastReturnTime = time.Second
