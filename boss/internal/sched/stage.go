package sched

import (
	"slices"

	pb "github.com/bossworker/bossworker/proto"
)

// A step stops while this many bytes of its output wait for the next step.
const maxPendingInput = 32 << 20

// A stage is one step of one group, with the jobs that are queued for it.
type stage struct {
	heapIndex // in class.stages, while one of its jobs could start
	// That of its first job, as of the latest call of rank. Comparing stages is then quick.
	precedence precedence
	options    *pb.Step
	group      *Group
	step       int
	task       *task
	class      *class
	queue      batchQueue
	window     *window // nil unless its jobs are forwarded
}

func (st *stage) shared() bool { return st.options.PerWorker > 1 }

func (st *stage) before(other *stage) bool { return st.precedence.before(other.precedence) }

// next returns the stage after st, or nil.
func (st *stage) next() *stage {
	if stages := st.group.stages; st.step+1 < len(stages) {
		return &stages[st.step+1]
	}
	return nil
}

// wants reports whether the client or the next step has room for a job's output.
func (st *stage) wants(index uint64) bool {
	if g := st.group; g.pausedFrom != NoPause {
		// The job that the client waits for must pass whatever has piled up.
		return index < g.pausedFrom
	}
	return st.next() == nil || st.next().queue.bytes < maxPendingInput
}

// eligible reports whether the first queued job could start, given a worker.
func (st *stage) eligible() bool {
	if st.queue.jobs == 0 || st.group.stop != nil {
		return false
	}
	return st.wants(st.queue.front().index) && (st.window == nil || st.mayForward())
}

// A class holds one client's stages that need the same things in order to start,
// so that if the first cannot, none can. A job that must wait for a reason of its
// own is parked, and so leaves its stage's queue.
type class struct {
	client    *Client
	task      *task
	perWorker int
	stages    heap[*stage] // the eligible ones
	jobs      int
	blockedIn uint64 // the last round of dispatch in which it could go no further
}

type classKey struct {
	task      *task
	perWorker uint32
}

// before lets clients of equal priority take turns.
func (c *class) before(other *class) bool {
	mine, theirs := c.stages[0], other.stages[0]
	if mine.options.Priority == theirs.options.Priority && c.client.lastDispatch != other.client.lastDispatch {
		return c.client.lastDispatch < other.client.lastDispatch
	}
	return mine.before(theirs)
}

// rank puts a stage where it now belongs in its class, and the class in s.classes.
func (s *Scheduler) rank(st *stage) {
	c := st.class
	listed := len(c.stages) > 0
	if st.eligible() {
		st.precedence = st.queue.front().precedence()
		c.stages.put(st)
	} else {
		c.stages.drop(st)
	}
	switch {
	case !listed && len(c.stages) > 0:
		s.classes = append(s.classes, c)
	case listed && len(c.stages) == 0:
		s.classes = slices.DeleteFunc(s.classes, func(other *class) bool { return other == c })
	}
}

func (s *Scheduler) rankGroup(g *Group) {
	for i := range g.stages {
		s.rank(&g.stages[i])
	}
}

// enqueue makes jobs wait for their step, unless their group has stopped or is recalled.
func (s *Scheduler) enqueue(b *batch) {
	if stop := b.stage.group.stop; stop != nil {
		s.endWaiting(b, stop)
		return
	}
	if b.stage.group.recalled {
		s.giveBack(b, 0)
		return
	}
	b.stage.queue.insert(b)
	s.queueChanged(b, 1)
}

// dequeue removes the first n jobs of a stage, which are all in one batch.
func (s *Scheduler) dequeue(st *stage, n int) *batch {
	b := st.queue.take(0, n)
	s.queueChanged(b, -1)
	return b
}

// queueChanged follows each batch that joins its stage's queue (sign 1) or leaves
// it (sign -1).
func (s *Scheduler) queueChanged(b *batch, sign int) {
	st := b.stage
	s.countWaiting(b, sign)
	st.class.jobs += sign * b.len()
	s.rank(st)
	if st.step > 0 {
		s.rank(&st.group.stages[st.step-1])
	}
	if sign < 0 {
		s.wakeNextAfter(b)
	}
}

func (s *Scheduler) countWaiting(b *batch, sign int) {
	client := b.stage.group.client
	s.waiting += sign * b.len()
	client.waitingJobs += sign * b.len()
	client.waitingBytes += sign * len(b.inputs.Data)
}
