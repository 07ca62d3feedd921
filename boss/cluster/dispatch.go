package cluster

import (
	"log/slog"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
)

// A dispatcher meets the boss's demand from the work queues of ready jobs, with a
// goroutine for each. Those that probably have items go one at a time: the highest
// priority first, and equals by turns. The others each keep a request open.
//
// Its own fields, and those of its ready queues, are under the demand's lock.
type dispatcher struct {
	conn    *connection
	demand  *demand
	leases  *leases
	space   *space
	claimer *claimer

	queues map[string]*readyQueue
	turns  uint64
	// These count what has been handed to the boss, or is being claimed.
	jobs, bytes uint64
	// reserving is the room for the results of the jobs that are being claimed, and
	// claimingEnqueued is those of them that a pause of the queue applies to.
	reserving        int64
	claimingEnqueued uint64
	// unpausedUnder is the lease under which the queue was last seen not to be paused, if it was.
	unpausedUnder *lease
}

// A readyQueue is what a boss knows of the work queue of one route.
type readyQueue struct {
	route     route
	hasItems  bool   // probably
	announced uint64 // how often an item has been
	turn      uint64
	// jobsPerItem is how many jobs its batches have had lately.
	jobsPerItem uint64
}

// note begins to use a work queue, if it is new. An announced one has a new item.
func (d *dispatcher) note(name string, announced bool) {
	route, ok := parseRoute(name)
	if !ok {
		return
	}
	d.demand.update(func() {
		q := d.queues[name]
		if q == nil {
			q = &readyQueue{route: route, hasItems: true, turn: d.turns, jobsPerItem: 1}
			d.queues[name] = q
			d.conn.background.start(func() { d.run(q, d.conn.workQueue(name)) })
		} else if announced {
			q.hasItems = true
			q.announced++
		}
	})
}

// allow lets enqueued jobs be claimed for as long as a lease lasts.
func (d *dispatcher) allow(l *lease) { d.demand.update(func() { d.unpausedUnder = l }) }

// forbid undoes allow, and returns when no enqueued jobs are being claimed.
func (d *dispatcher) forbid() {
	d.demand.mu.Lock()
	defer d.demand.mu.Unlock()
	d.unpausedUnder = nil
	for d.claimingEnqueued > 0 {
		d.demand.changed.Wait()
	}
}

func (d *dispatcher) eligible(q *readyQueue) bool {
	l := d.leases.active.Load()
	return l != nil && (q.route.attached || d.unpausedUnder == l) && d.demand.wants(q.route)
}

// An allowance is how many jobs, and bytes of input, may be claimed.
type allowance struct {
	jobs, bytes uint64
	roomPerJob  int64 // for its result
}

func (d *dispatcher) allowance(q *readyQueue, inTurn bool) allowance {
	wanted := d.demand.wanted
	if d.jobs >= wanted.Jobs || d.bytes >= wanted.Bytes || !d.eligible(q) {
		return allowance{}
	}
	for _, other := range d.queues {
		priority, own := other.route.priority, q.route.priority
		ahead := priority > own || (inTurn && priority == own && other.turn < q.turn)
		if ahead && other.hasItems && d.eligible(other) {
			return allowance{}
		}
	}
	startable, each := d.space.startable(q.route.tasks[0], d.leases.reserved.Load()+d.reserving)
	return allowance{jobs: min(wanted.Jobs-d.jobs, startable), bytes: wanted.Bytes - d.bytes, roomPerJob: each}
}

// awaitRoom returns how many jobs may be claimed from a queue, with its state at that
// moment. It returns 0 once the backend stops.
func (d *dispatcher) awaitRoom(q *readyQueue) (uint64, readyQueue) {
	d.demand.mu.Lock()
	defer d.demand.mu.Unlock()
	for d.conn.background.ctx.Err() == nil {
		if jobs := d.allowance(q, q.hasItems).jobs; jobs > 0 {
			return jobs, *q
		}
		d.demand.changed.Wait()
	}
	return 0, *q
}

// run claims from a queue whenever the boss has room.
func (d *dispatcher) run(q *readyQueue, work *stream.WorkQueue) {
	const maxFailures, maxItems = 10, 256
	background := d.conn.background
	for failures := 0; ; {
		room, before := d.awaitRoom(q)
		if room == 0 {
			return
		}
		var items []stream.Item
		var err error
		if before.hasItems {
			// Rounding up would leave a remainder of every batch, each to be written and claimed again.
			items, err = work.Take(background.ctx, int(min(max(room/before.jobsPerItem, 1), maxItems)))
		} else {
			items, err = work.Await(background.ctx) // only one, since the room may be gone by the time that it comes
		}
		failures++
		if err == nil {
			failures = 0
		}
		if len(items) > 0 {
			d.claimAll(q, items)
			continue
		}
		// A failure does not show that the queue is empty, and a new consumer may be out of
		// reach for a moment. Lower priorities wait for it, but not for ever.
		permanent := err != nil && !stream.Transient(err)
		if err == nil || permanent || failures > maxFailures {
			d.demand.update(func() { q.hasItems = q.announced != before.announced })
		}
		if permanent && background.ctx.Err() == nil {
			background.log(slog.LevelError, "cannot take jobs", err.Error())
			background.sleep(d.conn.options.pollInterval())
		} else if err != nil {
			background.sleep(stream.RetryPause)
		}
	}
}

// claimAll divides the boss's room among items, and hands it their jobs.
func (d *dispatcher) claimAll(q *readyQueue, items []stream.Item) {
	var allowed allowance
	var jobs uint64
	d.demand.update(func() {
		q.hasItems = true
		allowed = d.allowance(q, false)
		jobs = min(allowed.jobs, maxClaim*uint64(len(items)))
		d.jobs += jobs
		d.reserving += allowed.roomPerJob * int64(jobs)
		if !q.route.attached {
			d.claimingEnqueued += jobs
		}
		if jobs > 0 {
			d.turns++
			q.turn = d.turns
		}
	})
	n := min(uint64(len(items)), jobs)
	giveBack(items[n:])
	offers := make([]*offer, n)
	stream.Concurrently(int(n), func(i int) {
		offers[i] = d.claimer.claim(items[i], (jobs+n-1-uint64(i))/n, allowed.bytes/n)
	})
	var leasedJobs, leasedBytes, available, claims uint64
	for _, o := range offers {
		if o == nil {
			continue
		}
		if added := d.leases.add(o.claim, o.runnable, allowed.roomPerJob); !added {
			continue
		}
		claims++
		leasedJobs += o.claim.ids.Len()
		available += min(o.available, maxClaim)
		for _, r := range o.runnable {
			leasedBytes += uint64(len(r.Inputs.GetData()))
		}
	}
	d.demand.update(func() {
		d.jobs -= jobs - leasedJobs
		d.bytes += leasedBytes
		d.reserving -= allowed.roomPerJob * int64(jobs)
		if !q.route.attached {
			d.claimingEnqueued -= jobs
		}
		if claims > 0 {
			q.jobsPerItem = available / claims
		}
	})
}
