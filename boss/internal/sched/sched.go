// Package sched decides everything about jobs: their order, limits, timeouts,
// retries and results, and when workers start and end.
//
// It reads no clock, starts no goroutine and never blocks. Its owner sets the
// time with Advance, reports what has happened by calling the other methods, and
// then calls Schedule. Effects leave through the Host, Process, Sink, Recorder,
// Forwarder and Monitor interfaces, whose methods only queue work and never call back. So
// every race is a short script in a test.
package sched

import (
	"hash/maphash"
	"log/slog"
	"time"

	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// A Host is the world outside the scheduler.
type Host interface {
	// Spawn begins to start a worker. The host later calls Exited for it, exactly
	// once, and before that perhaps Ready.
	Spawn(*Worker) Process
	// Started says that the first workers are all ready, or why one is not.
	Started(*pb.Failure)
	// Reloaded answers a call of Reload in the same way.
	Reloaded(*pb.Failure)
	// Release is given each input and each result that is needed no more and has
	// gone to no Sink, since it may refer to shared memory.
	Release(values []byte)
	Log(*pb.Log)
}

// A Process is the host's side of one worker.
type Process interface {
	Assign(a *pb.Assignment, inputs []byte)
	Interrupt(number uint64)
	// Credit lets a running job write more output.
	Credit(number uint64)
	Ping()
	// Kill ends the worker. Unless orderly, that happens at once, and all that it
	// ever started goes too. An orderly call may be followed by one that is not.
	Kill(orderly bool)
}

// A Ledger is the memory shared with a worker. Its methods never block, and what
// they return may be garbage.
type Ledger interface {
	Progress() (next uint64, started time.Duration)
	TakeBack(sent uint64) (next uint64, started time.Duration)
	Unread() ([]Report, error)
	// NoteSuspension tells the worker that the clocks of its running jobs have been
	// stopped, so that it leaves their timeouts to the boss.
	NoteSuspension()
}

// A Report is news from a worker: a piece of one job's output, one job's
// failure, or the results of consecutive jobs that were ok.
type Report struct {
	Number            uint64     // of the first job
	Values            wire.Batch // the results, or the piece of output
	Starts, Durations []int64
	Failure           *pb.Failure
	// Output, if set, is to be completed and passed on with Values.Data. With no
	// data and no credit, it is a heartbeat.
	Output *pb.Output
	// Pieces are what jobs that were ok wrote just before their results, in order.
	Pieces []Piece
	// Usage, if set, is all that the report says. It comes before the job's result.
	Usage Usage
	// Returning, likewise, says that the job's handler has returned, and that its result
	// is on the way.
	Returning bool
}

// Usage is what one job has used, with its descendants.
type Usage struct {
	CPU        time.Duration
	PeakMemory int64
}

// A Piece is some of a job's output.
type Piece struct {
	Number uint64
	Stderr bool
	Data   []byte
}

// A Scheduler is for one goroutine.
type Scheduler struct {
	host   Host
	config *pb.Config
	now    time.Duration
	timers heap[*timer]

	groups     map[*Group]struct{}
	classes    []*class    // those with a job that could start
	stopping   []*Group    // stopped, with jobs still to be ended
	toWake     []*waitList // those whose first job should be tried again
	nextID     uint64
	dispatches uint64 // counts assignments
	round      uint64 // counts calls of dispatch
	waiting    int    // jobs that are queued or parked
	shortfall  int    // how many more workers the queued jobs could use
	keySeed    maphash.Seed

	workers    []*Worker
	tasks      TaskList // of the latest worker to enter service
	resources  resources
	memory     memory
	supervisor supervisor
}

// New returns a scheduler, which spawns its workers at the first Schedule.
func New(host Host, config *pb.Config, now time.Duration) *Scheduler {
	s := &Scheduler{host: host, config: config, now: now, groups: map[*Group]struct{}{}, nextID: 1, keySeed: maphash.MakeSeed()}
	s.resources.gpusInUse = map[string]bool{}
	s.Resize(int(config.Workers))
	return s
}

// Config returns the settings in force.
func (s *Scheduler) Config() *pb.Config { return s.config }

// Advance sets the time at which the events that follow happen.
func (s *Scheduler) Advance(now time.Duration) { s.now = now }

// Schedule does all that is due, and starts what can start. It returns when it
// must next be called if nothing happens before; an idle pool has no such time.
func (s *Scheduler) Schedule() (wake time.Duration, ok bool) {
	for {
		s.fireTimers()
		s.takeBackUnwanted()
		s.endStopped()
		s.supervise()
		s.shortfall = s.dispatch()
		grew := s.grow(s.shortfall)
		s.pollBacklogsSooner()
		wake, ok = s.nextTimer()
		if !grew && len(s.stopping) == 0 && (!ok || wake > s.now) {
			return wake, ok
		}
	}
}

// ShortOfWorkers reports whether some job waits for nothing but a worker.
func (s *Scheduler) ShortOfWorkers() bool { return s.shortfall > 0 }

// AtMostOneJob reports whether the pool has no more than one job.
func (s *Scheduler) AtMostOneJob() bool {
	jobs := s.waiting
	for _, w := range s.workers {
		jobs += w.load.jobs
	}
	return jobs <= 1
}

// Stats describes the pool as it is now.
func (s *Scheduler) Stats() *pb.Stats {
	stats := &pb.Stats{WorkerDeaths: s.supervisor.allDeaths, Memory: s.memoryStats()}
	for _, w := range s.workers {
		s.poll(w)
		stats.Queued += w.sent - w.claimed
		if w.state != ready || (!w.inService && w.Idle()) {
			continue
		}
		running := len(w.running) - w.abandoned
		stats.Workers = append(stats.Workers, &pb.WorkerStats{Pid: int32(w.pid), Slot: uint32(w.slot), Running: uint32(running)})
	}
	stats.Queued += uint64(s.waiting)
	return stats
}

func (s *Scheduler) log(level slog.Level, event string, w *Worker, detail string) {
	s.host.Log(&pb.Log{Level: int32(level), Event: event, Pid: int32(w.pid), Slot: uint32(w.slot), Detail: []byte(detail)})
}
