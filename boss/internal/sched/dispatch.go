package sched

import (
	"math"
	"time"
)

const (
	// A worker is given about this much work ahead. Less, and the messages cost
	// short jobs more than a twentieth of their time.
	budget = 32 * time.Millisecond
	// No job is reckoned cheaper than this, which caps the number sent ahead.
	leastCost = 2 * time.Microsecond
	// Nothing is sent ahead to a worker that holds this many bytes of input.
	maxAhead = 4 << 20
)

// costOf returns how much of a worker's budget one job takes.
func costOf(t *task) time.Duration {
	if t.estimate == 0 {
		return budget
	}
	return min(max(t.estimate, leastCost), budget)
}

// dispatch gives waiting jobs to workers, best first, until none can start.
func (s *Scheduler) dispatch() {
	s.round++
	for l := s.bestLane(); l != nil; l = s.bestLane() {
		st := l.stages[0]
		if !s.allows(st) {
			l.blocked = s.round
			continue
		}
		var w *Worker
		n := 1
		if st.shared() {
			w = s.placeShared(st)
		} else {
			w, n = s.placeAlone(st)
		}
		if w == nil {
			if l.blocked = s.round; !st.task.full() {
				s.reserve(st)
			}
			continue
		}
		s.assign(w, st, n)
	}
}

func (s *Scheduler) bestLane() *lane {
	var best *lane
	for _, l := range s.lanes {
		if l.blocked != s.round && !l.client.Stalled && (best == nil || l.before(best)) {
			best = l
		}
	}
	return best
}

// quota returns how many more jobs w may be given before it is recycled.
func (s *Scheduler) quota(w *Worker) int {
	if most := s.config.MaxJobsPerWorker; most > 0 {
		return int(most - w.used)
	}
	return math.MaxInt
}

// serving reports whether w has a place in the pool and jobs left in its quota.
func (s *Scheduler) serving(w *Worker) bool {
	return w.state == ready && w.slot > 0 && w.slot <= s.target && !w.suspect && s.quota(w) > 0
}

func (s *Scheduler) available(w *Worker) bool { return s.serving(w) && w.reserved != s.round }

// strict reports whether each of a stage's jobs must wait for the boss's own word:
// for its time under a Rate, or for the news that no job has failed meanwhile.
func (st *stage) strict() bool {
	return st.task.rate.limit > 0 || (st.task.limited() && st.group.failFast)
}

// placeAlone chooses a worker for jobs that run one at a time, and how many of
// them it gets. It levels the workers' loads.
func (s *Scheduler) placeAlone(st *stage) (*Worker, int) {
	each := costOf(st.task)
	most := st.mostAhead()
	pipelined := !st.strict() && each < budget && most > 1
	var best *Worker
	var total, candidates time.Duration
	for _, w := range s.workers {
		hasRoom := pipelined && w.ledger != nil && !w.sharing() && !w.slow && w.abandoned == 0 && w.cost+each <= budget && w.bytes < maxAhead && w.jobs <= most/2
		if !s.available(w) || (!w.Idle() && !hasRoom) || !w.seats(st.task) {
			continue
		}
		total += w.cost
		candidates++
		if best == nil || w.cost < best.cost {
			best = w
		}
	}
	if best == nil || !pipelined || best.ledger == nil {
		return best, 1
	}
	level := min(budget, (total+time.Duration(st.lane.jobs)*each)/candidates+each-1)
	r := st.queue.front()
	n := min(max(1, int((level-best.cost)/each)), r.Len(), s.quota(best), most-best.jobs)
	n = int(min(uint64(n), st.group.hold-r.index))
	if room := maxAhead - best.bytes; len(r.Data) > room {
		for i, size := range r.Sizes[:n] {
			if room -= int(size); room <= 0 {
				return best, i + 1
			}
		}
	}
	return best, n
}

// seats reports whether Concurrency lets w be given a task's jobs. It would waste a
// seat to send them behind those of another task.
func (w *Worker) seats(t *task) bool {
	return t.concurrency.limit == 0 || (w.singles[t] == w.jobs && (!w.Idle() || !t.full()))
}

// placeShared chooses a worker for a job that runs beside others. Such jobs
// spread over all workers, unless other jobs are waiting for one to themselves.
func (s *Scheduler) placeShared(st *stage) *Worker {
	pack := false
	for _, l := range s.lanes {
		pack = pack || l.perWorker == 1
	}
	weight := func(w *Worker) int {
		if pack && w.Idle() {
			return math.MaxInt
		}
		return w.jobs
	}
	var best *Worker
	for _, w := range s.workers {
		if s.available(w) && w.admits(st) && (best == nil || weight(w) < weight(best)) {
			best = w
		}
	}
	return best
}

// admits reports whether the first job of a shared stage may join w's jobs.
func (w *Worker) admits(st *stage) bool {
	if w.Idle() {
		return true
	}
	for company := range w.companies {
		if w.jobs >= company {
			return false
		}
	}
	company := st.queue.front().company
	return w.sharing() && w.shares[st.task] < int(st.PerWorker) && (company == 0 || w.jobs < company)
}

// reserve keeps one busy worker from lanes that rank below st, which would
// otherwise top it up for ever and never let it become free.
func (s *Scheduler) reserve(st *stage) {
	// An ordinary shared job needs no worker to drain, only one of its own
	// task's jobs to end; and that must not hold up other tasks.
	joins := st.shared() && st.queue.front().company == 0
	var best *Worker
	for _, w := range s.workers {
		if !s.available(w) || (joins && w.sharing()) {
			continue
		}
		if best == nil || (best.sharing() && !w.sharing()) || (best.sharing() == w.sharing() && w.cost < best.cost) {
			best = w
		}
	}
	if best != nil {
		best.reserved = s.round
	}
}
