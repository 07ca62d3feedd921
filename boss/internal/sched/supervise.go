package sched

import (
	"fmt"
	"log/slog"
	"maps"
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
	// No more workers than this are starting at once. Thousands would use up the
	// boss's descriptors, and each other's StartTimeout.
	maxStarting = 256
	// A worker that dies younger than this, without having started a job, counts
	// as a failed start.
	infancy = time.Second
	// When this many workers have died with no calm spell between them, one more
	// than the pool needs is kept warm, until there is such a spell.
	manyDeaths = 3
	calm       = time.Second
)

// A supervisor keeps the pool at its size.
type supervisor struct {
	target   int
	slots    slotSet
	started  bool // the host has been told how the first start went
	failures int  // rounds of failed starts in a row
	respawn  timer
	deaths   int // of working workers, since the last calm spell
	calmed   timer
}

// life is what the supervisor knows about a worker.
type life struct {
	born     time.Duration
	failures int    // the supervisor's, when it was spawned
	wasReady bool   // it said hello
	proven   bool   // it has started a job
	overdue  int    // running jobs whose grace is over
	orderly  bool   // it was retired while idle
	killed   string // why the boss killed it, as its job's error would say
}

// Resize sets the number of workers. Those no longer needed finish their running
// jobs first.
func (s *Scheduler) Resize(n int) {
	s.target = n
	for _, w := range s.workers {
		if w.slot > n {
			s.look(w, true)
		}
	}
}

// Abort ends every job and kills every worker, at once.
func (s *Scheduler) Abort() {
	s.target = 0
	for g := range s.groups {
		s.Cancel(g, pb.Cause_CAUSE_CLOSED)
	}
	s.endStopped()
	for _, w := range s.workers {
		s.kill(w, "the pool was closed")
	}
}

// Stopped reports whether a pool that was aborted, or resized to nothing, has
// seen its last worker die.
func (s *Scheduler) Stopped() bool { return s.target == 0 && len(s.workers) == 0 }

// Ready says that a worker can take jobs. Its ledger is nil if it has none.
func (s *Scheduler) Ready(w *Worker, pid int, ledger Ledger) {
	if w.state != starting {
		return
	}
	w.state, w.pid, w.ledger, w.wasReady = ready, pid, ledger, true
	s.unset(&w.timer)
	w.timer.fire = func() { s.check(w) }
	if s.started {
		s.log(slog.LevelInfo, "worker started", w, "")
	}
}

// progressed notes that a worker has started or finished a job. The first time,
// that ends a row of failed starts.
func (s *Scheduler) progressed(w *Worker) {
	if !w.proven && w.failures == s.failures {
		s.failures = 0
	}
	w.heard, w.proven = s.now, true
}

// wanted returns how many workers to keep.
func (s *Scheduler) wanted() int {
	if !s.calmed.isSet() {
		s.deaths = 0
	}
	if s.target > 0 && s.deaths >= manyDeaths {
		return s.target + 1
	}
	return s.target
}

func (s *Scheduler) supervise() {
	have, coming, wanted := 0, 0, s.wanted()
	for _, w := range s.workers {
		if s.retire(w); w.state == starting {
			coming++
		}
		if w.state == ready && w.slot == 0 && !w.stuck && s.slots.lowest() <= s.target {
			w.slot = s.slots.take()
		}
		if w.state == ready && w.slot > 0 && w.slot <= s.target {
			have++
		}
	}
	if !s.started && have >= s.target {
		s.started = true
		s.host.Started(nil)
	}
	for _, w := range s.workers {
		if w.state != dying && w.slot == 0 && !w.stuck {
			if have++; have > wanted {
				s.dismiss(w)
			}
		}
	}
	for wanted = min(wanted, have+maxStarting-coming); have < wanted && !s.respawn.isSet() && (s.failures < maxFailures || s.queued > 0); have++ {
		s.spawn()
	}
}

// retire kills a worker that has no future, once that costs no job.
func (s *Scheduler) retire(w *Worker) {
	switch {
	case w.state != ready:
	case w.stuck && w.jobs == w.overdue:
		s.log(slog.LevelWarn, "worker killed", w, "a job did not stop within its grace")
		s.kill(w, "its worker was killed")
	case w.Idle() && (w.slot > s.target || s.quota(w) == 0):
		s.dismiss(w)
	}
}

func (s *Scheduler) spawn() {
	w := &Worker{running: map[uint64]*attempt{}, life: life{born: s.now, failures: s.failures}}
	w.shares, w.singles, w.companies = map[*task]int{}, map[*task]int{}, map[int]int{}
	w.timer.fire = func() {
		s.kill(w, fmt.Sprintf("it was not ready within the StartTimeout of %v", time.Duration(s.config.StartTimeoutNs)))
	}
	s.set(&w.timer, after(s.now, s.config.StartTimeoutNs))
	s.workers = append(s.workers, w)
	w.process = s.host.Spawn(w)
}

// dismiss ends a worker that has no jobs.
func (s *Scheduler) dismiss(w *Worker) {
	w.orderly = true
	s.kill(w, "")
}

func (s *Scheduler) kill(w *Worker, why string) {
	if w.state == dying {
		return
	}
	w.state, w.killed = dying, why
	s.look(w, true)
	s.unset(&w.timer)
	w.process.Kill(w.orderly)
}

func (s *Scheduler) vacate(w *Worker) {
	if w.slot > 0 {
		s.slots.release(w.slot)
		w.slot = 0
	}
}

// Exited says that a worker is dead, with all that it started. Death has the
// message for a job that was running, or the reason that the worker did not start.
func (s *Scheduler) Exited(w *Worker, death *pb.Failure) {
	expected := w.state == dying
	w.state = dying
	s.look(w, true)
	s.unset(&w.timer)
	if death.Status = pb.Status_STATUS_CRASHED; w.killed != "" {
		death.Message = []byte(w.killed)
	}
	if !expected && w.wasReady {
		s.log(slog.LevelWarn, "worker died", w, string(death.Message))
	}
	company := len(w.running)
	for _, number := range slices.Sorted(maps.Keys(w.running)) {
		s.crashed(w.running[number], death, company)
	}
	s.vacate(w)
	s.workers = slices.DeleteFunc(s.workers, func(other *Worker) bool { return other == w })
	switch {
	case w.orderly || s.target == 0:
	case w.proven || (w.wasReady && s.now-w.born >= infancy):
		s.failures = 0
		s.deaths++
		s.set(&s.calmed, s.now+calm)
	default:
		s.failedStart(w, death)
	}
}

func (s *Scheduler) failedStart(w *Worker, why *pb.Failure) {
	if !s.started {
		s.started = true
		s.host.Started(why)
		s.Abort()
		return
	}
	s.log(slog.LevelError, "worker failed to start", w, string(why.Message))
	if w.failures == s.failures {
		s.set(&s.respawn, s.now+min(respawnBackoff<<min(s.failures, 10), maxRespawnWait))
		s.failures++
	}
	if s.failures < maxFailures || slices.ContainsFunc(s.workers, func(other *Worker) bool { return other.state != dying && !other.stuck }) {
		return
	}
	why = &pb.Failure{Cause: pb.Cause_CAUSE_NO_WORKERS, Message: why.Message, Report: why.Report, Sentinels: why.Sentinels}
	for g := range s.groups {
		s.endAllWaiting(g, why)
	}
}
