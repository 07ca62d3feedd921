package sched

// This file keeps running jobs within a memory budget, by suspending those that would
// outgrow it until others have ended.
//
// A suspended job keeps its memory. If all the memory went to jobs that are half
// grown, none could finish. So one growing job, the leader, always has the right of
// way, and the others run only while they leave it room to reach the worst size.

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

const (
	// A growing job may run while there is room for it to grow for this many samples.
	samplesOfHeadroom = 3
	// A running job may be waiting for a lock that a suspended one holds. When none has
	// made progress for this long, a suspended one may run for as long as it does not grow.
	stalledAfter = time.Second
	// When none has for this long, and the leader has no room, it will never get any.
	deadlockedAfter = 30 * time.Second
)

type budgetState struct {
	alone      int // jobs under way that no other may run beside
	progressAt time.Duration
	probe      *attempt // the job that runs because of a stall, if any
	probeAt    time.Duration
}

// enforceBudget follows each sample.
func (s *Scheduler) enforceBudget(running []*attempt) {
	state, budget := &s.memory.budget, s.config.MemoryBudget
	var growing []*attempt
	lasting := s.memory.inUse // what will not be freed by jobs that have reached their size
	ending := 0               // jobs that need nothing more in order to end
	for _, a := range running {
		if a.suspendedBy == 0 {
			state.progressAt = max(state.progressAt, a.growth.activeAt, a.lastSign)
		}
		withinDeclared := a.growth.held <= a.job.firstNeed().memory && a.job.firstNeed().memory > 0
		if a.abandoned || a.worker.state == dying || s.settled(a) || (withinDeclared && a.suspendedBy == 0) {
			lasting -= a.growth.held
			ending++
		} else if a.suspendedBy&byClient == 0 {
			growing = append(growing, a)
		}
	}
	if len(growing) == 0 {
		return
	}
	slices.SortFunc(growing, func(a, b *attempt) int {
		return cmp.Or(cmp.Compare(b.growth.held, a.growth.held), cmp.Compare(a.job.id, b.job.id))
	})
	leader, free := growing[0], budget-s.memory.inUse
	hasRoom := free >= s.headroom(leader)
	overgrown := ending == 0 && free < 0 && leader.suspendedBy == 0
	if overgrown || (!hasRoom && s.now-state.progressAt >= deadlockedAfter) {
		s.killForMemory(leader)
		state.progressAt = s.now
		return
	}
	probe := s.chooseProbe(growing, free)
	s.allow(leader, hasRoom || ending == 0 || leader == probe)
	free -= s.headroom(leader)
	spare := budget - lasting - max(leader.job.stage.task.footprint.worst(budget)-leader.growth.held, 0)
	for _, a := range growing[1:] {
		headroom := s.headroom(a)
		allowed := min(free, spare) >= headroom
		if allowed {
			free -= headroom
			spare -= headroom
		}
		s.allow(a, allowed || a == probe)
	}
}

func (s *Scheduler) headroom(a *attempt) int64 {
	return max(samplesOfHeadroom*a.growth.step, s.config.MemoryBudget/budgetReserve/2)
}

// chooseProbe returns the job that may run in spite of the budget, or nil.
func (s *Scheduler) chooseProbe(growing []*attempt, free int64) *attempt {
	state := &s.memory.budget
	if p := state.probe; p != nil && (!slices.Contains(growing, p) || p.growth.grewAt > state.probeAt) {
		state.probe = nil
	}
	if free > 0 && s.now-max(state.progressAt, state.probeAt) >= stalledAfter {
		state.probe, state.probeAt = longestSuspended(growing), s.now
	}
	return state.probe
}

func longestSuspended(jobs []*attempt) (longest *attempt) {
	for _, a := range jobs {
		if a.suspendedBy != 0 && (longest == nil || a.suspendedAt < longest.suspendedAt) {
			longest = a
		}
	}
	return longest
}

func (s *Scheduler) allow(a *attempt, allowed bool) {
	if allowed {
		s.resume(a, forMemory)
	} else if a.growth.held > 0 || !a.job.stage.shared() {
		// A shared job with no process of its own cannot be stopped.
		s.suspend(a, forMemory)
	}
}

// killForMemory is the last resort.
func (s *Scheduler) killForMemory(a *attempt) {
	w := a.worker
	describe := func(bytes int64) string {
		return fmt.Sprintf("%d MiB of memory, for which the budget of %d MiB has no room", bytes>>20, s.config.MemoryBudget>>20)
	}
	// What shared jobs hold within their worker cannot be put down to one of them.
	if !a.job.stage.shared() || w.ownMemory > max(a.growth.held, bareWorker) {
		s.killOutOfMemory(w, describe(max(a.growth.held, w.ownMemory)))
		return
	}
	detail := describe(a.growth.held)
	s.log(slog.LevelWarn, "job over the memory budget", w, detail)
	s.memory.monitor.Signal(a.processes(), KillProcesses)
	failure := &pb.Failure{Status: pb.Status_STATUS_CRASHED, OutOfMemory: true, Message: []byte("killed for using " + detail)}
	s.end(a, failure, mayRetry(a.job, failure))
}

func (s *Scheduler) killOutOfMemory(w *Worker, detail string) {
	if w.state == dying {
		return
	}
	s.log(slog.LevelWarn, "worker over its memory limit", w, detail)
	w.life.outOfMemory = true
	s.kill(w, "its worker was killed for using "+detail)
}
