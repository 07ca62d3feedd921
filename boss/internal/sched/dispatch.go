package sched

import (
	"math"
	"time"
)

const (
	// A worker is given about this much work ahead. With less, the messages add
	// over 5% to short jobs.
	workAhead = 32 * time.Millisecond
	// No job is reckoned cheaper than this, which caps the number sent ahead.
	leastCost = 2 * time.Microsecond
	// Nothing is sent ahead to a worker that holds this many bytes of input, or
	// whose jobs are expected to return as many.
	maxBytesAhead = 4 << 20
)

// costOf returns how much of a worker's workAhead one of a batch's jobs takes.
func costOf(b *batch) time.Duration {
	t := b.stage.task
	if t.duration == 0 || b.firstNeed().startsAtOnce() {
		return workAhead
	}
	// Two jobs always fit, so that a worker need not wait between large ones.
	forOutput := min(workAhead*time.Duration(t.outputSize)/maxBytesAhead, workAhead/2)
	return min(max(t.duration, forOutput, leastCost), workAhead)
}

// dispatch gives waiting jobs to workers, best first, until none can start. It
// returns how many more workers the remaining jobs could use.
func (s *Scheduler) dispatch() (shortfall int) {
	s.round++
	s.memory.delayed = false
	for _, slot := range s.supervisor.slots {
		s.wakeSoon(&slot.sticky)
	}
	for {
		s.wakeParked()
		c := s.bestClass()
		if c == nil {
			s.timeShortage()
			return shortfall
		}
		switch s.dispatchFront(c.stages[0]) {
		case progressed:
		case overLimit:
			c.blockedIn = s.round
		case noWorker:
			c.blockedIn = s.round
			shortfall += (c.jobs-1)/c.perWorker + 1
		}
	}
}

func (s *Scheduler) bestClass() *class {
	var best *class
	for _, c := range s.classes {
		if c.blockedIn != s.round && !c.client.halted() && (best == nil || c.before(best)) {
			best = c
		}
	}
	return best
}

// A verdict is what dispatch could do with the first job of a class.
type verdict int

const (
	progressed verdict = iota // the job was sent, parked or ended
	overLimit                 // the whole class waits for a limit
	noWorker                  // the whole class waits for a worker
)

func (s *Scheduler) dispatchFront(st *stage) verdict {
	if !s.taskAllows(st) {
		return overLimit
	}
	front := st.queue.front()
	if list := s.keyWait(front); list != nil {
		s.parkFront(st, list)
		return progressed
	}
	if st.window != nil {
		return s.forwardFront(st)
	}
	if !s.fits(front) {
		return s.passOver(st)
	}
	var key uint64
	if keys := front.keys(); keys != nil {
		key = keys[0]
	}
	if w, n := s.place(st, key); w != nil {
		n = s.fittingPrefix(front, n)
		s.assign(w, s.dequeue(st, s.acquireKeys(st, n, w)))
		return progressed
	}
	if key != 0 {
		if w, _ := s.place(st, 0); w != nil {
			s.parkForKey(st)
			return progressed
		}
	}
	if st.task.full() {
		return overLimit
	}
	s.reserve(st)
	return noWorker
}

// passOver deals with a first job whose needs do not fit now.
func (s *Scheduler) passOver(st *stage) verdict {
	front, unfit := st.queue.front(), &s.resources.unfit
	if why := s.unsatisfiable(st, front.firstNeed()); why != nil {
		s.endWaiting(s.dequeue(st, 1), why) // the pool has shrunk since it came
		return progressed
	}
	// If a plain job does not fit, neither does any other. A sticky one keeps its place.
	if front.firstNeed() == plainNeed || front.sticky() || (len(unfit.jobs) >= maxUnfit && unfit.precedes(front)) {
		return overLimit
	}
	s.parkFront(st, unfit)
	return progressed
}

// parkForKey parks a first job that only its key keeps from a worker with room.
func (s *Scheduler) parkForKey(st *stage) {
	front := st.queue.front()
	if k := front.firstKey(); k != nil && k.full(st) {
		s.parkFront(st, &k.waiting)
	} else {
		s.parkFront(st, s.stickyList(front))
	}
}

// place chooses a worker that a key allows for a stage's first jobs, and how many
// of them it may be given.
func (s *Scheduler) place(st *stage, key uint64) (*Worker, int) {
	if st.shared() {
		w := s.placeShared(st, key)
		return w, s.sharedCount(st, w)
	}
	return s.placeExclusive(st, key)
}

func (s *Scheduler) available(w *Worker) bool { return s.serving(w) && w.reservedIn != s.round }

// maySendAhead reports whether a stage's first jobs may wait on a worker. If not,
// each needs the boss's own word to start.
func (s *Scheduler) maySendAhead(st *stage) bool {
	return s.maySendTogether(st) && costOf(st.queue.front()) < workAhead
}

// maySendTogether reports whether nothing but their duration keeps a stage's first
// jobs from going to a worker in one batch.
func (s *Scheduler) maySendTogether(st *stage) bool {
	t, front := st.task, st.queue.front()
	switch {
	case t.rate.limit > 0, t.ratePerKey.limit > 0:
		return false // it must start at its time
	case t.concurrency.limit > 0 && st.group.failFast:
		return false // it must not start after another has failed
	case st.options.Sticky && st.options.Attempts > 1:
		return false // it must not start before an earlier job's retry
	case s.memoryMayRunShort(front):
		return false // it must start only when that memory is free
	case len(s.resources.unfit.jobs) > 0:
		return false // workers must drain, to free what they hold
	}
	k := front.firstKey()
	return (k == nil || !k.paced()) && st.maxAhead() > 1
}

