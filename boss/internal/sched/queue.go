package sched

import (
	"slices"

	pb "github.com/bossworker/bossworker/proto"
)

// A step stops while this many bytes of its output wait for the next step.
const maxPile = 32 << 20

// A stage is one step of one group, with the jobs that wait for it.
type stage struct {
	position // in lane.stages, while one of its jobs could start
	*pb.Step
	group *Group
	step  int
	task  *task
	lane  *lane
	queue runQueue
}

func (st *stage) shared() bool { return st.PerWorker > 1 }

// before ranks by priority, then puts later steps first, so that nothing piles
// up, and then goes by order of arrival.
func (st *stage) before(other *stage) bool {
	switch {
	case st.Priority != other.Priority:
		return st.Priority > other.Priority
	case st.step != other.step:
		return st.step > other.step
	default:
		return st.queue.front().id < other.queue.front().id
	}
}

// next returns the stage after st, or nil.
func (st *stage) next() *stage {
	if stages := st.group.stages; st.step+1 < len(stages) {
		return &stages[st.step+1]
	}
	return nil
}

// open reports whether the first waiting job could start, given a worker.
func (st *stage) open() bool {
	g := st.group
	switch {
	case st.queue.jobs == 0 || g.stop != nil:
		return false
	case g.hold != NoHold:
		// The job that the client waits for must pass whatever has piled up.
		return st.queue.front().index < g.hold
	default:
		return st.next() == nil || st.next().queue.bytes < maxPile
	}
}

// A lane holds one client's stages that need the same things in order to start,
// so that if the first cannot, none can.
type lane struct {
	laneKey
	client  *Client
	stages  heap[*stage]
	jobs    int
	blocked uint64 // the last round of dispatch in which it could go no further
}

type laneKey struct {
	task      *task
	perWorker uint32
}

// before lets clients of equal priority take turns.
func (l *lane) before(other *lane) bool {
	mine, theirs := l.stages[0], other.stages[0]
	if l.client != other.client && mine.Priority == theirs.Priority && l.client.turn != other.client.turn {
		return l.client.turn < other.client.turn
	}
	return mine.before(theirs)
}

// review puts a stage where it now belongs in its lane, and the lane in s.lanes.
func (s *Scheduler) review(st *stage) {
	l := st.lane
	listed := len(l.stages) > 0
	if st.open() {
		l.stages.put(st)
	} else {
		l.stages.drop(st)
	}
	switch {
	case !listed && len(l.stages) > 0:
		s.lanes = append(s.lanes, l)
	case listed && len(l.stages) == 0:
		s.lanes = slices.DeleteFunc(s.lanes, func(other *lane) bool { return other == l })
	}
}

func (s *Scheduler) reviewGroup(g *Group) {
	for i := range g.stages {
		s.review(&g.stages[i])
	}
}

// enqueue makes jobs wait for their step, or ends them if their group has stopped.
func (s *Scheduler) enqueue(r *run) {
	if stop := r.stage.group.stop; stop != nil {
		s.endWaiting(r, stop)
		return
	}
	r.stage.queue.insert(r)
	s.counted(r.stage, r.Len())
}

// dequeue removes the first n jobs of a stage, which are all in one run.
func (s *Scheduler) dequeue(st *stage, n int) *run {
	r := st.queue.take(0, n)
	s.counted(st, -n)
	return r
}

// counted follows every change to a stage's queue.
func (s *Scheduler) counted(st *stage, change int) {
	s.queued += change
	st.lane.jobs += change
	s.review(st)
	if st.step > 0 {
		s.review(&st.group.stages[st.step-1])
	}
}
