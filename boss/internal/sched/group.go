package sched

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// NoHold is the position from which to Hold nothing.
const NoHold = math.MaxUint64

// A Client is one source of jobs. Clients share the workers by turns.
type Client struct {
	Sink Sink
	// Gate, if set, is the acknowledgement "may start". It is told of jobs that
	// have been given a worker, and they are sent only after it has called
	// proceed, which it must do later, on the scheduler's goroutine.
	Gate func(group, index uint64, count int, proceed func())
	// Mark, if set, is told how often jobs may have started their step: just before
	// Gate, and again, with one less, if they are taken back.
	Mark func(group, index uint64, count, step, starts int)
	// Ahead, if set, gives the most jobs that a worker may hold once it has been
	// given some of a task's.
	Ahead func(task string) int
	// Stalled is the acknowledgement "result recorded", withheld: none of the
	// client's jobs start until it has caught up with their results.
	Stalled bool

	tasks map[string]*task // limits bind only the client that set them
	lanes map[laneKey]*lane
	turn  uint64 // of its latest assignment
}

func (c *Client) lane(key laneKey) *lane {
	if c.lanes[key] == nil {
		c.lanes[key] = &lane{laneKey: key, client: c}
	}
	return c.lanes[key]
}

// A Group is jobs that share their steps, a deadline and, under fail-fast, a fate.
type Group struct {
	client   *Client
	key      uint64
	stages   []stage
	failFast bool
	deadline timer
	hold     uint64
	stop     *pb.Failure // why nothing more starts

	// A job that is in no stage's queue is in one of these.
	flying  int                 // sent to a worker, and not known to have started
	running map[uint64]*attempt // by position
	resting map[uint64]*retry   // by position
}

// Open begins a group, which must have at least one step.
func (s *Scheduler) Open(c *Client, open *pb.Open) *Group {
	if c.lanes == nil {
		c.tasks, c.lanes = map[string]*task{}, map[laneKey]*lane{}
	}
	g := &Group{client: c, key: open.Group, stages: make([]stage, len(open.Steps)), failFast: open.FailFast, hold: NoHold}
	s.groups[g] = struct{}{}
	for i, step := range open.Steps {
		t := c.task(step.Task)
		g.stages[i] = stage{Step: step, group: g, step: i, task: t, lane: c.lane(laneKey{t, max(step.PerWorker, 1)})}
	}
	g.countLimits(1)
	if open.DeadlineNs > 0 {
		g.deadline.fire = func() { s.Cancel(g, pb.Cause_CAUSE_DEADLINE) }
		s.set(&g.deadline, after(s.now, open.DeadlineNs))
	}
	return g
}

func (g *Group) countLimits(change int) {
	for i := range g.stages {
		st := &g.stages[i]
		st.task.concurrency.count(st.Concurrency, change)
		st.task.rate.count(st.Rate, change)
	}
}

// Add queues jobs. Their ids count on from id, and their positions in the group
// from index; both must be higher than those of the group's earlier jobs.
func (s *Scheduler) Add(g *Group, id, index uint64, inputs wire.Batch) {
	if inputs.Len() == 0 {
		return
	}
	first := &g.stages[0]
	s.enqueue(&run{stage: first, id: id, index: index, Batch: inputs})
	s.overtake(first)
}

// overtake takes back the jobs sent ahead that new ones of a stage outrank.
func (s *Scheduler) overtake(first *stage) {
	for _, w := range s.workers {
		if n := len(w.ahead); n > 0 && w.ahead[n-1].stage.Priority < first.Priority && !w.sharing() {
			s.look(w, true)
		}
	}
}

// Hold keeps the jobs at and past a position from starting.
func (s *Scheduler) Hold(g *Group, from uint64) {
	g.hold = from
	s.reviewGroup(g)
}

// Cancel ends a group's jobs, and any that are added later.
func (s *Scheduler) Cancel(g *Group, cause pb.Cause) { s.stopGroup(g, &pb.Failure{Cause: cause}) }

// Close forgets a group, after cancelling what is left of it.
func (s *Scheduler) Close(g *Group) {
	s.Cancel(g, pb.Cause_CAUSE_CLOSED)
	g.countLimits(-1)
	delete(s.groups, g)
}

