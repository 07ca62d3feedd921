package sched

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	pb "github.com/bossworker/bossworker/proto"
)

// Cancel ends a group's jobs, and any that are added later.
func (s *Scheduler) Cancel(g *Group, cause pb.Cause) { s.Stop(g, &pb.Failure{Cause: cause}) }

// Stop is Cancel with a message. It leaves the ending of the jobs to Schedule,
// because it may be called in the middle of reading a ledger.
func (s *Scheduler) Stop(g *Group, why *pb.Failure) {
	if g.stop != nil {
		return
	}
	g.stop = why
	s.unset(&g.timer)
	s.rankGroup(g)
	s.stopping = append(s.stopping, g)
}

// stopAtOnce stops a group, and has its results wait for no handler and no cluster.
func (s *Scheduler) stopAtOnce(g *Group) {
	if g.stop != nil {
		s.stopping = append(s.stopping, g)
	}
	g.closed = true
	s.Stop(g, groupClosed)
}

var groupClosed = &pb.Failure{Cause: pb.Cause_CAUSE_CLOSED}

func (s *Scheduler) endStopped() {
	for i := 0; i < len(s.stopping); i++ {
		s.endJobs(s.stopping[i])
	}
	clear(s.stopping)
	s.stopping = s.stopping[:0]
}

func (s *Scheduler) endJobs(g *Group) {
	inGroup := func(b *batch) bool { return b.stage.group == g }
	for _, w := range s.workers {
		if (g.sentAhead > 0 && w.holds(inGroup)) || (len(g.running) > 0 && w.mayRun(g)) {
			s.takeBack(w)
		}
	}
	for _, index := range sortedKeys(g.running) {
		s.endRunning(g.running[index], g.stop)
	}
	s.endAllWaiting(g, g.stop)
	s.cancelForwarded(g)
}

// sortedKeys allocates nothing for an empty map, which most are when a group closes.
func sortedKeys[V any](jobs map[uint64]V) []uint64 {
	if len(jobs) == 0 {
		return nil
	}
	return slices.Sorted(maps.Keys(jobs))
}

func (s *Scheduler) endAllWaiting(g *Group, why *pb.Failure) {
	for _, b := range s.removeAllWaiting(g) {
		s.endWaiting(b, why)
	}
}

// removeAllWaiting takes out all of a group's jobs that are queued or parked.
func (s *Scheduler) removeAllWaiting(g *Group) (jobs []*batch) {
	for _, index := range sortedKeys(g.parked) {
		jobs = append(jobs, s.unpark(g.parked[index]))
	}
	for i := range g.stages {
		st := &g.stages[i]
		for st.queue.jobs > 0 {
			jobs = append(jobs, s.dequeue(st, st.queue.front().len()))
		}
	}
	return jobs
}

// CancelJob ends one job, unless it has ended already.
func (s *Scheduler) CancelJob(g *Group, index uint64, why *pb.Failure) {
	if job := s.removeWaiting(g, index); job != nil {
		s.endWaiting(job, why)
		return
	}
	isJob := func(b *batch) bool { return b.stage.group == g && b.has(index) }
	for _, w := range s.workers {
		a := g.running[index]
		if (a != nil && a.worker == w) || w.holds(isJob) {
			s.takeBack(w)
		}
	}
	if a := g.running[index]; a != nil {
		s.endRunning(a, why)
		return
	}
	if job := s.removeWaiting(g, index); job != nil {
		s.endWaiting(job, why)
		return
	}
	s.cancelForwardedJob(g, index, why.Cause)
}

// removeWaiting takes out a job that is queued or parked, or returns nil.
func (s *Scheduler) removeWaiting(g *Group, index uint64) *batch {
	if p := g.parked[index]; p != nil {
		return s.unpark(p)
	}
	for i := range g.stages {
		job := g.stages[i].queue.extract(index, 1)
		if job != nil {
			s.queueChanged(job, -1)
			return job
		}
	}
	return nil
}

// stopped describes jobs that are ended from outside.
func stopped(b *batch, why *pb.Failure) *pb.Failure {
	f := &pb.Failure{
		Status: pb.Status_STATUS_SKIPPED, Cause: why.Cause, Message: why.Message, Report: why.Report,
		Sentinels: why.Sentinels, Details: why.Details,
	}
	if b.starts > 0 || b.stage.step > 0 {
		f.Status = pb.Status_STATUS_CANCELLED
	}
	if b.history != nil {
		last := b.history.last
		f.Message = bytes.TrimPrefix(fmt.Appendf(nil, "%s; its last attempt: %s", why.Message, last.Message), []byte("; "))
		f.Sentinels = slices.Concat(why.Sentinels, last.Sentinels)
		if len(f.Details) == 0 {
			f.Details = last.Details
		}
	}
	return f
}

func (s *Scheduler) endWaiting(b *batch, why *pb.Failure) {
	s.deliver(b, location{}, Report{Failure: stopped(b, why)})
}
