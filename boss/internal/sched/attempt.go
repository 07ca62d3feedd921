package sched

import (
	"fmt"
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

// An attempt is one job that a worker is known to have started, until its
// handler has returned or its process has died. Most jobs never become one:
// their result is the first news of them.
type attempt struct {
	*flight
	worker *Worker
	number uint64
	start  time.Duration
	timer  timer // its timeout; once abandoned, the end of its grace

	abandoned bool // it was told to stop, and what it reports no longer counts
	overdue   bool // and its grace is over
	// The timeout of an abandoned attempt whose retry waits for it to be dead.
	pending *pb.Failure
}

// advance notes that a worker has claimed every job below next, by the given time.
func (s *Scheduler) advance(w *Worker, next uint64, started time.Duration) {
	for w.claimed < next {
		a := &attempt{worker: w, number: w.claimed}
		a.flight = w.popAhead(1)
		a.starts++
		a.start = min(max(started, a.sentAt), s.now)
		a.timer.fire = func() { s.expire(a) }
		if a.stage.TimeoutNs > 0 {
			s.set(&a.timer, after(a.start, a.stage.TimeoutNs))
		}
		g := a.stage.group
		if g.running == nil {
			g.running = map[uint64]*attempt{}
		}
		g.running[a.index], w.running[a.number] = a, a
		s.progressed(w)
	}
}

func (s *Scheduler) absorb(w *Worker, reports []Report) error {
	for i := range reports {
		if err := s.absorbOne(w, &reports[i]); err != nil {
			return err
		}
	}
	if len(reports) > 0 && w.state == ready && !w.sharing() && !w.suspect {
		s.unset(&w.timer)
		if len(w.ahead) > 0 {
			s.set(&w.timer, s.now+w.ahead[0].within(patience))
		}
	}
	return nil
}

func (s *Scheduler) absorbOne(w *Worker, r *Report) error {
	for len(r.Starts) > 0 {
		if r.Number >= w.sent {
			return errImpossible
		}
		if r.Number == w.claimed && r.Failure == nil && r.Output == nil {
			f := w.popAhead(min(len(r.Starts), w.ahead[0].Len()))
			f.starts++
			w.count(f, -1)
			s.progressed(w)
			s.succeed(f, r.cut(f.Len()))
			continue
		}
		s.advance(w, r.Number+1, time.Duration(r.Starts[0]))
		a := w.running[r.Number]
		switch {
		case a == nil:
			return errImpossible
		case r.Output != nil:
			s.forward(a, r)
			return nil
		default:
			s.returned(a, r.cut(1))
		}
	}
	return nil
}

// cut removes the first n results and returns them.
func (r *Report) cut(n int) Report {
	front := Report{Number: r.Number, Starts: r.Starts[:n:n], Durations: r.Durations[:n:n], Failure: r.Failure}
	if r.Len() > 0 {
		front.Batch = r.Cut(n)
	}
	r.Number, r.Starts, r.Durations = r.Number+uint64(n), r.Starts[n:], r.Durations[n:]
	return front
}

func (s *Scheduler) forward(a *attempt, r *Report) {
	if a.abandoned {
		return
	}
	g := a.stage.group
	r.Output.Group, r.Output.Index, r.Output.Attempt = g.key, a.index, uint32(a.starts)
	g.client.Sink.Output(r.Output, r.Data)
}

// succeed passes jobs on to their next step, or delivers their results.
func (s *Scheduler) succeed(f *flight, outcome Report) {
	f.stage.task.observe(outcome.Durations)
	if next := f.stage.next(); next != nil {
		s.enqueue(&run{stage: next, id: f.id, index: f.index, Batch: outcome.Batch})
	} else {
		s.deliver(f.run, f.slot, outcome)
	}
}

// returned ends an attempt whose handler has returned.
func (s *Scheduler) returned(a *attempt, outcome Report) {
	s.release(a)
	switch {
	case a.abandoned:
	case outcome.Failure == nil:
		s.succeed(a.flight, outcome)
	default:
		a.stage.task.observe(outcome.Durations)
		if outcome.Failure.Status == pb.Status_STATUS_TIMEOUT {
			outcome.Failure = timedOut(a)
		}
		s.fail(a, outcome)
	}
}

// release forgets an attempt that is over, and lets a retry that waited for that go.
func (s *Scheduler) release(a *attempt) {
	w := a.worker
	s.unset(&a.timer)
	delete(w.running, a.number)
	w.count(a.flight, -1)
	w.heard, w.slow = s.now, false
	if a.abandoned {
		w.abandoned--
	}
	if a.overdue {
		w.overdue--
	}
	if !a.abandoned || a.pending != nil {
		delete(a.stage.group.running, a.index)
	}
	if a.pending != nil {
		s.rest(a.run, a.pending)
	}
}

func timedOut(a *attempt) *pb.Failure {
	return &pb.Failure{Status: pb.Status_STATUS_TIMEOUT, Message: fmt.Appendf(nil, "timed out after %v", time.Duration(a.stage.TimeoutNs))}
}

// cutShort is the outcome of an attempt that did not report one itself.
func (s *Scheduler) cutShort(a *attempt, failure *pb.Failure) Report {
	return Report{Failure: failure, Starts: []int64{int64(a.start)}, Durations: []int64{int64(s.now - a.start)}}
}

// expire is an attempt's timer. It takes back the worker's other jobs and then
// reads the outbox: a result found there stands, and otherwise a kill can hit
// no job but this one.
func (s *Scheduler) expire(a *attempt) {
	w := a.worker
	s.look(w, !w.sharing())
	switch {
	case w.running[a.number] != a:
	case a.abandoned:
		s.graceOver(a)
	case s.mayRetry(a, timedOut(a)):
		a.pending = timedOut(a)
		s.abandon(a)
	default:
		s.end(a, timedOut(a))
	}
}

// endRunning ends a job from outside.
func (s *Scheduler) endRunning(a *attempt, why *pb.Failure) {
	if a.pending != nil {
		a.last, a.pending = a.pending, nil
	}
	s.end(a, stopped(a.run, why))
}

// end gives a job its result while its handler is still running.
func (s *Scheduler) end(a *attempt, failure *pb.Failure) {
	delete(a.stage.group.running, a.index)
	s.abandon(a)
	s.deliver(a.run, a.slot, s.cutShort(a, failure))
}

func (s *Scheduler) abandon(a *attempt) {
	if a.abandoned {
		return
	}
	a.abandoned = true
	a.worker.abandoned++
	a.worker.process.Interrupt(a.number)
	s.set(&a.timer, after(s.now, s.config.GraceNs))
}

// graceOver dooms the worker of a job that would not stop. It loses its place
// now, and supervise kills it when it has nothing else left to finish.
func (s *Scheduler) graceOver(a *attempt) {
	w := a.worker
	a.overdue = true
	w.overdue++
	w.stuck = true
	if w.sharing() {
		s.vacate(w)
		s.look(w, true)
	}
}
