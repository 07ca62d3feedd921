package sched

import (
	"maps"
	"math"
	"slices"
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

// A task is what the pool knows about one kind of work, across all groups of a client.
type task struct {
	// What counts against Concurrency, which is the most of its jobs that can be
	// running: one for each shared or forwarded job, one for each worker that holds
	// any of the others, and one for each CPU that a job has beyond its first.
	active int
	// The last round of dispatch in which a class had to wait for active to fall.
	// Those that rank below it then top up no worker, so that it does fall.
	awaitedIn uint64

	concurrency, concurrencyPerKey strictest[uint32]
	rate, ratePerKey               strictest[float64]
	nextStart                      time.Duration
	rateTimer                      timer
	keys                           map[uint64]*key
	throttled                      bool // one of its keys has been

	// How long a job has taken lately, and how large its output was. The duration
	// is 0 until one has finished.
	duration   time.Duration
	outputSize int

	footprint footprint
	slots     slotSet // of its shared jobs
}

func (t *task) countLimits(step *pb.Step, change int) {
	t.concurrency.count(step.Concurrency, change)
	t.concurrencyPerKey.count(step.ConcurrencyPerKey, change)
	t.rate.count(step.Rate, change)
	t.ratePerKey.count(step.RatePerKey, change)
}

func (t *task) limited() bool { return t.concurrency.limit > 0 || t.rate.limit > 0 }

// full reports whether Concurrency lets no further job run beside the others.
func (t *task) full() bool { return t.concurrency.limit > 0 && t.active >= int(t.concurrency.limit) }

// taskAllows reports whether its task's limits let a stage's next job be sent now.
// If the task is full, that can only be behind its other jobs on a worker.
func (s *Scheduler) taskAllows(st *stage) bool {
	t := st.task
	sentAhead := !st.shared() && st.window == nil
	if t.full() && (!sentAhead || t.active > int(t.concurrency.limit) || t.awaitedIn == s.round) {
		t.awaitedIn = s.round
		return false
	}
	if t.rate.limit > 0 && s.now < t.nextStart {
		s.set(&t.rateTimer, t.nextStart)
		return false
	}
	return true
}

// countStarts charges jobs to the task's Rate.
func (t *task) countStarts(now time.Duration, jobs int) {
	if t.rate.limit > 0 {
		t.nextStart = nextStartAfter(t.nextStart, now, t.rate.limit, jobs)
	}
}

// nextStartAfter spaces starts evenly. A start that a coarse timer has made a little
// late does not delay the next; beyond that, unused time buys no burst.
func nextStartAfter(due, now time.Duration, rate float64, jobs int) time.Duration {
	const slack, longest = 2 * time.Millisecond, 100 * 365 * 24 * time.Hour
	if now > due+slack {
		due = now
	}
	return due + time.Duration(min(float64(jobs)*float64(time.Second)/rate, float64(longest)))
}

// observe lets recent jobs outweigh old ones heavily, since a wrong guess costs
// no more than taking some jobs back.
func (t *task) observe(outcome Report) {
	jobs := len(outcome.Durations)
	if jobs == 0 {
		return
	}
	var sum int64
	for _, d := range outcome.Durations {
		sum += d
	}
	mean := time.Duration(sum / int64(jobs))
	if t.duration > 0 {
		mean += (t.duration - mean) / 4
	}
	t.duration = max(mean, 1)
	size := len(outcome.Values.Data) / jobs
	t.outputSize = size + (t.outputSize-size)/4
}

// strictest holds the least of the limits that a task's open groups ask for.
type strictest[N uint32 | float64] struct {
	limit  N // 0 for none
	asked  map[N]int
	raised bool // since this was last cleared
}

func (l *strictest[N]) count(limit N, change int) {
	if limit <= 0 || math.IsNaN(float64(limit)) {
		return
	}
	if l.asked == nil {
		l.asked = map[N]int{}
	}
	addCount(l.asked, limit, change)
	before := l.limit
	l.limit = 0
	if len(l.asked) > 0 {
		l.limit = slices.Min(slices.Collect(maps.Keys(l.asked)))
	}
	l.raised = l.raised || (change < 0 && l.limit != before)
}

// addCount changes a count, and drops it at zero.
func addCount[K comparable](counts map[K]int, key K, change int) {
	counts[key] += change
	if counts[key] == 0 {
		delete(counts, key)
	}
}

// A slotSet hands out the lowest number, from 1, that is not in use.
type slotSet struct {
	used      []bool
	firstFree int // no lower index is free
}

func (s *slotSet) take() int {
	for s.firstFree < len(s.used) && s.used[s.firstFree] {
		s.firstFree++
	}
	if s.firstFree == len(s.used) {
		s.used = append(s.used, false)
	}
	s.used[s.firstFree] = true
	return s.firstFree + 1
}

func (s *slotSet) release(slot int) {
	s.used[slot-1] = false
	s.firstFree = min(s.firstFree, slot-1)
}
