package sched

import (
	"math"
	"slices"
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

type state int

const (
	starting state = iota
	ready
	dying // told to end, and not yet seen to be dead
)

// A Worker is the scheduler's record of one worker process.
type Worker struct {
	id      uint64
	slot    int
	config  *pb.Config
	process Process
	ledger  Ledger // nil if the worker is sent only what it starts at once
	pid     int
	tasks   TaskList
	state   state
	timer   timer

	// Jobs sent here are numbered from 0. Those from claimed on are in ahead.
	sent, claimed uint64
	ahead         []*assignment
	running       map[uint64]*attempt // by number
	load          load

	lastProgress time.Duration // when it last started or ended a job, or was given work while idle
	lastStart    time.Duration // the time in its ledger, as last read
	slow         bool          // its running job has outlasted its estimate
	suspect      bool          // it started none of its jobs, and owes a sign of life
	mustGiveBack bool          // its unstarted jobs are to be taken back
	abandoned    int           // running jobs that were told to stop
	overdue      int           // those of them whose grace is over
	reservedIn   uint64        // the last round of dispatch that kept it for a waiting class

	batches   bool  // it takes several shared jobs in one assignment
	ownMemory int64 // as last sampled, without the processes of its jobs

	inService bool // it is its slot's current worker
	life      life
}

// A load sums up a worker's jobs, ahead and running.
type load struct {
	jobs, bytes    int
	cost           time.Duration // their estimated duration
	memory         int64         // the most that one of its exclusive jobs has declared since it was idle
	shared         map[*task]int // jobs that run beside others
	exclusive      map[*task]int // jobs that run one at a time
	coTenantLimits map[int]int   // how many jobs have each limit
}

// ID returns a number that no other worker of the pool has had.
func (w *Worker) ID() uint64 { return w.id }

// Slot returns the worker's place in the pool, from 1. A worker that is started
// to replace another has the same slot, and gets no job while that one runs any.
func (w *Worker) Slot() int { return w.slot }

// Config returns the settings that the worker is to be started with.
func (w *Worker) Config() *pb.Config { return w.config }

// Idle reports whether the worker has no jobs.
func (w *Worker) Idle() bool { return w.load.jobs == 0 }

func (w *Worker) sharing() bool { return len(w.load.shared) > 0 }

// quota returns how many more jobs w may be given.
func (w *Worker) quota() int {
	switch most := w.config.MaxJobsPerWorker; {
	case w.life.retiring:
		return 0
	case most > 0:
		return int(most - w.life.jobs)
	default:
		return math.MaxInt
	}
}

// serving reports whether w has a place in the pool and may be given jobs.
func (s *Scheduler) serving(w *Worker) bool {
	return w.state == ready && w.inService && w.slot <= s.target() && !w.suspect && w.quota() > 0
}

// holds reports whether any of the jobs that w has not started match.
func (w *Worker) holds(match func(*batch) bool) bool {
	return slices.ContainsFunc(w.ahead, func(a *assignment) bool { return match(a.jobs) })
}

// pinned reports whether none of the jobs that wait here could start anywhere else.
func (w *Worker) pinned() bool {
	movable := func(b *batch) bool { return !b.stage.task.full() && !b.sticky() }
	return len(w.ahead) > 0 && !w.holds(movable)
}

// mayRun reports whether w may be running a job of g.
func (w *Worker) mayRun(g *Group) bool {
	if w.sharing() {
		return slices.ContainsFunc(g.stages, func(st stage) bool { return w.load.shared[st.task] > 0 })
	}
	a := w.sole()
	return a != nil && a.job.stage.group == g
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
