package sched

import (
	"errors"
	"fmt"
	"time"
)

const (
	// The ledger of a silent worker with jobs is read after pollInterval, which is a
	// little longer than a worker holds results in order to send them together. While
	// another worker is free, it is read after quickPollInterval.
	pollInterval      = 18 * time.Millisecond
	quickPollInterval = time.Millisecond

	// A worker that starts none of its jobs loses them to a free one after this
	// time, plus the time that their bytes may need to reach it.
	unresponsiveAfter = 20 * time.Millisecond
	transitPerByte    = 10 * time.Nanosecond
)

// within shortens a wait so that no timeout of the assignment's jobs can pass unseen.
func (a *assignment) within(wait time.Duration) time.Duration {
	options := a.jobs.stage.options
	for _, timeout := range [...]int64{options.TimeoutNs, options.StallTimeoutNs} {
		if timeout > 0 {
			wait = min(wait, max(time.Duration(timeout), quickPollInterval))
		}
	}
	return wait
}

// poll brings the record of a worker up to date from its ledger.
func (s *Scheduler) poll(w *Worker) {
	if !w.Idle() && w.ledger != nil {
		next, started := w.ledger.Progress()
		s.readLedger(w, next, started)
	}
}

// takeBack is poll, and also returns the jobs that w has not started to their queues.
func (s *Scheduler) takeBack(w *Worker) {
	w.mustGiveBack = false
	if !w.Idle() && w.ledger != nil {
		next, started := w.ledger.TakeBack(w.sent)
		s.readLedger(w, next, started)
	}
	for len(w.ahead) > 0 {
		a := w.popAhead(w.ahead[0].jobs.len())
		s.unassign(w, a, false)
		w.life.jobs -= uint64(a.jobs.len())
		a.jobs.recordStarts(a.jobs.starts)
		s.enqueue(a.jobs)
	}
}

// readLedger reads the outbox after the counter and the time have been read. In
// that order, the running job is the claimed one with no result, and the time is its own.
func (s *Scheduler) readLedger(w *Worker, next uint64, started time.Duration) {
	if next < w.claimed || next > w.sent {
		s.Broken(w, errImpossible)
		return
	}
	w.lastStart = started
	reports, readErr := w.ledger.Unread()
	absorbErr := s.absorb(w, reports)
	if err := errors.Join(absorbErr, readErr); err != nil {
		s.Broken(w, err)
		return
	}
	s.noteClaims(w, next, started)
	if len(w.running) > 1 && !w.sharing() {
		s.Broken(w, errImpossible)
	}
}

// check is the timer of a ready worker, set while it may hold jobs whose start
// the scheduler has not seen.
func (s *Scheduler) check(w *Worker) {
	if w.suspect {
		s.killSilent(w)
		return
	}
	s.poll(w)
	free := s.anyFree()
	if a := w.sole(); a != nil && ((free && !w.pinned()) || s.now-a.start >= pollInterval) {
		w.slow = true
		s.takeBack(w)
	}
	if len(w.ahead) == 0 || !w.ahead[0].sent || w.state != ready {
		return
	}
	first, silence := w.ahead[0], s.now-w.lastProgress
	transit := time.Duration(len(first.jobs.inputs.Data)) * transitPerByte
	due := (unresponsiveAfter + transit) << first.jobs.takeBacks
	switch {
	case w.sole() != nil:
		s.set(&w.timer, s.now+first.within(pollInterval))
	case silence >= after(transit, s.config.StartTimeoutNs):
		s.killSilent(w)
	// A worker may have room for shared jobs without ever being free.
	case (free && silence >= due) || (w.sharing() && silence >= 10*due):
		first.jobs.takeBacks++
		s.takeBack(w)
		if w.state == ready && (w.Idle() || w.sharing()) {
			w.suspect = true
			w.process.Ping()
			s.set(&w.timer, after(w.lastProgress+transit, s.config.StartTimeoutNs))
		}
	default:
		s.set(&w.timer, s.now+first.within(min(max(silence, quickPollInterval), 10*unresponsiveAfter)))
	}
}

func (s *Scheduler) killSilent(w *Worker) {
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

// pollBacklogsSooner brings forward the check of workers with a backlog while
// another is free.
func (s *Scheduler) pollBacklogsSooner() {
	if !s.anyFree() {
		return
	}
	for _, w := range s.workers {
		backlog := w.state == ready && w.load.jobs > 1 && len(w.ahead) > 0 && w.ahead[0].sent && !w.sharing()
		due := w.lastProgress + quickPollInterval
		if backlog && (due > s.now || len(w.running) > 0) && !w.pinned() {
			s.setBy(&w.timer, due)
		}
	}
}

// takeBackUnwanted takes back jobs that were sent ahead before their client fell
// behind or their key was paused. Each may have a large result, however quick it is.
func (s *Scheduler) takeBackUnwanted() {
	unwanted := func(b *batch) bool {
		g := b.stage.group
		return g.client.halted() || b.index+uint64(b.len()) > g.pausedFrom
	}
	for _, w := range s.workers {
		if w.mustGiveBack || (len(w.ahead) > 0 && unwanted(w.ahead[0].jobs)) {
			s.takeBack(w)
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
	s.poll(w)
	if len(w.running) == 0 && len(w.ahead) > 0 {
		return
	}
	s.killOutOfMemory(w, fmt.Sprintf("%d MiB of memory, over the MaxMemory of %d MiB", size/mib, w.config.MaxMemory/mib))
}
