package daemon

// This file has the consumer's methods that the scheduler calls. Each passes news of
// leased jobs to the committer.

import (
	"slices"
	"time"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/boss/internal/sched"
	"github.com/bossworker/bossworker/boss/internal/session"
	"github.com/bossworker/bossworker/internal/clock"
	"github.com/bossworker/bossworker/internal/shm"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// The most jobs that are recorded as started for one worker, and so the most for
// each worker that a kill can leave in doubt.
const maxAhead = 512

// MaxAhead limits how many jobs wait on a worker. An idempotent job that is in doubt
// simply runs again.
func (c *consumer) MaxAhead(step *pb.Step) int {
	if slices.Contains(c.daemon.config.OneByOne, step.Task) && !step.Idempotent {
		return 1
	}
	return maxAhead
}

// RecordStarts stores how often jobs may have started.
func (c *consumer) RecordStarts(group, id uint64, count, step, starts int) {
	l, leased := c.stillLeased(group, id, count)
	for _, ids := range leased {
		c.daemon.committer.mark(queue.NewMark(l.run, ids, uint32(step), uint32(starts), time.Now()))
	}
}

// Confirm has the scheduler proceed once all that came before is stored.
func (c *consumer) Confirm(gate sched.Gate) { c.daemon.committer.confirm(gate) }

// GiveBack returns jobs to the queue, with how far they have come.
func (c *consumer) GiveBack(jobs sched.Unfinished) {
	l, leased := c.stillLeased(jobs.Group, jobs.Index, jobs.Inputs.Len())
	for _, ids := range leased {
		c.release(l, ids)
	}
	if len(leased) == 0 {
		return
	}
	p := jobs.Progress
	if p == l.progress && jobs.Wait == 0 {
		for _, ids := range leased {
			c.daemon.committer.returned(ids)
		}
		return
	}
	if jobs.Wait > 0 {
		c.prefetch.countBackOff(leased.Len(), clock.Now()-l.since, c.daemon.committer.latency())
	}
	for id := jobs.Index; jobs.Inputs.Len() > 0; id++ {
		input := jobs.Inputs.Pop()
		if !leased.Has(span.One(id)) {
			continue
		}
		deferred := queue.Defer{
			ID: id, Generation: l.run.Generation, Due: time.Now().Add(min(jobs.Wait, farthest)),
			Step: uint32(p.Step), Starts: uint32(p.Starts), Charged: uint32(p.Charged), Failure: p.Last,
		}
		if p.Step > 0 {
			deferred.Input = input
		}
		if p.Step > 0 && shm.IsReference(input) {
			deferred.Input, _ = shm.Inline(input) // without its input, the next attempt fails
		}
		c.daemon.committer.deferred(deferred)
	}
}

// Output stores what a job has written. Its credit follows once that is done.
func (c *consumer) Output(o *pb.Output, data []byte) {
	if _, leased := c.stillLeased(o.Group, o.Index, 1); len(leased) == 0 {
		return
	}
	if o.Credit != nil {
		c.daemon.committer.credit(o.Credit)
		return
	}
	c.daemon.committer.output(&pb.Piece{Id: o.Index, Attempt: o.Attempt, Stderr: o.Stderr, Data: data})
}

// Deliver stores results.
func (c *consumer) Deliver(r *pb.Results, outputs []byte) {
	outputs = session.Inline(r, outputs)
	l, leased := c.stillLeased(r.Group, r.Index, int(r.Count))
	for _, ids := range leased {
		c.release(l, ids)
	}
	// Trouble with this boss is no verdict on a job. Its mark tells the next what to do.
	if cause := r.Failure.GetCause(); cause == pb.Cause_CAUSE_CLOSED || cause == pb.Cause_CAUSE_NO_WORKERS {
		for _, ids := range leased {
			c.daemon.committer.returned(ids)
		}
		return
	}
	if len(leased) == 0 {
		return
	}
	c.prefetch.countQuick(r.DurationsNs, c.daemon.committer.latency())
	result := &pb.Run{Id: r.Index, Count: r.Count, Generation: l.run.Generation, Step: r.Step, Starts: r.Attempts, Outcome: outcomeOf(r, outputs)}
	for _, ids := range leased {
		c.end(span.Cut(result, ids))
	}
}

// outcomeOf returns results as they are stored, with times since 1970.
func outcomeOf(r *pb.Results, outputs []byte) *pb.Outcome {
	epoch := clock.Epoch()
	outcome := &pb.Outcome{Failure: r.Failure, StartsNs: shift(r.StartsNs, epoch), DurationsNs: r.DurationsNs, Slot: r.Slot, Pid: r.Pid}
	if len(r.Sizes) > 0 {
		outcome.Outputs = &pb.Values{Sizes: r.Sizes, Data: outputs}
	}
	if r.CpuNs > 0 || r.PeakMemory > 0 {
		outcome.CpuNs, outcome.PeakMemory = []int64{r.CpuNs}, []int64{r.PeakMemory}
	}
	for _, a := range r.Earlier {
		outcome.Earlier = append(outcome.Earlier, &pb.Attempt{StartNs: a.StartNs + epoch, DurationNs: a.DurationNs, Slot: a.Slot, Status: a.Status})
	}
	return outcome
}

func (c *consumer) end(result *pb.Run) {
	c.daemon.totals.add(result.Count, result.Outcome.Failure, result.Outcome.DurationsNs)
	c.daemon.committer.result(result)
}
