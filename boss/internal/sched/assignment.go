package sched

import (
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

// An assignment is a batch that has been given to a worker.
type assignment struct {
	jobs   *batch
	slot   int      // the worker's
	slots  []uint32 // of shared jobs, which have one each
	peak   int64    // the most memory that its job was seen to add
	claim  int64    // the memory that is counted for it
	gpus   []string
	each   time.Duration // the estimate for one job
	sentAt time.Duration
	gated  bool // its client's recorder has not yet said that it may start
	sent   bool

	keysCounted bool
}

// assign gives a worker jobs whose keys have been acquired.
func (s *Scheduler) assign(w *Worker, jobs *batch) {
	st, n := jobs.stage, jobs.len()
	a := &assignment{jobs: jobs, slot: w.slot, each: costOf(jobs), keysCounted: st.countsKeys()}
	if st.shared() {
		a.slots = make([]uint32, n)
		for i := range a.slots {
			a.slots[i] = uint32(st.task.slots.take())
		}
	}
	w.ahead = append(w.ahead, a)
	w.sent += uint64(n)
	w.countLoad(a, 1)
	s.acquireNeeds(w, a)
	s.claimMemory(a)
	s.countTowardRecycling(w, jobs)
	st.group.sentAhead += n
	s.countDispatch(st, n)
	if recorder := st.group.client.Recorder; recorder != nil {
		a.gated = true
		jobs.recordStarts(jobs.starts + 1)
		recorder.Confirm(Gate{w, a})
	}
	s.send(w)
}

// countDispatch charges jobs to their task's Rate and their client's turn.
func (s *Scheduler) countDispatch(st *stage, jobs int) {
	st.task.countStarts(s.now, jobs)
	s.dispatches++
	st.group.client.lastDispatch = s.dispatches
}

// unassign frees all that an assignment held, once its jobs have run or have been
// taken back.
func (s *Scheduler) unassign(w *Worker, a *assignment, ran bool) {
	w.countLoad(a, -1)
	for _, slot := range a.slots {
		a.jobs.stage.task.slots.release(int(slot))
	}
	s.releaseClaim(a, ran)
	s.releaseNeeds(w, a)
	if a.keysCounted {
		s.releaseKeys(a.jobs, w, ran)
	}
}

// countLoad adds an assignment's jobs to the worker and their task (sign 1), or
// removes them (sign -1).
func (w *Worker) countLoad(a *assignment, sign int) {
	l, jobs := &w.load, a.jobs
	n, t := sign*jobs.len(), jobs.stage.task
	l.jobs += n
	l.bytes += sign * len(jobs.inputs.Data)
	l.cost += time.Duration(n) * a.each
	if !jobs.stage.shared() {
		tasksBefore := len(l.exclusive)
		addCount(l.exclusive, t, n)
		t.active += len(l.exclusive) - tasksBefore
		return
	}
	t.active += n
	addCount(l.shared, t, n)
	if jobs.maxCoTenants > 0 {
		addCount(l.coTenantLimits, jobs.maxCoTenants, n)
	}
}

// popAhead removes the first n jobs of the first assignment, as having been claimed.
func (w *Worker) popAhead(n int) *assignment {
	a := w.ahead[0]
	if n < a.jobs.len() {
		front := *a
		front.jobs, front.slots = a.jobs.cut(n), cutColumn(&a.slots, n)
		a.claim = 0 // it goes with the first job
		a = &front
	} else {
		w.ahead[0] = nil
		w.ahead = w.ahead[1:]
	}
	w.claimed += uint64(n)
	a.jobs.stage.group.sentAhead -= n
	return a
}

// send passes on a worker's assignments in order, as far as the first that is gated.
func (s *Scheduler) send(w *Worker) {
	first, number := len(w.ahead), w.sent
	for first > 0 && !w.ahead[first-1].sent {
		first--
		number -= uint64(w.ahead[first].jobs.len())
	}
	if first == 0 && (len(w.running) == 0 || w.sharing()) {
		w.lastProgress = s.now
	}
	for _, a := range w.ahead[first:] {
		if a.gated || w.state != ready {
			break
		}
		a.sent, a.sentAt = true, s.now
		w.process.Assign(a.message(number), a.jobs.inputs.Data)
		number += uint64(a.jobs.len())
		s.setBy(&w.timer, s.now+a.within(pollInterval))
	}
	if w.ledger == nil {
		s.noteClaims(w, number, s.now)
	}
}

// location says where the jobs run, given their worker's pid.
func (a *assignment) location(pid int) location {
	at := location{slot: a.slot, pid: pid}
	if len(a.slots) > 0 {
		at.slot = int(a.slots[0])
	}
	if len(a.slots) > 1 {
		at.slots = a.slots
	}
	return at
}

func (a *assignment) message(number uint64) *pb.Assignment {
	jobs, st, at := a.jobs, a.jobs.stage, a.location(0)
	return &pb.Assignment{
		Number: number, Id: jobs.id, Task: st.options.Task, Sizes: jobs.inputs.Sizes,
		Attempt: st.options.EarlierAttempts + uint32(jobs.starts+1), Slot: uint32(at.slot), Slots: at.slots, Gpus: a.gpus,
		TimeoutNs: st.options.TimeoutNs, StallTimeoutNs: st.options.StallTimeoutNs, DeadlineNs: int64(st.group.deadline),
		Shared: st.shared(), FailFast: st.group.failFast, Carrier: st.options.Carrier,
	}
}
