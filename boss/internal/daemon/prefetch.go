package daemon

import (
	"math"
	"slices"
	"time"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/clock"
	pb "github.com/bossworker/bossworker/proto"
)

// Jobs stay in the queue until they can start soon. So the queue's order holds,
// the boss's memory is bounded, and no job waits here while another boss is free.
const (
	// Beyond its free workers, a boss leases as many jobs as it has finished in
	// about lookahead, counting only those that took less than quickJob.
	// Where the queue is slow to answer, it looks as far ahead as a job's way from
	// there to a worker and back may take, or it would never have more than a few.
	lookahead      = 20 * time.Millisecond
	commitsPerTrip = 8
	maxLookahead   = 2 * time.Second
	quickJob       = 4 * time.Millisecond
	// A job that has waited this long for a worker goes back.
	prefetchTTL = 200 * time.Millisecond

	maxPrefetched = 8 << 10
	// These bound the leased jobs that are not yet on a worker, such as those whose
	// key is at its limit.
	maxWaitingJobs  = 64 << 10
	maxWaitingBytes = 32 << 20
	// No job starts while this many bytes of results and output wait to be stored.
	maxUncommitted = 4 << 20
)

// A prefetch is what the consumer needs to work out its demand.
type prefetch struct {
	leasedJobs, leasedBytes uint64 // in all
	asked                   queue.Demand
	abilities               *pb.Abilities
	quick                   float64 // jobs finished lately, fading with time
	quickAt                 time.Duration
	timerSet                bool
}

// countQuick counts finished jobs, given how long a commit takes.
func (p *prefetch) countQuick(durations []int64, commit time.Duration) {
	now := clock.Now()
	p.quick *= math.Exp(float64(p.quickAt-now) / float64(lookaheadFor(commit)))
	p.quickAt = now
	for _, d := range durations {
		if time.Duration(d) < quickJob {
			p.quick++
		}
	}
}

// countBackOff counts jobs that go back to wait for their next attempt, after being leased
// for so long. If those did not count, each would cost a lease and two commits of its own.
func (p *prefetch) countBackOff(jobs uint64, leased, commit time.Duration) {
	if leased < 2*lookaheadFor(commit) {
		p.quick += float64(jobs)
	}
}

func lookaheadFor(commit time.Duration) time.Duration {
	return min(max(lookahead, commitsPerTrip*commit), maxLookahead)
}

// checkBacklog stops or resumes the starting of jobs, by how much waits to be stored.
// It reports whether that has changed.
func (c *consumer) checkBacklog() bool {
	before := c.client.Behind
	c.client.Behind = c.daemon.committer.uncommitted > maxUncommitted
	return c.client.Behind != before
}

// updateDemand tells the queue how many jobs could start soon.
func (c *consumer) updateDemand() {
	d, p := c.daemon, &c.prefetch
	p.countQuick(nil, d.committer.latency())
	demand := c.demand()
	demand.Abilities = c.abilities()
	if demand.Jobs != p.asked.Jobs || demand.Bytes != p.asked.Bytes || demand.Abilities != p.asked.Abilities || !slices.Equal(demand.Tasks, p.asked.Tasks) {
		p.asked = demand
		d.backend.Want(demand)
	}
	if !p.timerSet && (c.sched.HasWaiting(&c.client) || p.quick >= 1) {
		p.timerSet = true
		d.loop.PostAfter(prefetchTTL/2, prefetchAged{c})
	}
}

func (c *consumer) demand() queue.Demand {
	p, tasks, capacity := &c.prefetch, c.sched.Tasks(), c.sched.Capacity(&c.client)
	if len(c.daemon.unread.waiting) > 0 {
		capacity.Room++ // a job that waits here gets a worker freed
	}
	jobs := min(capacity.Room+min(int(p.quick), maxPrefetched), maxWaitingJobs-capacity.WaitingJobs)
	bytes := maxWaitingBytes - capacity.WaitingBytes
	if capacity.Room > 0 && capacity.WaitingJobs <= c.sched.Size() {
		bytes = max(bytes, 1) // a few large jobs that must wait should not keep workers idle
	}
	if tasks == nil || c.daemon.stopping || c.client.Behind || jobs <= 0 || bytes <= 0 {
		return queue.Demand{}
	}
	if len(capacity.Limited) > 0 {
		tasks = slices.DeleteFunc(slices.Clone(tasks), func(task string) bool { return slices.Contains(capacity.Limited, task) })
	}
	return queue.Demand{Jobs: p.leasedJobs + uint64(jobs), Bytes: p.leasedBytes + uint64(bytes), Tasks: tasks}
}

// abilities returns what this boss could ever give a job, as the same pointer until
// that changes.
func (c *consumer) abilities() *pb.Abilities {
	old := c.prefetch.abilities
	tasks, cpus, gpus := c.sched.Tasks(), uint32(c.sched.Size()), uint32(len(c.sched.GPUs()))
	same := old != nil && old.Cpus == cpus && old.Memory == c.sched.MemoryCapacity() && old.Gpus == gpus && slices.Equal(old.Tasks, tasks)
	if same || c.daemon.stopping {
		return old
	}
	abilities := &pb.Abilities{Tasks: tasks, Cpus: cpus, Memory: c.sched.MemoryCapacity(), Gpus: gpus}
	c.prefetch.abilities = abilities
	c.daemon.abilities.Store(abilities)
	c.daemon.service.SetAbilities(abilities)
	return abilities
}

// returnStale gives back the jobs that have waited too long for a worker.
func (c *consumer) returnStale() {
	c.prefetch.timerSet = false
	now := clock.Now()
	for _, l := range c.leases {
		if now-l.since >= prefetchTTL {
			c.sched.Withdraw(l.group, l.progress)
		}
	}
}
