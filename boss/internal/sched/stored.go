package sched

// This file has what a client needs whose jobs wait mostly elsewhere, in a store.

import (
	"math"

	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

func (r *run) mark(starts int) {
	if g := r.stage.group; g.client.Mark != nil {
		g.client.Mark(g.key, r.index, r.Len(), r.stage.step, starts)
	}
}

func (st *stage) mostAhead() int {
	if ahead := st.group.client.Ahead; ahead != nil {
		return ahead(st.Task)
	}
	return math.MaxInt
}

// Resume is Add for jobs that an earlier boss may have started. Their positions
// are their ids. For idempotent ones, the start that was cut short is free.
func (s *Scheduler) Resume(g *Group, id uint64, inputs wire.Batch, starts int) {
	r := &run{stage: &g.stages[0], id: id, index: id, Batch: inputs, starts: starts, charged: starts}
	if starts > 0 && r.stage.Idempotent {
		r.charged--
	}
	s.enqueue(r)
	s.overtake(r.stage)
}

// Refuse ends a group's jobs, and any that are added later, for the given reason.
func (s *Scheduler) Refuse(g *Group, why *pb.Failure) { s.stopGroup(g, why) }

// Withdraw removes the waiting jobs of a group that this scheduler has never
// started, and tells which they were. They get no result.
func (s *Scheduler) Withdraw(g *Group, removed func(index uint64, count int)) {
	st := &g.stages[0]
	for at := len(st.queue.runs()) - 1; at >= 0; at-- {
		if r := st.queue.runs()[at]; r.last == nil && r.company == 0 {
			st.queue.take(at, r.Len())
			s.counted(st, -r.Len())
			removed(r.index, r.Len())
		}
	}
}

// Room returns how many more jobs of a client could start at once, less those that
// wait for a worker already, and the tasks whose jobs wait for a limit instead.
func (s *Scheduler) Room(c *Client) (room int, limited []string) {
	widest, served := 0, false
	for key := range c.lanes {
		if key.task.seats > 0 {
			widest = max(widest, int(key.perWorker))
		}
	}
	for _, w := range s.workers {
		if !s.serving(w) {
			continue
		}
		if served = true; w.Idle() {
			room++
		} else if w.sharing() {
			room += max(widest-w.jobs, 1)
		}
	}
	// A client with no job waiting would never get its turn beside another, nor
	// make the supervisor try again to start a worker.
	rivals := !served && s.target > 0
	for _, l := range s.lanes {
		switch {
		case l.client != c:
			rivals = rivals || !l.client.Stalled
		case l.task.limited() || l.perWorker > 1:
			limited = append(limited, l.stages[0].Task)
		default:
			room -= l.jobs
		}
	}
	if rivals {
		room++
	}
	return room, limited
}
