package sched

// This file has what a client needs whose jobs are durable, and wait mostly in a
// queue outside the scheduler.

import (
	"math"
	"slices"
	"time"

	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// A Recorder stores what becomes of a client's jobs before it takes effect, so that
// a later boss knows which of them may have started.
type Recorder interface {
	// RecordStarts is told how often jobs may have started their step: just before
	// Confirm, and again, with one less, if they are taken back.
	RecordStarts(group, index uint64, count, step, starts int)
	// Confirm asks for Proceed to be called once all that was recorded is stored.
	Confirm(Gate)
	// GiveBack takes over jobs that will not run here after all, such as one that waits
	// for its next attempt. They get no result here.
	GiveBack(Unfinished)
	// MaxAhead returns the most jobs that a worker may hold once it has been given
	// some of a step's.
	MaxAhead(*pb.Step) int
}

// A Gate stands for jobs that have been given a worker, and are not yet sent to it.
type Gate struct {
	worker     *Worker
	assignment *assignment
}

// Progress is how far durable jobs have come.
type Progress struct {
	Step    int
	Starts  int         // of that step
	Charged int         // those of them that count against Attempts
	Last    *pb.Failure // of the latest attempt, if that is known to have failed
}

// Unfinished is consecutive jobs that leave the scheduler without a result.
type Unfinished struct {
	Group, Index uint64
	Inputs       wire.Batch // of their step
	Progress     Progress
	Wait         time.Duration // before their next attempt
}

// Proceed sends the jobs behind a gate, unless they have been taken back meanwhile.
func (s *Scheduler) Proceed(gate Gate) {
	gate.assignment.gated = false
	s.send(gate.worker)
}

func (b *batch) recordStarts(starts int) {
	if g := b.stage.group; g.client.Recorder != nil {
		g.client.Recorder.RecordStarts(g.id, b.index, b.len(), b.stage.step, starts)
	}
}

func (b *batch) progress() Progress {
	p := Progress{Step: b.stage.step, Starts: b.starts, Charged: b.charged}
	if b.history != nil {
		p.Last = b.history.last
	}
	return p
}

func (s *Scheduler) giveBack(b *batch, wait time.Duration) {
	g := b.stage.group
	g.client.Recorder.GiveBack(Unfinished{Group: g.id, Index: b.index, Inputs: b.inputs, Progress: b.progress(), Wait: wait})
	s.host.Release(b.inputs.Data)
}

func (st *stage) maxAhead() int {
	if recorder := st.group.client.Recorder; recorder != nil {
		return recorder.MaxAhead(st.options)
	}
	return math.MaxInt
}

// Resume is Add for durable jobs, whose positions are their ids.
func (s *Scheduler) Resume(g *Group, jobs Jobs, progress Progress) {
	b := s.newBatch(&g.stages[progress.Step], jobs.Index, jobs)
	b.starts, b.charged = progress.Starts, progress.Charged
	if progress.Last != nil {
		b.history, b.alone = &history{last: progress.Last}, progress.Last.OutOfMemory
	}
	s.accept(b, nil, 0)
}

// UsePoolGrace has a group's handlers killed within the pool's grace of being told
// to stop, even if their steps allow more, because another boss may start them then.
func (s *Scheduler) UsePoolGrace(g *Group) {
	if g.poolGrace {
		return
	}
	g.poolGrace = true
	for _, w := range s.workers {
		for _, a := range w.running {
			if a.job.stage.group == g && a.abandoned && !a.overdue {
				s.setBy(&a.timer, after(s.now, s.config.GraceNs))
			}
		}
	}
}

// Withdraw gives back those queued jobs of a group that are still as they came.
func (s *Scheduler) Withdraw(g *Group, came Progress) {
	st := &g.stages[came.Step]
	if st.options.Sticky {
		return // the later jobs of their keys would go first
	}
	var kept []*batch
	for st.queue.jobs > 0 {
		b := s.dequeue(st, st.queue.front().len())
		if b.progress() == came {
			s.giveBack(b, 0)
		} else {
			kept = append(kept, b)
		}
	}
	for _, b := range kept {
		s.enqueue(b)
	}
}

// Recall starts no further attempt of a group's jobs, and gives back each as soon
// as it is not running.
func (s *Scheduler) Recall(g *Group) {
	if g.stop != nil {
		return
	}
	g.recalled = true
	for _, w := range s.workers {
		if g.sentAhead > 0 && w.holds(func(b *batch) bool { return b.stage.group == g }) {
			s.takeBack(w)
		}
	}
	for _, b := range s.removeAllWaiting(g) {
		s.enqueue(b)
	}
}

// HasWaiting reports whether any of a client's jobs have not been seen to start.
func (s *Scheduler) HasWaiting(c *Client) bool {
	return c.waitingJobs > 0 || slices.ContainsFunc(s.workers, func(w *Worker) bool { return len(w.ahead) > 0 })
}

// Capacity is what a client could still be given.
type Capacity struct {
	// Room is how many more of its jobs could start at once, less those that wait
	// for a worker already.
	Room int
	// Limited names the tasks whose jobs wait for a limit instead.
	Limited []string
	// Its jobs that are queued or parked, and the size of their inputs.
	WaitingJobs, WaitingBytes int
}

// Capacity returns what a client could still be given.
func (s *Scheduler) Capacity(client *Client) Capacity {
	capacity := Capacity{Room: s.dormantSlots(), WaitingJobs: client.waitingJobs, WaitingBytes: client.waitingBytes}
	widest, served := 0, false
	for _, c := range client.classes {
		if c.task.active > 0 {
			widest = max(widest, c.perWorker)
		}
	}
	for _, w := range s.workers {
		if !s.serving(w) {
			continue
		}
		served = true
		if w.Idle() {
			capacity.Room++
		} else if w.sharing() {
			capacity.Room += max(widest-w.load.jobs, 1)
		}
	}
	// A client with no job waiting would never get its turn beside another, nor
	// make the supervisor try again to start a worker.
	rivals := !served && s.target() > 0
	for _, c := range s.classes {
		switch {
		case c.client != client:
			rivals = rivals || (!c.client.halted() && c.client.Forwarder == nil)
		case c.task.limited() || c.perWorker > 1:
			capacity.Limited = append(capacity.Limited, c.stages[0].options.Task)
		default:
			capacity.Room -= c.jobs
		}
	}
	if rivals {
		capacity.Room++
	}
	return capacity
}
