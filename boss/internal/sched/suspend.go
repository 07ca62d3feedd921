package sched

// A reason says why an attempt is suspended. It runs again when it has none left.
type reason uint8

const (
	forMemory reason = 1 << iota
	byClient
)

func (a *attempt) processes() JobProcesses {
	return JobProcesses{Worker: WorkerProcess{a.worker.id, a.worker.pid}, Number: a.number, Exclusive: !a.job.stage.shared()}
}

// Suspend keeps a client's jobs from starting, or lets them start again. Unless the
// workers also serve other clients, the running jobs are suspended too.
func (s *Scheduler) Suspend(c *Client, suspended bool) {
	c.Suspended = suspended
	for _, w := range s.workers {
		if suspended && w.holds(func(b *batch) bool { return b.stage.group.client == c }) {
			s.takeBack(w)
		}
		if s.config.Daemon != nil || s.memory.monitor == nil {
			continue
		}
		for _, a := range w.running {
			if suspended {
				s.suspend(a, byClient)
			} else {
				s.resume(a, byClient)
			}
		}
	}
}

// suspend stops a job's processes and its clocks.
func (s *Scheduler) suspend(a *attempt, why reason) {
	w := a.worker
	if a.suspendedBy&why != 0 {
		return
	}
	if !w.sharing() {
		s.takeBack(w) // so that no job waits behind it, and no other is stopped in its place
		w.slow = len(w.running) > 0
	}
	if w.running[a.number] != a || a.abandoned || w.state != ready {
		return
	}
	if why == forMemory {
		s.memory.suspended++
		if !a.growth.everSuspended {
			a.growth.everSuspended = true
			s.memory.everSuspended++
		}
	}
	before := a.suspendedBy
	a.suspendedBy |= why
	if before != 0 {
		return
	}
	a.suspendedAt = s.now
	s.unset(&a.timer)
	if w.ledger != nil {
		w.ledger.NoteSuspension()
	}
	s.memory.monitor.Signal(a.processes(), StopProcesses)
}

// resume withdraws some of the reasons for a job's suspension.
func (s *Scheduler) resume(a *attempt, why reason) {
	why &= a.suspendedBy
	if why&forMemory != 0 {
		s.memory.suspended--
	}
	a.suspendedBy &^= why
	if why == 0 || a.suspendedBy != 0 {
		return
	}
	pause := s.now - a.suspendedAt
	a.suspendedFor += pause
	a.lastSign = min(a.lastSign+pause, s.now)
	a.growth.grewAt, a.growth.activeAt = s.now, s.now
	s.setTimeout(a)
	s.memory.monitor.Signal(a.processes(), ContinueProcesses)
}
