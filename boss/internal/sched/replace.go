package sched

// This file replaces healthy workers without hurting jobs: to recycle them, to
// reload their settings, and to shrink an idle pool.

import (
	pb "github.com/bossworker/bossworker/proto"
)

// countTowardRecycling counts jobs that w is given. Its successor is started once
// the rest of its quota could be used up in the time that two starts take.
func (s *Scheduler) countTowardRecycling(w *Worker, jobs *batch) {
	w.life.jobs += uint64(jobs.len())
	if each := jobs.stage.task.duration; each > 0 && w.config.MaxJobsPerWorker > 0 {
		jobsPerStart := float64(s.supervisor.startTime) / float64(each) * float64(jobs.stage.class.perWorker)
		w.life.endsSoon = w.life.endsSoon || float64(w.quota()) <= 2*jobsPerStart
	}
}

// RetireSoon starts a worker's successor, and lets the worker go on meanwhile.
func (s *Scheduler) RetireSoon(w *Worker) { w.life.endsSoon = true }

// Retire takes back a worker's unstarted jobs, and replaces it when the running
// ones have ended.
func (s *Scheduler) Retire(w *Worker) {
	w.life.retiring = true
	s.takeBack(w)
}

// Reload starts a full set of workers with new settings. Once all are ready, each
// replaces the one in its slot. If any cannot start, nothing changes.
func (s *Scheduler) Reload(config *pb.Config) {
	if s.supervisor.reload != nil {
		s.host.Reloaded(&pb.Failure{Message: []byte("another reload is under way")})
		return
	}
	s.supervisor.reload = config
}

func (s *Scheduler) spawnCandidates(mayStart int) {
	config := s.supervisor.reload
	if config == nil {
		return
	}
	// Unlike successors, these are not held back by the old settings' failures.
	if s.supervisor.failures > 0 {
		mayStart = maxStarting
	}
	for number := 1; number <= int(config.Workers) && mayStart > 0; number++ {
		if slot := s.slot(number); slot.candidate == nil {
			slot.candidate = s.spawn(number, config)
			mayStart--
		}
	}
}

// finishReload switches to the new settings, if all their workers are ready.
func (s *Scheduler) finishReload() {
	sup := &s.supervisor
	if sup.reload == nil {
		return
	}
	for number := 1; number <= int(sup.reload.Workers); number++ {
		if w := s.slot(number).candidate; w == nil || w.state != ready {
			return
		}
	}
	s.config, sup.reload, sup.failures = sup.reload, nil, 0
	for _, slot := range sup.slots {
		if slot.successor != nil {
			s.dismiss(slot.successor)
		}
		if slot.current != nil {
			s.Retire(slot.current)
		}
		slot.successor, slot.candidate, slot.dormant = slot.candidate, nil, false
		if next := slot.successor; next != nil {
			s.tasks = next.tasks
			next.life.failures = 0
		}
		if slot.current != nil {
			slot.current.life.blocksSuccessor = false
		}
	}
	s.Resize(int(s.config.Workers))
	s.host.Reloaded(nil)
}

func (s *Scheduler) failReload(why *pb.Failure) {
	if s.supervisor.reload == nil {
		return
	}
	s.supervisor.reload = nil
	for _, slot := range s.supervisor.slots {
		if slot.candidate != nil {
			s.dismiss(slot.candidate)
		}
	}
	s.host.Reloaded(why)
}

// shrinkIdle ends the workers that have been idle for IdleTimeout, down to MinWorkers.
func (s *Scheduler) shrinkIdle() {
	sup := &s.supervisor
	if s.config.IdleTimeoutNs <= 0 || !sup.started {
		return
	}
	s.unset(&sup.idle)
	surplus := s.target() - s.dormantSlots() - int(s.config.MinWorkers)
	for number := s.target(); number > 0 && surplus > 0; number-- {
		slot := s.slot(number)
		w := slot.current
		if w == nil || w.state != ready || !w.Idle() {
			continue
		}
		if due := after(w.lastProgress, s.config.IdleTimeoutNs); due > s.now {
			s.setBy(&sup.idle, due)
			continue
		}
		s.dismiss(w)
		slot.dormant = true
		surplus--
	}
}

func (s *Scheduler) dormantSlots() (dormant int) {
	for _, slot := range s.supervisor.slots[:s.target()] {
		if slot.dormant {
			dormant++
		}
	}
	return dormant
}

// grow wakes dormant slots for jobs that found no worker, and reports whether it did.
func (s *Scheduler) grow(shortfall int) (grew bool) {
	if s.config.IdleTimeoutNs <= 0 {
		return false
	}
	slots := s.supervisor.slots[:s.target()]
	for _, slot := range slots {
		if !slot.dormant && slot.current == nil {
			shortfall-- // its worker is on the way
		}
	}
	for _, slot := range slots {
		if slot.dormant && (shortfall > 0 || len(slot.sticky.jobs) > 0) {
			slot.dormant, grew = false, true
			shortfall--
		}
	}
	return grew
}
