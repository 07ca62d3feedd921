package sched

import (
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

	usage  Usage
	growth growth
	// While it is suspended for either reason, its clocks stand still.
	suspendedAt  time.Duration
	suspendedFor time.Duration // in all
	suspendedBy  reason

	lastSign     time.Duration // of life: its start, some output or a heartbeat
	awaitsCredit bool          // it may be silent only because its output is unread

	// Its handler has returned. If it is then to be stopped, its result has the grace
	// to arrive, and stands if it does.
	returning bool
	stopFor   *pb.Failure

	abandoned bool // it was told to stop, and what it returns no longer counts
	overdue   bool // and its grace is over
	// The outcome of an abandoned attempt, while its retry or its result waits for
	// the handler to stop.
	pending *Report
	retries bool
	// The outcome waits even past the grace, since another boss will act on it.
	awaitsDeath bool
}

func (a *attempt) location() location { return a.assignment.location(a.worker.pid) }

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
		s.sampleSoon()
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
		running = after(a.start+a.suspendedFor, options.TimeoutNs)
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
	outcome.Usage = a.usage
	if outcome.Failure.GetStatus() == pb.Status_STATUS_TIMEOUT {
		outcome.Failure = timedOut(a)
	}
	if a.abandoned {
		s.host.Release(outcome.Values.Data)
	} else {
		s.conclude(a.job, a.location(), outcome)
	}
	s.applyLateCancel(a)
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
	s.applyLateCancel(a)
}

// release forgets an attempt that is over, and resolves what waited for that.
func (s *Scheduler) release(a *attempt) {
	w := a.worker
	s.resume(a, forMemory|byClient)
	s.unset(&a.timer)
	delete(w.running, a.number)
	a.assignment.peak = a.growth.peak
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
