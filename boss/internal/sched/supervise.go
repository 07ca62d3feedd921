package sched

import (
	"log/slog"
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

const (
	// No more workers than this are starting at once. Thousands would use up the
	// boss's descriptors, and each other's StartTimeout.
	maxStarting = 256
	// When this many workers have died with less than calmPeriod between them, the
	// slots that lost one keep a successor warm, until that long has passed with no death.
	manyDeaths = 3
	calmPeriod = time.Second
)

// A supervisor keeps the pool at its size.
type supervisor struct {
	size      int // as the application has set it
	extra     int // for workers that slow readers hold up
	slots     []*slot
	lastID    uint64
	started   bool          // the host has been told how the first start went
	startTime time.Duration // how long the latest worker took to be ready
	reload    *pb.Config    // the settings that are being tried, if any

	failures     int // rounds of failed starts in a row
	respawn      timer
	recentDeaths int // of working workers, while calm is set
	allDeaths    uint64
	calm         timer
	idle         timer
}

// A slot is a place for one worker in the pool.
type slot struct {
	current   *Worker // it is given jobs, or is finishing or dying
	successor *Worker // it is starting or warm, and becomes current once that is nil
	candidate *Worker // it has the settings that are being tried
	dormant   bool    // it has been idle, and has no worker until there is demand
	lostOne   bool    // among the recent deaths
	sticky    waitList
}

// target returns how many slots are in use.
func (s *Scheduler) target() int {
	if s.supervisor.size == 0 {
		return 0
	}
	return s.supervisor.size + s.supervisor.extra
}

// slot returns a slot by its number, from 1.
func (s *Scheduler) slot(number int) *slot {
	sup := &s.supervisor
	for len(sup.slots) < number {
		sup.slots = append(sup.slots, new(slot))
	}
	return sup.slots[number-1]
}

// Size returns the number of workers that has been set.
func (s *Scheduler) Size() int { return s.supervisor.size }

// Resize sets the number of workers. Those no longer needed finish their running
// jobs first.
func (s *Scheduler) Resize(n int) {
	s.supervisor.size = n
	if n == 0 {
		s.failReload(&pb.Failure{Cause: pb.Cause_CAUSE_CLOSED})
	}
	s.targetChanged()
}

// SetExtraWorkers adds workers beyond the pool's size, or removes them again.
func (s *Scheduler) SetExtraWorkers(n int) {
	s.supervisor.extra = n
	s.targetChanged()
}

func (s *Scheduler) targetChanged() {
	s.slot(max(s.target(), 1))
	for _, w := range s.workers {
		if w.slot > s.target() {
			s.takeBack(w)
		}
	}
	for _, slot := range s.supervisor.slots {
		s.wakeAll(&slot.sticky) // their keys may belong to other slots now
	}
	s.wakeSoon(&s.resources.unfit)
}

// Abort ends every job and kills every worker, at once.
func (s *Scheduler) Abort() {
	s.Resize(0)
	for g := range s.groups {
		s.stopAtOnce(g)
	}
	s.endStopped()
	for _, w := range s.workers {
		if w.life.dismissed {
			w.process.Kill(false) // it may be in its stop hooks
		}
		s.kill(w, "the pool was closed")
	}
}

// Stopped reports whether a pool that was aborted, or resized to nothing, has
// seen its last worker die.
func (s *Scheduler) Stopped() bool { return s.target() == 0 && len(s.workers) == 0 }

func (s *Scheduler) supervise() {
	sup := &s.supervisor
	s.finishReload()
	mayStart := maxStarting
	for _, w := range s.workers {
		s.endIfDone(w)
		if w.state == starting {
			mayStart--
		}
	}
	s.shrinkIdle()
	if sup.respawn.isSet() || (sup.failures >= maxFailures && s.waiting == 0) {
		mayStart = 0
	}
	if !sup.calm.isSet() {
		sup.recentDeaths = 0
	}
	warmSpares, allUp := 2+s.target()/8, true
	for i, slot := range sup.slots {
		inUse := i < s.target() && !slot.dormant
		if inUse {
			s.promote(slot)
			allUp = allUp && slot.current != nil
		}
		slot.lostOne = slot.lostOne && sup.recentDeaths > 0
		spare := slot.lostOne && sup.recentDeaths >= manyDeaths && warmSpares > 0
		if spare {
			warmSpares--
		}
		wanted := inUse && wantsSuccessor(slot.current, spare)
		switch {
		case wanted && slot.successor == nil && mayStart > 0:
			slot.successor = s.spawn(i+1, s.config)
			mayStart--
		case !wanted && slot.successor != nil:
			s.dismiss(slot.successor)
		}
	}
	if allUp && !sup.started {
		sup.started = true
		s.host.Started(nil)
	}
	s.spawnCandidates(mayStart)
}

// wantsSuccessor reports whether a slot's next worker should be starting or warm.
func wantsSuccessor(current *Worker, spare bool) bool {
	if current == nil || current.state == dying {
		return true
	}
	return !current.life.blocksSuccessor && (spare || current.life.endsSoon || current.quota() == 0)
}

// promote puts a slot's successor into service, if it is ready and the place is free.
func (s *Scheduler) promote(slot *slot) {
	next := slot.successor
	if next == nil || next.state != ready {
		return
	}
	// Shared jobs have slot numbers of their own, so theirs need not end first.
	if old := slot.current; old != nil && old.quota() == 0 && old.sharing() {
		s.vacate(old)
	}
	if slot.current == nil {
		slot.current, slot.successor = next, nil
		next.inService, next.lastProgress = true, s.now
		s.tasks = next.tasks
	}
}

// endIfDone ends a worker that will get no more jobs, once that costs none.
func (s *Scheduler) endIfDone(w *Worker) {
	switch {
	case w.state != ready:
	case w.life.stuck && w.load.jobs == w.overdue:
		s.log(slog.LevelWarn, "worker killed", w, "a job did not stop within its grace")
		s.kill(w, "its worker was killed")
	case w.Idle() && (w.quota() == 0 || (w.inService && w.slot > s.target())):
		s.dismiss(w)
	}
}

// vacate takes a worker out of its slot.
func (s *Scheduler) vacate(w *Worker) {
	slot := s.slot(w.slot)
	w.inService = false
	for _, place := range []**Worker{&slot.current, &slot.successor, &slot.candidate} {
		if *place == w {
			*place = nil
		}
	}
}
