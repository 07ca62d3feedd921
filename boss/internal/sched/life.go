package sched

import (
	"fmt"
	"log/slog"
	"slices"
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

const (
	// After a start that failed the next waits this long, doubling each time.
	respawnBackoff = 50 * time.Millisecond
	maxRespawnWait = 5 * time.Second
	// After this many failures in a row, workers are started only for waiting
	// jobs, and those get the cause if there is no worker at all.
	maxFailures = 5
	// A worker that dies sooner than this, without having started a job, counts
	// as a failed start.
	minUptime = time.Second
)

// life is what the supervisor knows about a worker.
type life struct {
	spawnedAt time.Duration
	failures  int    // the supervisor's, when it was spawned
	wasReady  bool   // it said hello
	hasWorked bool   // it has started a job
	jobs      uint64 // that count toward MaxJobsPerWorker

	endsSoon bool // its successor should be warm
	// A successor could not start beside it, as when their hooks open the same port.
	blocksSuccessor bool
	retiring        bool // it gets no more jobs
	stuck           bool // one of its jobs would not stop

	dismissed   bool   // it was ended in good order, with no jobs
	killedFor   string // why the boss killed it, as its job's error would say
	outOfMemory bool
}

func (s *Scheduler) spawn(slot int, config *pb.Config) *Worker {
	sup := &s.supervisor
	sup.lastID++
	w := &Worker{
		id: sup.lastID, slot: slot, config: config, running: map[uint64]*attempt{},
		load: load{shared: map[*task]int{}, exclusive: map[*task]int{}, coTenantLimits: map[int]int{}},
		life: life{spawnedAt: s.now, failures: sup.failures},
	}
	w.timer.fire = func() {
		s.kill(w, fmt.Sprintf("it was not ready within the StartTimeout of %v", time.Duration(config.StartTimeoutNs)))
	}
	s.set(&w.timer, after(s.now, config.StartTimeoutNs))
	s.workers = append(s.workers, w)
	w.process = s.host.Spawn(w)
	return w
}

// Ready says that a worker can take jobs. Its ledger is nil if it has none.
func (s *Scheduler) Ready(w *Worker, pid int, ledger Ledger, tasks []string) {
	if w.state != starting {
		return
	}
	w.state, w.pid, w.ledger = ready, pid, ledger
	w.tasks = append(TaskList{}, tasks...)
	slices.Sort(w.tasks)
	w.life.wasReady = true
	s.supervisor.startTime = s.now - w.life.spawnedAt
	s.unset(&w.timer)
	w.timer.fire = func() { s.check(w) }
	if s.supervisor.started {
		s.log(slog.LevelInfo, "worker started", w, "")
	}
}

// AllowBatches says that a worker takes several shared jobs in one assignment.
func (w *Worker) AllowBatches() { w.batches = true }

// noteProgress notes that a worker has started or finished a job. The first time,
// that ends a row of failed starts.
func (s *Scheduler) noteProgress(w *Worker) {
	if sup := &s.supervisor; !w.life.hasWorked && w.life.failures == sup.failures {
		sup.failures = 0
	}
	w.lastProgress, w.life.hasWorked = s.now, true
}

// dismiss ends a worker that has no jobs. Its slot is free at once.
func (s *Scheduler) dismiss(w *Worker) {
	w.life.dismissed = w.state != dying
	s.vacate(w)
	s.kill(w, "")
}

func (s *Scheduler) kill(w *Worker, why string) {
	if w.state == dying {
		return
	}
	w.state, w.life.killedFor = dying, why
	s.takeBack(w)
	s.unset(&w.timer)
	w.process.Kill(w.life.dismissed)
}

// Exited says that a worker is dead, with all that it started. Death has the
// message for a job that was running, or the reason that the worker did not start.
func (s *Scheduler) Exited(w *Worker, death *pb.Failure) {
	expected := w.state == dying
	w.state = dying
	s.takeBack(w)
	s.unset(&w.timer)
	death.Status = pb.Status_STATUS_CRASHED
	death.OutOfMemory = w.life.outOfMemory
	if w.life.killedFor != "" {
		death.Message = []byte(w.life.killedFor)
	}
	if !expected && w.life.wasReady {
		s.log(slog.LevelWarn, "worker died", w, string(death.Message))
	}
	coTenants := len(w.running)
	for _, number := range sortedKeys(w.running) {
		s.crashed(w.running[number], death, coTenants)
	}
	s.workers = slices.DeleteFunc(s.workers, func(other *Worker) bool { return other == w })
	s.countDeath(w, death)
	s.vacate(w)
}

func (s *Scheduler) countDeath(w *Worker, death *pb.Failure) {
	sup, slot := &s.supervisor, s.slot(w.slot)
	if w.life.dismissed || s.target() == 0 {
		return
	}
	sup.allDeaths++
	switch {
	case slot.candidate == w:
		s.failReload(death)
	case w.life.hasWorked || (w.life.wasReady && s.now-w.life.spawnedAt >= minUptime):
		sup.failures = 0
		sup.recentDeaths++
		slot.lostOne = true
		s.set(&sup.calm, s.now+calmPeriod)
	case slot.successor == w && slot.current != nil && slot.current.state == ready:
		s.log(slog.LevelWarn, "worker failed to start beside the one that it will replace", w, string(death.Message))
		slot.current.life.blocksSuccessor = true
	default:
		s.failedStart(w, death)
	}
}

func (s *Scheduler) failedStart(w *Worker, why *pb.Failure) {
	sup := &s.supervisor
	if !sup.started {
		sup.started = true
		s.host.Started(why)
		s.Abort()
		return
	}
	s.log(slog.LevelError, "worker failed to start", w, string(why.Message))
	if w.life.failures == sup.failures {
		s.set(&sup.respawn, s.now+min(respawnBackoff<<min(sup.failures, 10), maxRespawnWait))
		sup.failures++
	}
	usable := func(other *Worker) bool { return other.state != dying && !other.life.stuck }
	if sup.failures < maxFailures || slices.ContainsFunc(s.workers, usable) {
		return
	}
	why = &pb.Failure{Cause: pb.Cause_CAUSE_NO_WORKERS, Message: why.Message, Report: why.Report, Sentinels: why.Sentinels, Details: why.Details}
	for g := range s.groups {
		if g.client.Forwarder == nil {
			s.endAllWaiting(g, why)
		}
	}
}
