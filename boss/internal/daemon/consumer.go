package daemon

import (
	"cmp"
	"slices"
	"time"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/boss/internal/sched"
	"github.com/bossworker/bossworker/internal/clock"
	"github.com/bossworker/bossworker/internal/span"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// A status names this many of the leased jobs.
const leasedShown = 100

// A consumer gives the jobs that it has leased from the queue to the scheduler. It is
// the scheduler's client for them; recorder.go has what it hears back. It belongs to
// the loop.
type consumer struct {
	daemon    *Daemon
	sched     *sched.Scheduler
	client    sched.Client
	leases    map[uint64]*lease // by the id of their group
	lastGroup uint64
	finished  []*lease // with no jobs left, to be closed
	prefetch  prefetch
}

// A lease is jobs that the queue has handed over together. It is one group, in which
// a job's position is its id.
type lease struct {
	id       uint64
	group    *sched.Group
	run      *pb.Run        // as it came, without the inputs
	progress sched.Progress // likewise
	left     span.Set       // the jobs still to be answered for
	since    time.Duration
}

func newConsumer(d *Daemon) *consumer {
	c := &consumer{daemon: d, sched: d.loop.Scheduler, leases: map[uint64]*lease{}}
	c.client.Sink, c.client.Recorder = c, c
	return c
}

// accept takes in newly leased jobs.
func (c *consumer) accept(r *pb.Run) {
	inputs := wire.Batch{Sizes: r.Inputs.GetSizes(), Data: r.Inputs.GetData()}
	c.prefetch.leasedJobs += uint64(r.Count)
	c.prefetch.leasedBytes += uint64(len(inputs.Data))
	if tasks := c.sched.Tasks(); c.daemon.stopping || tasks == nil || tasks.Missing(r.Spec.Steps) != "" {
		c.daemon.committer.returned(span.Of(r))
		return
	}
	c.lastGroup++
	l := &lease{
		id: c.lastGroup, left: span.Set{span.Of(r)}, since: clock.Now(),
		run: &pb.Run{Id: r.Id, Count: r.Count, Generation: r.Generation, Step: r.Step, Starts: r.Starts, Schedule: r.Schedule},
		progress: sched.Progress{
			Step: int(queue.FirstStep(r)), Starts: int(r.Starts), Charged: int(queue.Charged(r)), Last: r.Schedule.GetLastFailure(),
		},
	}
	open := &pb.Open{Group: l.id, Steps: r.Spec.Steps, FailFast: r.Spec.FailFast}
	if r.Spec.DeadlineNs != 0 {
		open.DeadlineNs = r.Spec.DeadlineNs - time.Now().UnixNano()
	}
	l.group = c.sched.Open(&c.client, open)
	c.leases[l.id] = l
	if r.Spec.DeadlineNs != 0 && open.DeadlineNs <= 0 {
		c.sched.Cancel(l.group, pb.Cause_CAUSE_DEADLINE)
	}
	c.sched.Resume(l.group, sched.Jobs{Index: r.Id, Inputs: inputs, Attributes: r.Attributes}, l.progress)
}

// cancel ends the leased jobs among ids.
func (c *consumer) cancel(ids span.Span, cause pb.Cause) {
	for _, l := range c.leases {
		hit := l.left.Within(ids)
		c.cancelIn(l, hit, hit.Len() == l.left.Len(), cause)
	}
	// The next event may be the word that these jobs can be sent.
	c.sched.Schedule()
}

// revoke stops the leased jobs among ids, and stores nothing more about them.
func (c *consumer) revoke(ids span.Span) {
	for _, l := range c.leases {
		hit := l.left.Within(ids)
		if len(hit) == 0 {
			continue
		}
		whole := hit.Len() == l.left.Len()
		for _, s := range hit {
			c.release(l, s)
		}
		c.sched.UsePoolGrace(l.group)
		c.cancelIn(l, hit, whole, pb.Cause_CAUSE_CANCEL)
	}
	c.sched.Schedule()
}

func (c *consumer) cancelIn(l *lease, ids span.Set, whole bool, cause pb.Cause) {
	if whole {
		c.sched.Cancel(l.group, cause)
		return
	}
	why := &pb.Failure{Cause: cause}
	for _, s := range ids {
		for id := s.From; id < s.To; id++ {
			c.sched.CancelJob(l.group, id, why)
		}
	}
}

// recall starts no further attempt of the leased jobs among ids. Those that were
// leased with them go back to the queue too, which costs them nothing.
func (c *consumer) recall(ids span.Span) {
	for _, l := range c.leases {
		if len(l.left.Within(ids)) > 0 {
			c.sched.Recall(l.group)
		}
	}
}

// release stops answering for jobs.
func (c *consumer) release(l *lease, ids span.Span) {
	l.left.Remove(ids)
	if len(l.left) == 0 {
		c.finished = append(c.finished, l)
	}
}

// closeFinished closes the leases that have no jobs left, and reports whether there
// were any. That cannot be done from within a call by the scheduler.
func (c *consumer) closeFinished() bool {
	finished := c.finished
	c.finished = nil
	for _, l := range finished {
		c.sched.Close(l.group)
		delete(c.leases, l.id)
	}
	return len(finished) > 0
}

// stillLeased returns a group's lease, and those of some of its jobs that are still leased.
func (c *consumer) stillLeased(group, id uint64, count int) (*lease, span.Set) {
	l := c.leases[group]
	if l == nil {
		return nil, nil
	}
	return l, l.left.Within(span.Span{From: id, To: id + uint64(count)})
}

func (c *consumer) lowestLeased() (ids []uint64) {
	var spans []span.Span
	for _, l := range c.leases {
		spans = append(spans, l.left...)
	}
	slices.SortFunc(spans, func(a, b span.Span) int { return cmp.Compare(a.From, b.From) })
	for _, s := range spans {
		for id := s.From; id < s.To && len(ids) < leasedShown; id++ {
			ids = append(ids, id)
		}
	}
	return ids
}
