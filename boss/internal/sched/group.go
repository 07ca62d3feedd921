package sched

import (
	"math"
	"time"

	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// NoPause is the position from which to pause nothing.
const NoPause = math.MaxUint64

// A Group is jobs that share their steps, a deadline and, under fail-fast, a fate.
type Group struct {
	client     *Client
	id         uint64 // chosen by the client
	stages     []stage
	failFast   bool
	deadline   time.Duration // 0 for none
	timer      timer         // the deadline; once stopped, the end of the wait for forwarded jobs
	pausedFrom uint64        // the position from which no job starts
	pauseAsked uint64        // that, as the client asked for it
	unread     bool          // some of its output waits for the client
	stop       *pb.Failure   // why nothing more starts
	closed     bool          // nobody waits for its handlers to stop
	recalled   bool          // its jobs go back to their recorder instead of waiting
	poolGrace  bool          // its steps' own grace does not apply

	// A job that is in no stage's queue is in one of these.
	sentAhead int                 // sent to a worker, and not known to have started
	running   map[uint64]*attempt // by position
	parked    map[uint64]*parked  // by position
	forwarded map[*Forwarded]struct{}
}

// Jobs are jobs with consecutive positions in their group.
type Jobs struct {
	Index      uint64
	Inputs     wire.Batch
	Attributes *pb.Attributes // nil, or valid for these jobs
	// Epoch, added to the scheduler's time, gives nanoseconds since 1970.
	Epoch int64
}

// Open begins a group, which must have at least one step.
func (s *Scheduler) Open(c *Client, open *pb.Open) *Group {
	g := &Group{client: c, id: open.Group, stages: make([]stage, len(open.Steps)), failFast: open.FailFast, pausedFrom: NoPause, pauseAsked: NoPause}
	s.groups[g] = struct{}{}
	for i, step := range open.Steps {
		t := c.task(step.Task)
		g.stages[i] = stage{options: step, group: g, step: i, task: t, class: c.class(t, step.PerWorker)}
		t.countLimits(step, 1)
	}
	if open.DeadlineNs > 0 {
		g.deadline = after(s.now, open.DeadlineNs)
		g.timer.fire = func() { s.Cancel(g, pb.Cause_CAUSE_DEADLINE) }
		s.set(&g.timer, g.deadline)
	}
	if why := s.tasks.Missing(open.Steps); why != "" {
		s.Stop(g, &pb.Failure{Cause: pb.Cause_CAUSE_UNKNOWN_TASK, Message: []byte(why)})
	}
	if c.Forwarder != nil {
		s.prepareForwarding(g)
	}
	return g
}

// NumberJobsFrom sets the id of the next job to be added.
func (s *Scheduler) NumberJobsFrom(id uint64) { s.nextID = id }

// Add queues jobs, whose positions must be higher than those of the group's
// earlier jobs.
func (s *Scheduler) Add(g *Group, jobs Jobs) {
	if jobs.Inputs.Len() == 0 {
		return
	}
	b := s.newBatch(&g.stages[0], s.nextID, jobs)
	s.nextID += uint64(b.len())
	s.accept(b, jobs.Attributes.GetNotBeforeNs(), jobs.Epoch)
}

func (s *Scheduler) newBatch(st *stage, id uint64, jobs Jobs) *batch {
	b := &batch{stage: st, id: id, index: jobs.Index, inputs: jobs.Inputs, queuedAt: s.now}
	if a := jobs.Attributes; a != nil {
		b.attributes = &attributes{keys: s.hashKeys(a), needs: needsOf(a, b.len())}
	}
	return b
}

// accept queues new jobs, apart from those that are not due or can never start.
func (s *Scheduler) accept(b *batch, notBefore []int64, epoch int64) {
	st := b.stage
	needs, first := b.needs(), b.index
	for i := range max(len(needs), len(notBefore)) {
		var refusal *pb.Failure
		if needs != nil {
			refusal = s.unsatisfiable(st, needs[i])
		}
		early := len(notBefore) > 0 && notBefore[i] > epoch+int64(s.now)
		if refusal == nil && !early {
			continue
		}
		if ordinary := int(first + uint64(i) - b.index); ordinary > 0 {
			s.enqueue(b.cut(ordinary))
		}
		if refusal != nil {
			s.endWaiting(b.cut(1), refusal)
		} else {
			s.parkUntil(b.cut(1), after(s.now, notBefore[i]-epoch-int64(s.now)))
		}
	}
	if b.len() > 0 {
		s.enqueue(b)
	}
	s.takeBackOutranked(st)
}

// takeBackOutranked takes back the jobs sent ahead that a stage's jobs outrank.
func (s *Scheduler) takeBackOutranked(st *stage) {
	for _, w := range s.workers {
		if n := len(w.ahead); n > 0 && w.ahead[n-1].jobs.stage.options.Priority < st.options.Priority && !w.sharing() {
			s.takeBack(w)
		}
	}
}

// PauseFrom keeps the jobs at and past a position from starting.
func (s *Scheduler) PauseFrom(g *Group, index uint64) {
	g.pauseAsked = index
	s.pauseChanged(g)
}

// SetUnread keeps all of a group's jobs from starting while its client does not
// read their output.
func (s *Scheduler) SetUnread(g *Group, unread bool) {
	g.unread = unread
	s.pauseChanged(g)
}

func (s *Scheduler) pauseChanged(g *Group) {
	g.pausedFrom = g.pauseAsked
	if g.unread {
		g.pausedFrom = 0
	}
	s.rankGroup(g)
	if g.parked == nil {
		return
	}
	for i := range g.stages {
		for _, b := range g.stages[i].queue.batches() {
			s.wakeNextAfter(b)
		}
	}
}

// Close forgets a group, after cancelling what is left of it.
func (s *Scheduler) Close(g *Group) {
	s.stopAtOnce(g)
	for i := range g.stages {
		st := &g.stages[i]
		st.task.countLimits(st.options, -1)
		if st.options.ConcurrencyPerKey > 0 {
			s.wakeKeys(st.task)
		}
	}
	delete(s.groups, g)
}