// placeExclusive is place for jobs that run one at a time. It levels the workers' loads.
func (s *Scheduler) placeExclusive(st *stage, key uint64) (*Worker, int) {
	front := st.queue.front()
	each, most, pipelined := costOf(front), st.maxAhead(), s.maySendAhead(st)
	var best *Worker
	var total, candidates time.Duration
	for _, w := range s.workers {
		hasRoom := w.Idle() || (pipelined && w.takesMoreAhead(each, most))
		if !hasRoom || !s.available(w) || !w.withinConcurrency(st.task) || !s.keyAllows(st, key, w) {
			continue
		}
		total += w.load.cost
		candidates++
		if best == nil || w.load.cost < best.load.cost {
			best = w
		}
	}
	if best == nil || !pipelined || best.ledger == nil {
		return best, 1
	}
	level := min(workAhead, (total+time.Duration(st.class.jobs)*each)/candidates+each-1)
	n := min(max(1, int((level-best.load.cost)/each)), front.len(), best.quota(), most-best.load.jobs)
	n = int(min(uint64(n), st.group.pausedFrom-front.index))
	return best, front.countUpTo(n, maxBytesAhead-best.load.bytes)
}

// countUpTo returns how many of the first n jobs it takes to reach a number of bytes.
func (b *batch) countUpTo(n, bytes int) int {
	if len(b.inputs.Data) <= bytes {
		return n
	}
	for i, size := range b.inputs.Sizes[:n] {
		bytes -= int(size)
		if bytes <= 0 {
			return i + 1
		}
	}
	return n
}

func (w *Worker) takesMoreAhead(each time.Duration, mostJobs int) bool {
	if w.ledger == nil || w.sharing() || w.slow || w.abandoned > 0 {
		return false
	}
	return w.load.cost+each <= workAhead && w.load.bytes < maxBytesAhead && w.load.jobs <= mostJobs/2
}

// withinConcurrency reports whether Concurrency lets w be given a task's jobs. Behind
// the jobs of another task, they would count against it without running.
func (w *Worker) withinConcurrency(t *task) bool {
	return t.concurrency.limit == 0 || (w.load.exclusive[t] == w.load.jobs && (!w.Idle() || !t.full()))
}

// placeShared chooses a worker for a job that runs beside others. Such jobs
// spread over all workers, unless other jobs are waiting for one to themselves.
func (s *Scheduler) placeShared(st *stage, key uint64) *Worker {
	pack := false
	for _, c := range s.classes {
		pack = pack || c.perWorker == 1
	}
	weight := func(w *Worker) int {
		if pack && w.Idle() {
			return math.MaxInt
		}
		return w.load.jobs
	}
	var best *Worker
	for _, w := range s.workers {
		if s.available(w) && w.admits(st) && (best == nil || weight(w) < weight(best)) && s.keyAllows(st, key, w) {
			best = w
		}
	}
	return best
}

// sharedCount returns how many of a shared stage's first jobs to start on w at once.
func (s *Scheduler) sharedCount(st *stage, w *Worker) int {
	t, front := st.task, st.queue.front()
	if w == nil || !w.batches || !s.maySendTogether(st) || st.group.client.Recorder != nil {
		return 1
	}
	// Slow jobs go one by one where clients must take turns, or memory is to be learned.
	if costOf(front) >= workAhead && (len(s.classes) > 1 || s.governed()) {
		return 1
	}
	if front.needs() != nil || front.maxCoTenants > 0 || len(w.load.coTenantLimits) > 0 {
		return 1
	}
	// Its fair part of all that runs or waits, so that the jobs spread.
	part := (t.active+st.class.jobs-1)/s.target() + 1 - w.load.shared[t]
	n := min(part, front.len(), st.class.perWorker-w.load.shared[t], w.quota())
	if t.concurrency.limit > 0 {
		n = min(n, int(t.concurrency.limit)-t.active)
	}
	n = int(min(uint64(max(n, 1)), st.group.pausedFrom-front.index))
	return front.countUpTo(n, maxBytesAhead)
}

// admits reports whether the first job of a shared stage may join w's jobs.
func (w *Worker) admits(st *stage) bool {
	if w.Idle() {
		return true
	}
	for limit := range w.load.coTenantLimits {
		if w.load.jobs >= limit {
			return false
		}
	}
	limit := st.queue.front().maxCoTenants
	return w.sharing() && w.load.shared[st.task] < st.class.perWorker && (limit == 0 || w.load.jobs < limit)
}

// reserve keeps one busy worker from classes that rank below st, which would
// otherwise top it up for ever and never let it become free.
func (s *Scheduler) reserve(st *stage) {
	// An ordinary shared job needs no worker to drain, only one of its own
	// task's jobs to end; and that must not hold up other tasks.
	joins := st.shared() && st.queue.front().maxCoTenants == 0
	var best *Worker
	for _, w := range s.workers {
		if !s.available(w) || (joins && w.sharing()) {
			continue
		}
		if best == nil || (best.sharing() && !w.sharing()) || (best.sharing() == w.sharing() && w.load.cost < best.load.cost) {
			best = w
		}
	}
	if best != nil {
		best.reservedIn = s.round
	}
}
