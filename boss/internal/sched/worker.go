package sched

import (
	"slices"
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

type state int

const (
	starting state = iota
	ready
	dying // killed, and not yet seen to be dead
)

// A Worker is the scheduler's record of one worker process.
type Worker struct {
	process Process
	ledger  Ledger // nil if the worker is sent only what it starts at once
	pid     int
	state   state
	slot    int // from 1; 0 for a worker that is given no jobs
	timer   timer

	// Jobs sent here are numbered from 0. Those from claimed on are in ahead.
	sent, claimed uint64
	ahead         []*flight
	running       map[uint64]*attempt // by number
	load

	heard     time.Duration // when it last showed progress, or was given work while idle
	slow      bool          // its running job has outlasted its estimate
	suspect   bool          // it started none of its jobs, and owes a sign of life
	stuck     bool          // one of its shared jobs would not stop
	abandoned int           // running jobs that were told to stop
	reserved  uint64        // the last round of dispatch that kept it for a waiting lane

	life
}

// A load sums up a worker's jobs, ahead and running.
type load struct {
	jobs, bytes int
	cost        time.Duration // their estimated duration
	used        uint64        // jobs that count toward recycling
	shares      map[*task]int // shared jobs
	singles     map[*task]int // the others
	companies   map[int]int   // how many jobs have each limit on their company
}

// A flight is a run that has been given to a worker.
type flight struct {
	*run
	slot   int
	each   time.Duration // the estimate for one job
	sentAt time.Duration
	gated  bool // the client has not yet said that it may start
	sent   bool
}

// Idle reports whether the worker has no jobs.
func (w *Worker) Idle() bool { return w.jobs == 0 }

func (w *Worker) sharing() bool { return len(w.shares) > 0 }

// holds reports whether any of the jobs that w has not started match.
func (w *Worker) holds(match func(*run) bool) bool {
	return slices.ContainsFunc(w.ahead, func(f *flight) bool { return match(f.run) })
}

// pinned reports whether Concurrency would keep all the jobs that wait here from
// starting anywhere else.
func (w *Worker) pinned() bool {
	return len(w.ahead) > 0 && !w.holds(func(r *run) bool { return !r.stage.task.full() })
}

// runs reports whether w may be running a job of g.
func (w *Worker) runs(g *Group) bool {
	if w.sharing() {
		return slices.ContainsFunc(g.stages, func(st stage) bool { return w.shares[st.task] > 0 })
	}
	a := w.sole()
	return a != nil && a.stage.group == g
}

// sole returns the running job of a worker that is not sharing, or nil.
func (w *Worker) sole() *attempt {
	if len(w.running) == 1 && !w.sharing() {
		for _, a := range w.running {
			return a
		}
	}
	return nil
}

// count adds a flight's jobs to the worker and their task (sign 1), or removes
// them (sign -1).
func (w *Worker) count(f *flight, sign int) {
	n, t := sign*f.Len(), f.stage.task
	w.jobs += n
	w.bytes += sign * len(f.Data)
	w.cost += time.Duration(n) * f.each
	if !f.stage.shared() {
		before := len(w.singles)
		tally(w.singles, t, n)
		t.seats += len(w.singles) - before
		return
	}
	t.seats += n
	tally(w.shares, t, n)
	if f.company > 0 {
		tally(w.companies, f.company, n)
	}
	if sign < 0 {
		t.slots.release(f.slot)
	}
}

func tally[K comparable](counts map[K]int, key K, change int) {
	if counts[key] += change; counts[key] == 0 {
		delete(counts, key)
	}
}

// popAhead removes the first n jobs of the first flight, as having been claimed.
func (w *Worker) popAhead(n int) *flight {
	f := w.ahead[0]
	if n < f.Len() {
		front := *f
		front.run = f.cut(n)
		f = &front
	} else {
		w.ahead[0] = nil
		w.ahead = w.ahead[1:]
	}
	w.claimed += uint64(n)
	f.stage.group.flying -= n
	return f
}

// assign gives a worker the first n jobs of a stage.
func (s *Scheduler) assign(w *Worker, st *stage, n int) {
	f := &flight{run: s.dequeue(st, n), slot: w.slot, each: costOf(st.task)}
	if st.shared() {
		f.slot = st.task.slots.take()
	}
	w.ahead = append(w.ahead, f)
	w.count(f, 1)
	w.sent += uint64(n)
	w.used += uint64(n)
	st.task.spend(s.now)
	g := st.group
	g.flying += n
	s.turn++
	g.client.turn = s.turn
	if gate := g.client.Gate; gate != nil {
		f.gated = true
		f.mark(f.starts + 1)
		gate(g.key, f.index, n, func() {
			f.gated = false
			s.send(w)
		})
	}
	s.send(w)
}

// send passes on a worker's flights in order, as far as the first that is gated.
func (s *Scheduler) send(w *Worker) {
	first, number := len(w.ahead), w.sent
	for first > 0 && !w.ahead[first-1].sent {
		first--
		number -= uint64(w.ahead[first].Len())
	}
	if first == 0 && (len(w.running) == 0 || w.sharing()) {
		w.heard = s.now
	}
	for _, f := range w.ahead[first:] {
		if f.gated || w.state != ready {
			break
		}
		f.sent, f.sentAt = true, s.now
		w.process.Assign(&pb.Assignment{
			Number: number, Id: f.id, Task: f.stage.Task, Attempt: uint32(f.starts + 1), Slot: uint32(f.slot),
			TimeoutNs: f.stage.TimeoutNs, Shared: f.stage.shared(), FailFast: f.stage.group.failFast, Sizes: f.Sizes,
		}, f.Data)
		number += uint64(f.Len())
		s.setBy(&w.timer, s.now+f.within(patience))
	}
	if w.ledger == nil {
		s.advance(w, number, s.now)
	}
}