// stopGroup leaves the ending of the jobs to Settle, because it may be called in
// the middle of reading a ledger.
func (s *Scheduler) stopGroup(g *Group, why *pb.Failure) {
	if g.stop != nil {
		return
	}
	g.stop = why
	s.unset(&g.deadline)
	s.reviewGroup(g)
	s.stopping = append(s.stopping, g)
}

func (s *Scheduler) endStopped() {
	for i := 0; i < len(s.stopping); i++ {
		s.endJobs(s.stopping[i])
	}
	clear(s.stopping)
	s.stopping = s.stopping[:0]
}

func (s *Scheduler) endJobs(g *Group) {
	for _, w := range s.workers {
		if (g.flying > 0 && w.holds(func(r *run) bool { return r.stage.group == g })) || (len(g.running) > 0 && w.runs(g)) {
			s.look(w, true)
		}
	}
	for _, index := range slices.Sorted(maps.Keys(g.running)) {
		s.endRunning(g.running[index], g.stop)
	}
	s.endAllWaiting(g, g.stop)
}

func (s *Scheduler) endAllWaiting(g *Group, why *pb.Failure) {
	for _, index := range slices.Sorted(maps.Keys(g.resting)) {
		s.endWaiting(s.wake(g.resting[index]), why)
	}
	for i := range g.stages {
		for st := &g.stages[i]; st.queue.jobs > 0; {
			s.endWaiting(s.dequeue(st, st.queue.front().Len()), why)
		}
	}
}

// CancelJob ends one job, unless it has ended already.
func (s *Scheduler) CancelJob(g *Group, index uint64) {
	why := &pb.Failure{Cause: pb.Cause_CAUSE_CANCEL}
	if s.cancelWaiting(g, index, why) {
		return
	}
	for _, w := range s.workers {
		a := g.running[index]
		if (a != nil && a.worker == w) || w.holds(func(r *run) bool { return r.stage.group == g && r.has(index) }) {
			s.look(w, true)
		}
	}
	if a := g.running[index]; a != nil {
		s.endRunning(a, why)
	} else {
		s.cancelWaiting(g, index, why)
	}
}

func (s *Scheduler) cancelWaiting(g *Group, index uint64, why *pb.Failure) bool {
	if resting := g.resting[index]; resting != nil {
		s.endWaiting(s.wake(resting), why)
		return true
	}
	for i := range g.stages {
		st := &g.stages[i]
		if r := st.queue.extract(index); r != nil {
			s.counted(st, -1)
			s.endWaiting(r, why)
			return true
		}
	}
	return false
}

// stopped describes a job that is ended from outside.
func stopped(r *run, why *pb.Failure) *pb.Failure {
	f := &pb.Failure{Status: pb.Status_STATUS_SKIPPED, Cause: why.Cause, Message: why.Message, Report: why.Report, Sentinels: why.Sentinels}
	if r.starts > 0 || r.stage.step > 0 {
		f.Status = pb.Status_STATUS_CANCELLED
	}
	if r.last != nil {
		f.Message = bytes.TrimPrefix(fmt.Appendf(nil, "%s; its last attempt: %s", why.Message, r.last.Message), []byte("; "))
		f.Sentinels = slices.Concat(why.Sentinels, r.last.Sentinels)
	}
	return f
}

func (s *Scheduler) endWaiting(r *run, why *pb.Failure) {
	s.deliver(r, 0, Report{Failure: stopped(r, why)})
}

// deliver gives jobs their one result.
func (s *Scheduler) deliver(r *run, slot int, outcome Report) {
	g := r.stage.group
	g.client.Sink.Deliver(&pb.Results{
		Group: g.key, Index: r.index, Count: uint32(r.Len()),
		Step: uint32(r.stage.step), Attempts: uint32(r.starts), Slot: uint32(slot),
		Failure: outcome.Failure, Sizes: outcome.Sizes, StartsNs: outcome.Starts, DurationsNs: outcome.Durations,
	}, outcome.Data)
	if outcome.Failure != nil && g.failFast {
		s.Cancel(g, cmp.Or(outcome.Failure.Cause, pb.Cause_CAUSE_FAIL_FAST))
	}
}
