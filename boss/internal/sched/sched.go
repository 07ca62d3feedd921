// Package sched decides everything about jobs: their order, limits, timeouts,
// retries and fates, and when workers start and die.
//
// It reads no clock, starts no goroutine and never blocks. Its owner sets the
// time with Advance, reports what has happened by calling the other methods, and
// then calls Settle. Effects leave through the Host, Process and Sink interfaces,
// whose methods only queue work. So every race is a short script in a test.
package sched

import (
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
	Log(*pb.Log)
}

// A Process is the host's side of one worker.
type Process interface {
	Assign(a *pb.Assignment, inputs []byte)
	Interrupt(number uint64)
	Ping()
	// Kill ends the worker. Unless orderly, all that it ever started goes too.
	Kill(orderly bool)
}

// A Ledger is the memory shared with a worker. Its methods never block, and what
// they return may be garbage.
type Ledger interface {
	Progress() (next uint64, started time.Duration)
	TakeBack(sent uint64) (next uint64, started time.Duration)
	Unread() ([]Report, error)
}

// A Sink receives the outcome of a client's jobs.
type Sink interface {
	Deliver(r *pb.Results, outputs []byte)
	Output(o *pb.Output, data []byte)
}

// A Report is news from a worker: a piece of one job's output, one job's
// failure, or the results of a run of jobs that were ok.
type Report struct {
	Number uint64 // of the first job
	wire.Batch
	Starts, Durations []int64
	Failure           *pb.Failure
	// Output, if set, is to be completed and passed on with Data.
	Output *pb.Output
}

// A Scheduler is for one goroutine.
type Scheduler struct {
	host   Host
	config *pb.Config
	now    time.Duration
	timers heap[*timer]

	groups   map[*Group]struct{}
	lanes    []*lane  // those with a job that could start
	stopping []*Group // stopped, with jobs still to be ended
	turn     uint64   // counts assignments
	round    uint64   // counts calls of dispatch
	queued   int

	workers []*Worker
	supervisor
}

// New returns a scheduler, which spawns its workers at the first Settle.
func New(host Host, config *pb.Config, now time.Duration) *Scheduler {
	s := &Scheduler{host: host, config: config, now: now, groups: map[*Group]struct{}{}}
	s.target = int(config.Workers)
	return s
}

// Advance sets the time at which the events that follow happen.
func (s *Scheduler) Advance(now time.Duration) { s.now = now }

// Settle does all that is due, and starts what can start. It returns when it
// must next be called if nothing happens before; an idle pool has no such time.
func (s *Scheduler) Settle() (wake time.Duration, ok bool) {
	for {
		s.fireTimers()
		s.recall()
		s.endStopped()
		s.supervise()
		s.dispatch()
		s.hurry()
		wake, ok = s.nextTimer()
		if len(s.stopping) == 0 && (!ok || wake > s.now) {
			return wake, ok
		}
	}
}

// Lone reports whether the pool has no more than one job.
func (s *Scheduler) Lone() bool {
	jobs := s.queued
	for _, w := range s.workers {
		jobs += w.jobs
	}
	return jobs <= 1
}

// Stats describes the pool as it is now.
func (s *Scheduler) Stats() *pb.Stats {
	stats := new(pb.Stats)
	for _, w := range s.workers {
		s.look(w, false)
		stats.Queued += w.sent - w.claimed
		if w.state != ready || (w.slot == 0 && w.Idle()) {
			continue
		}
		running := 0
		for _, a := range w.running {
			if !a.abandoned {
				running++
			}
		}
		stats.Workers = append(stats.Workers, &pb.WorkerStats{Pid: int32(w.pid), Slot: uint32(w.slot), Running: uint32(running)})
	}
	stats.Queued += uint64(s.queued)
	return stats
}

func (s *Scheduler) log(level slog.Level, event string, w *Worker, detail string) {
	s.host.Log(&pb.Log{Level: int32(level), Event: event, Pid: int32(w.pid), Slot: uint32(w.slot), Detail: []byte(detail)})
}
