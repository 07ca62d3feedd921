package sched

import "time"

// A parked job cannot start for a reason of its own: it is not due, its key is at
// its limit, its needs do not fit, or the one worker that may run it is busy. It
// waits outside its stage's queue, so that it delays no other job.
type parked struct {
	heapIndex
	job   *batch
	list  *waitList // nil if it waits for its timer
	timer timer
}

func (p *parked) before(other *parked) bool { return p.job.before(other.job) }

// A waitList holds the parked jobs that wait for the same thing, best first.
//
// Whatever may end their wait calls wakeSoon. That moves the first job back to its
// stage's queue, where dispatch judges it afresh. When it leaves that queue for
// anywhere but this list, the next job is woken. So a list with jobs always has a
// wake-up to come, and a wake-up too many is harmless.
type waitList struct {
	jobs   heap[*parked]
	listed bool // in s.toWake
}

// precedes reports whether a job of the list must go before the first job of b.
func (l *waitList) precedes(b *batch) bool { return len(l.jobs) > 0 && l.jobs[0].job.before(b) }

func (s *Scheduler) park(job *batch) *parked {
	g, p := job.stage.group, &parked{job: job}
	if g.parked == nil {
		g.parked = map[uint64]*parked{}
	}
	g.parked[job.index] = p
	s.countWaiting(job, 1)
	return p
}

// parkUntil queues a job at a later time.
func (s *Scheduler) parkUntil(job *batch, due time.Duration) {
	if job.stage.group.stop != nil {
		s.enqueue(job)
		return
	}
	p := s.park(job)
	p.timer.fire = func() { s.enqueue(s.unpark(p)) }
	s.set(&p.timer, due)
}

// parkFront moves the first job of a stage's queue to a list.
func (s *Scheduler) parkFront(st *stage, list *waitList) {
	if front := st.queue.front(); front.wokenFrom == list {
		front.wokenFrom = nil
	}
	p := s.park(s.dequeue(st, 1))
	p.list = list
	list.jobs.put(p)
}

func (s *Scheduler) unpark(p *parked) *batch {
	s.unset(&p.timer)
	if p.list != nil {
		p.list.jobs.drop(p)
	}
	delete(p.job.stage.group.parked, p.job.index)
	s.countWaiting(p.job, -1)
	return p.job
}

func (s *Scheduler) wakeSoon(list *waitList) {
	if !list.listed && len(list.jobs) > 0 {
		list.listed = true
		s.toWake = append(s.toWake, list)
	}
}

// wakeNextAfter gives the turn of a job that was woken to the next in its list.
func (s *Scheduler) wakeNextAfter(b *batch) {
	if b.wokenFrom != nil {
		s.wakeSoon(b.wokenFrom)
		b.wokenFrom = nil
	}
}

// wakeParked does the wake-ups that have been asked for.
func (s *Scheduler) wakeParked() {
	for i := 0; i < len(s.toWake); i++ {
		list := s.toWake[i]
		list.listed = false
		if list == &s.resources.unfit {
			s.wakeAll(list) // a later job may fit where the first does not
		} else {
			s.wakeFirst(list)
		}
	}
	clear(s.toWake)
	s.toWake = s.toWake[:0]
}

func (s *Scheduler) wakeAll(list *waitList) {
	for len(list.jobs) > 0 {
		s.enqueue(s.unpark(list.jobs[0]))
	}
}

// wakeFirst wakes jobs up to the first whose group is not paused or stopped.
func (s *Scheduler) wakeFirst(list *waitList) {
	for len(list.jobs) > 0 {
		job := s.unpark(list.jobs[0])
		g := job.stage.group
		s.enqueue(job)
		if g.stop == nil && job.index < g.pausedFrom {
			job.wokenFrom = list
			return
		}
	}
}
