package sched

import (
	"cmp"
	"encoding/binary"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/internal/attrs"
	"github.com/bossworker/bossworker/internal/span"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// A Forwarder has a client's jobs run by any boss of a cluster. It stands in for
// the workers, one attempt of one step at a time. So chains, retries, limits,
// deadlines and fail-fast are decided here, exactly as for jobs that run here.
type Forwarder interface {
	// Forward submits jobs. The forwarder then calls Stored once, and Returned
	// until each job has an outcome.
	Forward(*Forwarded)
	// Cancel asks the cluster to end the jobs at some positions.
	Cancel(f *Forwarded, positions span.Set, cause pb.Cause)
}

// Forwarded is jobs with consecutive positions that go to a cluster together.
type Forwarded struct {
	Group, Index uint64
	Step         *pb.Step
	Inputs       wire.Batch
	Attributes   *pb.Attributes
	Deadline     time.Duration // 0 for none
	FailFast     bool

	stage     *stage
	jobs      batchQueue          // those that have no outcome
	cancelled map[uint64]pb.Cause // one by one, so that they are not retried
}

// Jobs cannot be held back once they are in the cluster. So a stage has only as many
// there as it expects to bring back windowBytes, within these bounds.
const (
	windowBytes = 32 << 20
	leastWindow = 256
	firstWindow = 1 << 10
	mostWindow  = 32 << 10

	// While this many submissions are being stored, later jobs gather for one more.
	maxStoring = 4
	// Under a Rate, a submission has the jobs that are due within this long.
	rateLookahead = 5 * time.Millisecond
	// How long the jobs of a stopped group wait to hear how they ended.
	cancelTimeout = 5 * time.Second
)

// NoStickyInCluster is why a cluster refuses sticky jobs.
const NoStickyInCluster = "Sticky cannot hold in a cluster, where any boss may run a job"

// A window is the flow control of a stage whose jobs are forwarded.
type window struct {
	jobs, bytes             int // in the cluster
	storing                 int
	returned, returnedBytes int
}

func (s *Scheduler) prepareForwarding(g *Group) {
	g.forwarded = map[*Forwarded]struct{}{}
	for i := range g.stages {
		st := &g.stages[i]
		st.window = new(window)
		if st.options.Sticky {
			s.Stop(g, &pb.Failure{Cause: pb.Cause_CAUSE_UNSATISFIABLE, Message: []byte(NoStickyInCluster)})
		}
	}
}

func (st *stage) windowSize() int {
	w, perWorker := st.window, min(st.class.perWorker, mostWindow)
	size := firstWindow * perWorker
	if w.returned > 0 {
		size = max(min(windowBytes/(w.returnedBytes/w.returned+1), size+2*w.returned), leastWindow*perWorker)
	}
	return min(size, mostWindow)
}

func (st *stage) mayForward() bool {
	w, size := st.window, st.windowSize()
	// Topping up by little would make many small submissions. But the job that a
	// paused client waits for must pass those that fill the window.
	hasRoom := (w.jobs <= size-size/4 && w.bytes <= windowBytes) || st.group.pausedFrom != NoPause
	return hasRoom && w.storing < maxStoring
}

// forwardFront forwards as many of a stage's first jobs as the limits allow.
func (s *Scheduler) forwardFront(st *stage) verdict {
	g, t, front := st.group, st.task, st.queue.front()
	if k := front.firstKey(); k != nil && k.full(st) {
		s.parkFront(st, &k.waiting)
		return progressed
	}
	if why := s.unsatisfiable(st, front.firstNeed()); why != nil {
		s.endWaiting(s.dequeue(st, 1), why)
		return progressed
	}
	room := int(min(uint64(max(st.windowSize()-st.window.jobs, 1)), g.pausedFrom-front.index))
	if t.concurrency.limit > 0 {
		room = min(room, int(t.concurrency.limit)-t.active)
		if t.active+front.firstNeed().cpus > int(t.concurrency.limit) {
			return overLimit
		}
	}
	if t.rate.limit > 0 {
		room = int(min(float64(room), 1+t.rate.limit*rateLookahead.Seconds()))
	}
	f := newForwarded(front)
	for f.jobs.jobs < room && f.continuesWith(&st.queue) {
		next := st.queue.front()
		if keys := next.keys(); f.jobs.jobs > 0 && keys != nil && !s.mayFollow(st, keys[0], nil) {
			break
		}
		n := next.countUpTo(min(next.len(), room-f.jobs.jobs), windowBytes/8-f.jobs.bytes)
		if t.concurrency.limit > 0 && next.needs() != nil {
			n = 1 // each may count as several
		}
		if t.concurrency.limit > 0 && t.active+next.firstNeed().cpus+n-1 > int(t.concurrency.limit) {
			break
		}
		jobs := s.dequeue(st, s.acquireKeys(st, n, nil))
		f.add(jobs)
		s.countForwarded(jobs, 1)
	}
	g.forwarded[f] = struct{}{}
	st.window.storing++
	s.rank(st)
	s.countDispatch(st, f.jobs.jobs)
	g.client.Forwarder.Forward(f)
	return progressed
}

func newForwarded(first *batch) *Forwarded {
	st, g := first.stage, first.stage.group
	// The rates go along, since jobs that have waited in the cluster's queue would
	// otherwise start all at once.
	step := proto.CloneOf(st.options)
	step.Forwarded, step.EarlierAttempts = true, uint32(first.starts)
	step.Attempts, step.BackoffNs, step.Concurrency, step.ConcurrencyPerKey = 1, 0, 0, 0
	// The boss that runs the jobs can stop them soonest, but only if a failure is final.
	final := first.charged+1 >= int(st.options.Attempts)
	// The outcome of an attempt lets its retry start, or the next job under a limit.
	limited := st.options.ConcurrencyPerKey > 0 || st.options.Concurrency > 0
	step.AwaitDeath, step.AwaitStop = !final || limited, step.AwaitStop || limited
	return &Forwarded{Group: g.id, Index: first.index, Step: step, Deadline: g.deadline, FailFast: g.failFast && final, stage: st}
}

// continuesWith reports whether a queue's first jobs can join f.
func (f *Forwarded) continuesWith(queue *batchQueue) bool {
	if queue.jobs == 0 || f.jobs.bytes >= windowBytes/8 {
		return false
	}
	next := queue.front()
	return next.index == f.Index+uint64(f.jobs.jobs) && next.starts == int(f.Step.EarlierAttempts)
}

func (f *Forwarded) add(b *batch) {
	f.Attributes = attrs.Append(f.Attributes, f.jobs.jobs, forwardedAttributes(b), b.len())
	f.Inputs.Sizes = append(f.Inputs.Sizes, b.inputs.Sizes...)
	f.Inputs.Data = append(f.Inputs.Data, b.inputs.Data...)
	f.jobs.insert(b)
}

// forwardedAttributes returns what the boss that runs some jobs must know of them: their
// needs and, for RatePerKey, their keys. A key's hash serves as well as its text.
func forwardedAttributes(b *batch) *pb.Attributes {
	keys := b.keys()
	if b.stage.options.RatePerKey == 0 {
		keys = nil
	}
	if keys == nil && b.needs() == nil {
		return nil
	}
	a := new(pb.Attributes)
	for _, key := range keys {
		before := len(a.Keys)
		if key != 0 {
			a.Keys = binary.BigEndian.AppendUint64(a.Keys, key)
		}
		a.KeySizes = append(a.KeySizes, uint32(len(a.Keys)-before))
	}
	for _, n := range b.needs() {
		a.Cpus = append(a.Cpus, uint32(n.cpus))
		a.Memory = append(a.Memory, n.memory)
		a.Gpus = append(a.Gpus, uint32(n.gpus))
	}
	return a
}

// countForwarded counts jobs as going to the cluster (sign 1), or as back from it (sign -1).
func (s *Scheduler) countForwarded(b *batch, sign int) {
	st, cpus := b.stage, b.len()
	for _, n := range b.needs() {
		cpus += n.cpus - 1
	}
	st.window.jobs += sign * b.len()
	st.window.bytes += sign * len(b.inputs.Data)
	st.task.active += sign * cpus
	st.group.client.forwardedJobs += sign * b.len()
	s.rank(st)
}

// Stored says that the cluster has accepted or refused a submission.
func (s *Scheduler) Stored(f *Forwarded) {
	f.stage.window.storing--
	s.rank(f.stage)
}

// Wanted reports whether more outcomes of f should be read now. Those that are not
// wait in the cluster, and not in memory.
func (f *Forwarded) Wanted() bool {
	g := f.stage.group
	return g.stop != nil || f.jobs.jobs == 0 || (!g.client.Behind && f.stage.wants(f.jobs.front().index))
}

// Unanswered returns the positions of the jobs that have no outcome.
func (f *Forwarded) Unanswered() (positions span.Set) {
	for _, b := range f.jobs.batches() {
		positions.Add(span.Span{From: b.index, To: b.index + uint64(b.len())})
	}
	return positions
}

// ForwardedOutput passes on what a forwarded job has written. The output has the
// job's position, and counts only the attempts in the cluster.
func (s *Scheduler) ForwardedOutput(f *Forwarded, output *pb.Output, data []byte) {
	if f.jobs.has(output.Index) {
		f.stage.window.returnedBytes += len(data)
		output.Group = f.Group
		output.Attempt += f.Step.EarlierAttempts
		f.stage.group.client.Sink.Output(output, data)
	}
}

// Returned takes in the outcome of count forwarded jobs, from the position in
// outcome.Number on, which were started so many times in the cluster.
func (s *Scheduler) Returned(f *Forwarded, count, starts, slot int, outcome Report) {
	st, at := f.stage, location{slot: slot}
	st.window.returned += count
	st.window.returnedBytes += len(outcome.Values.Data)
	for count > 0 {
		limit := count
		if len(f.cancelled) > 0 || (outcome.Failure != nil && outcome.Failure.Cause == pb.Cause_CAUSE_UNSPECIFIED) {
			limit = 1 // each may fare differently from here on
		}
		jobs := f.jobs.extract(outcome.Number, limit)
		if jobs == nil {
			outcome.cut(1) // the scheduler has given up on it
			count--
			continue
		}
		count -= jobs.len()
		jobs.starts += starts
		s.countForwarded(jobs, -1)
		s.releaseKeys(jobs, nil, starts > 0)
		s.resolveForwarded(f, jobs, at, outcome.cut(jobs.len()))
	}
	if f.jobs.jobs == 0 {
		delete(st.group.forwarded, f)
	}
	if len(st.group.forwarded) == 0 && st.group.stop != nil {
		s.unset(&st.group.timer)
	}
}

func (s *Scheduler) resolveForwarded(f *Forwarded, jobs *batch, at location, outcome Report) {
	index, g := jobs.index, jobs.stage.group
	switch failure := outcome.Failure; {
	case failure == nil:
		s.succeed(jobs, at, outcome)
	case failure.Status == pb.Status_STATUS_SKIPPED || failure.Status == pb.Status_STATUS_CANCELLED:
		outcome.Failure = stopped(jobs, failure)
		if failure.Status == pb.Status_STATUS_CANCELLED {
			outcome.Failure.Status = failure.Status
		}
		s.deliver(jobs, at, outcome)
	default:
		s.fail(jobs, at, outcome)
	}
	// Its cancel came too late for this attempt, but no other may follow.
	if cause, cancelled := f.cancelled[index]; cancelled {
		s.CancelJob(g, index, &pb.Failure{Cause: cause})
	}
}

func (s *Scheduler) cancelForwardedJob(g *Group, index uint64, cause pb.Cause) {
	for f := range g.forwarded {
		if !f.jobs.has(index) {
			continue
		}
		if f.cancelled == nil {
			f.cancelled = map[uint64]pb.Cause{}
		}
		f.cancelled[index] = cause
		g.client.Forwarder.Cancel(f, span.Set{{From: index, To: index + 1}}, cause)
	}
}

// cancelForwarded asks the cluster to end the jobs of a stopped group.
func (s *Scheduler) cancelForwarded(g *Group) {
	if len(g.forwarded) == 0 {
		return
	}
	for f := range g.forwarded {
		g.client.Forwarder.Cancel(f, f.Unanswered(), cmp.Or(g.stop.Cause, pb.Cause_CAUSE_CANCEL))
	}
	if g.closed {
		s.giveUpForwarded(g, nil)
		return
	}
	g.timer.fire = func() {
		s.giveUpForwarded(g, []byte("the cluster has not confirmed it, so the job may still be running"))
	}
	s.set(&g.timer, s.now+cancelTimeout)
}

// giveUpForwarded stops waiting for cancelled jobs. It cannot tell which had started.
func (s *Scheduler) giveUpForwarded(g *Group, message []byte) {
	failure := &pb.Failure{Status: pb.Status_STATUS_CANCELLED, Cause: g.stop.Cause, Message: message}
	for f := range g.forwarded {
		s.Unanswerable(f, failure)
	}
}

// Unanswerable gives one failure to all the jobs of f that have no outcome, and stops
// their group for the same reason.
func (s *Scheduler) Unanswerable(f *Forwarded, failure *pb.Failure) {
	failure = proto.CloneOf(failure)
	failure.Permanent = true
	for _, positions := range f.Unanswered() {
		s.Returned(f, int(positions.Len()), 0, 0, Report{Number: positions.From, Failure: failure})
	}
	s.Stop(f.stage.group, &pb.Failure{Cause: failure.Cause, Message: failure.Message})
}
