package sched

import (
	"maps"
	"math"
	"slices"
	"time"
)

// A task is what the pool knows about one kind of work, across all groups of a client.
type task struct {
	// The most of its jobs that can be running: one for each shared job that has been
	// sent out, and one for each worker that holds any of the others.
	seats int
	// The last round of dispatch in which a lane needed a seat of its own. Those that
	// rank below it then top up no worker, so that one comes free.
	awaited uint64

	concurrency strictest[uint32]
	rate        strictest[float64]
	nextStart   time.Duration
	rateTimer   timer

	// How long a job has taken lately; 0 until one has finished.
	estimate time.Duration

	slots slotSet // of its shared jobs
}

func (c *Client) task(name string) *task {
	t := c.tasks[name]
	if t == nil {
		t = new(task)
		c.tasks[name] = t
	}
	return t
}

func (t *task) limited() bool { return t.concurrency.limit > 0 || t.rate.limit > 0 }

// full reports whether Concurrency leaves no further seat.
func (t *task) full() bool { return t.concurrency.limit > 0 && t.seats >= int(t.concurrency.limit) }

// allows reports whether the limits let a stage's next job be sent now. If the task
// is full, that can only be behind others that have a seat.
func (s *Scheduler) allows(st *stage) bool {
	t := st.task
	if t.full() && (st.shared() || t.seats > int(t.concurrency.limit) || t.awaited == s.round) {
		t.awaited = s.round
		return false
	}
	if t.rate.limit > 0 && s.now < t.nextStart {
		s.set(&t.rateTimer, t.nextStart)
		return false
	}
	return true
}

// spend spaces starts evenly. A start that a coarse timer has made a little late
// does not delay the next; beyond that, unused time buys no burst.
func (t *task) spend(now time.Duration) {
	const slack, longest = 2 * time.Millisecond, 100 * 365 * 24 * time.Hour
	if t.rate.limit == 0 {
		return
	}
	if now > t.nextStart+slack {
		t.nextStart = now
	}
	t.nextStart += time.Duration(min(float64(time.Second)/t.rate.limit, float64(longest)))
}

// observe lets recent jobs outweigh old ones heavily, since a wrong guess costs
// no more than taking some jobs back.
func (t *task) observe(durations []int64) {
	var sum int64
	for _, d := range durations {
		sum += d
	}
	mean := time.Duration(sum / int64(len(durations)))
	if t.estimate > 0 {
		mean += (t.estimate - mean) / 4
	}
	t.estimate = max(mean, 1)
}

// strictest holds the least of the limits that a task's open groups ask for.
type strictest[N uint32 | float64] struct {
	limit N // 0 for none
	asked map[N]int
}

func (l *strictest[N]) count(limit N, change int) {
	if limit <= 0 || math.IsNaN(float64(limit)) {
		return
	}
	if l.asked == nil {
		l.asked = map[N]int{}
	}
	if l.asked[limit] += change; l.asked[limit] == 0 {
		delete(l.asked, limit)
	}
	l.limit = 0
	if len(l.asked) > 0 {
		l.limit = slices.Min(slices.Collect(maps.Keys(l.asked)))
	}
}

// A slotSet hands out the lowest number, from 1, that is not in use.
type slotSet struct {
	used []bool
	free int // no lower index is
}

func (s *slotSet) lowest() int {
	for s.free < len(s.used) && s.used[s.free] {
		s.free++
	}
	return s.free + 1
}

func (s *slotSet) take() int {
	slot := s.lowest()
	if slot > len(s.used) {
		s.used = append(s.used, false)
	}
	s.used[slot-1] = true
	return slot
}

func (s *slotSet) release(slot int) {
	s.used[slot-1] = false
	s.free = min(s.free, slot-1)
}
