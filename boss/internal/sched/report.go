package sched

import (
	"errors"
	"time"

	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

var errImpossible = errors.New("the worker's account of its jobs is impossible")

// Reported takes in a message from a worker, which may have no reports.
func (s *Scheduler) Reported(w *Worker, reports []Report) {
	if w.suspect {
		w.suspect = false
		s.unset(&w.timer)
	}
	if err := s.absorb(w, reports); err != nil {
		s.Broken(w, err)
	}
}

// Broken kills a worker that cannot be believed any more. Any of its jobs may
// have run, so all of them are taken to have started.
func (s *Scheduler) Broken(w *Worker, why error) {
	w.ledger = nil
	number := w.claimed
	for _, a := range w.ahead {
		if a.sent {
			number += uint64(a.jobs.len())
		}
	}
	s.noteClaims(w, number, s.now)
	s.kill(w, "its worker was killed, and the job may have run: "+why.Error())
}

func (s *Scheduler) absorb(w *Worker, reports []Report) error {
	for i := range reports {
		err := s.absorbOne(w, &reports[i])
		if err == nil {
			continue
		}
		for _, dropped := range reports[i:] {
			s.host.Release(dropped.Values.Data)
		}
		return err
	}
	if len(reports) > 0 && w.state == ready && !w.sharing() && !w.suspect {
		s.unset(&w.timer)
		if len(w.ahead) > 0 {
			s.set(&w.timer, s.now+w.ahead[0].within(pollInterval))
		}
	}
	return nil
}

func (s *Scheduler) absorbOne(w *Worker, r *Report) error {
	for len(r.Starts) > 0 {
		if r.Number >= w.sent {
			return errImpossible
		}
		if r.Number == w.claimed && r.needsNoAttempt() {
			s.absorbUnseen(w, r)
			continue
		}
		s.noteClaims(w, r.Number+1, time.Duration(r.Starts[0]))
		a := w.running[r.Number]
		switch {
		case a == nil:
			return errImpossible
		case r.Output != nil:
			s.passOutput(a, r)
			return nil
		case r.Returning:
			a.returning = true
			return nil
		case r.Usage != Usage{}:
			a.usage = Usage{CPU: max(a.usage.CPU, r.Usage.CPU), PeakMemory: max(a.usage.PeakMemory, r.Usage.PeakMemory)}
			return nil
		default:
			for _, piece := range r.cutPieces(1) {
				s.passOutput(a, &Report{Output: &pb.Output{Stderr: piece.Stderr}, Values: wire.Batch{Data: piece.Data}})
			}
			s.returned(a, r.cut(1))
		}
	}
	return nil
}

// needsNoAttempt reports whether r is results that do not depend on how the jobs ran.
func (r *Report) needsNoAttempt() bool {
	isResult := r.Output == nil && r.Usage == (Usage{}) && !r.Returning
	return isResult && r.Failure.GetStatus() != pb.Status_STATUS_TIMEOUT
}

// absorbUnseen is the usual case, in which the first news of some jobs is their result.
func (s *Scheduler) absorbUnseen(w *Worker, r *Report) {
	done := w.popAhead(min(len(r.Starts), w.ahead[0].jobs.len()))
	jobs := done.jobs
	jobs.starts++
	s.unassign(w, done, true)
	s.noteProgress(w)
	passPieces(jobs, r)
	s.conclude(jobs, done.location(w.pid), r.cut(jobs.len()))
}

// cut removes the first n results and returns them.
func (r *Report) cut(n int) Report {
	front := Report{Number: r.Number, Failure: r.Failure, Usage: r.Usage}
	r.Number += uint64(n)
	if len(r.Starts) > 0 {
		front.Starts, front.Durations = cutColumn(&r.Starts, n), cutColumn(&r.Durations, n)
	}
	if r.Values.Len() > 0 {
		front.Values = r.Values.Cut(n)
	}
	return front
}

// cutPieces removes the output of the first n jobs and returns it.
func (r *Report) cutPieces(n int) []Piece {
	count := 0
	for count < len(r.Pieces) && r.Pieces[count].Number < r.Number+uint64(n) {
		count++
	}
	return cutColumn(&r.Pieces, count)
}

// passPieces passes on the output of the first jobs of a report, which have no attempt.
func passPieces(jobs *batch, r *Report) {
	g, pieces := jobs.stage.group, r.cutPieces(jobs.len())
	outputs := make([]pb.Output, len(pieces))
	for i, piece := range pieces {
		o := &outputs[i]
		o.Group, o.Index, o.Attempt, o.Stderr = g.id, jobs.index+piece.Number-r.Number, uint32(jobs.starts), piece.Stderr
		g.client.Sink.Output(o, piece.Data)
	}
}

func (s *Scheduler) passOutput(a *attempt, r *Report) {
	st, output := a.job.stage, r.Output
	a.lastSign = s.now
	if output.Credit == nil && len(r.Values.Data) == 0 {
		return
	}
	if a.abandoned && (a.pending == nil || !st.options.AwaitStop) {
		return
	}
	a.awaitsCredit = a.awaitsCredit || output.Credit != nil
	output.Group, output.Index, output.Attempt = st.group.id, a.job.index, uint32(a.job.starts)
	st.group.client.Sink.Output(output, r.Values.Data)
}

// Credit lets a job write more, now that its client has read what came before.
func (s *Scheduler) Credit(c *pb.Credit) {
	for _, w := range s.workers {
		if a := w.running[c.Number]; a != nil && w.id == c.Worker {
			a.awaitsCredit, a.lastSign = false, s.now
			w.process.Credit(c.Number)
		}
	}
}
