package sched

import (
	"errors"
	"fmt"
	"log/slog"
	"time"
)

const (
	// The ledger of a silent worker with jobs is read after patience, or after
	// haste if another worker is free. Patience is a little longer than a worker
	// holds results in order to send them together.
	patience = 18 * time.Millisecond
	haste    = time.Millisecond

	// A worker that starts none of its jobs loses them to a free one after this
	// time, plus the time that their bytes may need to reach it.
	unresponsive = 20 * time.Millisecond
	transitTime  = 10 * time.Nanosecond
)

var errImpossible = errors.New("the worker's account of its jobs is impossible")

// within shortens a wait so that no timeout of f's can pass unseen.
func (f *flight) within(wait time.Duration) time.Duration {
	if timeout := time.Duration(f.stage.TimeoutNs); timeout > 0 {
		return min(wait, max(timeout, haste))
	}
	return wait
}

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
	for _, f := range w.ahead {
		if f.sent {
			number += uint64(f.Len())
		}
	}
	s.advance(w, number, s.now)
	s.kill(w, "its worker was killed, and the job may have run: "+why.Error())
}

// look brings the record of a worker up to date from its ledger. With takeBack,
// the jobs that it has not started return to their queues.
func (s *Scheduler) look(w *Worker, takeBack bool) {
	if w.Idle() {
		return
	}
	if w.ledger != nil {
		if err := s.read(w, takeBack); err != nil {
			s.Broken(w, err)
		}
	}
	for takeBack && len(w.ahead) > 0 {
		f := w.popAhead(w.ahead[0].Len())
		w.count(f, -1)
		w.used -= uint64(f.Len())
		f.mark(f.starts)
		s.enqueue(f.run)
	}
}

// read takes the counter, the time and the outbox, in that order: then the
// running job is the claimed one with no result, and the time is its own.
func (s *Scheduler) read(w *Worker, takeBack bool) error {
	var next uint64
	var started time.Duration
	if takeBack {
		next, started = w.ledger.TakeBack(w.sent)
	} else {
		next, started = w.ledger.Progress()
	}
	if next < w.claimed || next > w.sent {
		return errImpossible
	}
	reports, err := w.ledger.Unread()
	if err = errors.Join(s.absorb(w, reports), err); err != nil {
		return err
	}
	s.advance(w, next, started)
	if len(w.running) > 1 && !w.sharing() {
		return errImpossible
	}
	return nil
}

// check is the timer of a ready worker, set while it may hold jobs whose start
// the scheduler has not seen.
func (s *Scheduler) check(w *Worker) {
	if w.suspect {
		s.replaceSilent(w)
		return
	}
	s.look(w, false)
	free := s.anyFree()
	if a := w.sole(); a != nil && ((free && !w.pinned()) || s.now-a.start >= patience) {
		w.slow = true
		s.look(w, true)
	}
	if len(w.ahead) == 0 || !w.ahead[0].sent || w.state != ready {
		return
	}
	first, silence := w.ahead[0], s.now-w.heard
	transit := time.Duration(len(first.Data)) * transitTime
	due := (unresponsive + transit) << first.bounces
	switch {
	case w.sole() != nil:
		s.set(&w.timer, s.now+first.within(patience))
	case silence >= after(transit, s.config.StartTimeoutNs):
		s.replaceSilent(w)
	// A worker may have room for shared jobs without ever being free.
	case (free && silence >= due) || (w.sharing() && silence >= 10*due):
		first.bounces++
		if s.look(w, true); w.state == ready && (w.Idle() || w.sharing()) {
			w.suspect = true
			w.process.Ping()
			s.set(&w.timer, after(w.heard+transit, s.config.StartTimeoutNs))
		}
	default:
		s.set(&w.timer, s.now+first.within(min(max(silence, haste), 10*unresponsive)))
	}
}

func (s *Scheduler) replaceSilent(w *Worker) {
	s.kill(w, fmt.Sprintf("its worker was killed after starting no job for %v", time.Duration(s.config.StartTimeoutNs)))
}

func (s *Scheduler) anyFree() bool {
	for _, w := range s.workers {
		if w.Idle() && s.serving(w) {
			return true
		}
	}
	return false
}

// hurry brings forward the check of workers with a backlog while another is free.
func (s *Scheduler) hurry() {
	if !s.anyFree() {
		return
	}
	for _, w := range s.workers {
		backlog := w.state == ready && w.jobs > 1 && len(w.ahead) > 0 && w.ahead[0].sent && !w.sharing()
		if backlog && (w.heard+haste > s.now || len(w.running) > 0) && !w.pinned() {
			s.setBy(&w.timer, w.heard+haste)
		}
	}
}

// recall takes back jobs that were sent ahead before their client fell behind.
// Each may have a large result, however quick it is.
func (s *Scheduler) recall() {
	for _, w := range s.workers {
		if len(w.ahead) == 0 {
			continue
		}
		if f, g := w.ahead[0], w.ahead[0].stage.group; g.client.Stalled || f.index+uint64(f.Len()) > g.hold {
			s.look(w, true)
		}
	}
}

// OverMemory kills a worker that has grown to the given size, past its limit.
func (s *Scheduler) OverMemory(w *Worker, size int64) {
	const mib = 1 << 20
	if w.state != ready {
		return
	}
	// A worker that is still receiving a job is left until there is one to
	// blame, or that job would go from worker to worker for ever.
	if s.look(w, false); len(w.running) == 0 && len(w.ahead) > 0 {
		return
	}
	detail := fmt.Sprintf("%d MiB of memory, over the MaxMemory of %d MiB", size/mib, s.config.MaxMemory/mib)
	s.log(slog.LevelWarn, "worker over its memory limit", w, detail)
	s.kill(w, "its worker was killed for using "+detail)
}
