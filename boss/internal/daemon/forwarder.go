package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/boss/internal/sched"
	"github.com/bossworker/bossworker/internal/attrs"
	"github.com/bossworker/bossworker/internal/clock"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	// How long to wait before asking again for jobs to be cancelled.
	cancelRetry = time.Second
	// Further ahead than this, a time would overflow.
	farthest = 100 * 365 * 24 * time.Hour
)

// A forwarder submits a connected client's jobs to the cluster's queue and relays
// their outcomes, so that any boss can run them. The scheduler decides which jobs
// go when. It belongs to the loop.
type forwarder struct {
	daemon  *Daemon
	batches map[*sched.Forwarded]*forwardedBatch
}

// A forwardedBatch is one submission. Apart from submit and relay, it belongs to the loop.
type forwardedBatch struct {
	forwarder *forwarder
	jobs      *sched.Forwarded
	firstID   uint64         // in the queue; 0 until the jobs are stored
	cancels   []cancellation // that wait for the ids
	resume    chan struct{}  // to close when more outcomes may be read
}

type cancellation struct {
	positions span.Set
	cause     pb.Cause
}

func newForwarder(d *Daemon) *forwarder {
	return &forwarder{daemon: d, batches: map[*sched.Forwarded]*forwardedBatch{}}
}

// Forward submits jobs in the background.
func (f *forwarder) Forward(jobs *sched.Forwarded) {
	spec := &pb.Spec{Steps: []*pb.Step{jobs.Step}, FailFast: jobs.FailFast, SubmittedNs: time.Now().UnixNano()}
	if jobs.Deadline != 0 {
		spec.DeadlineNs = spec.SubmittedNs + int64(min(jobs.Deadline-clock.Now(), farthest))
	}
	b := &forwardedBatch{forwarder: f, jobs: jobs}
	f.batches[jobs] = b
	inputs := &pb.Values{Sizes: jobs.Inputs.Sizes, Data: jobs.Inputs.Data}
	go b.submit(&pb.EnqueueRequest{Spec: spec, Inputs: inputs, Attributes: jobs.Attributes})
}

// Cancel has the queue end some jobs, however long that takes.
func (f *forwarder) Cancel(jobs *sched.Forwarded, positions span.Set, cause pb.Cause) {
	if b := f.batches[jobs]; b != nil {
		b.cancel(cancellation{positions, cause})
	}
}

// submit goes on when the client has left, to collect what would fill the queue.
func (b *forwardedBatch) submit(request *pb.EnqueueRequest) {
	l := b.forwarder.daemon.loop
	stored := func(ids span.Span) { l.Post(batchStored{b, ids.From}) }
	err := b.forwarder.daemon.service.Attach(context.Background(), request, stored, b.relay)
	l.Post(batchEnded{b, err})
}

// relay passes outcomes to the loop, and returns once the client is ready for more.
func (b *forwardedBatch) relay(found *pb.FindResponse) error {
	l, resume := b.forwarder.daemon.loop, make(chan struct{})
	l.Post(outcomesArrived{b, found, resume})
	select {
	case <-resume:
		return nil
	case <-l.Stopped():
		return errStopped
	}
}

func (b *forwardedBatch) scheduler() *sched.Scheduler { return b.forwarder.daemon.loop.Scheduler }

func (b *forwardedBatch) position(id uint64) uint64 { return id - b.firstID + b.jobs.Index }

func (b *forwardedBatch) id(position uint64) uint64 { return position - b.jobs.Index + b.firstID }

func (b *forwardedBatch) stored(firstID uint64) {
	b.firstID = firstID
	b.scheduler().Stored(b.jobs)
	for _, c := range b.cancels {
		b.cancel(c)
	}
	b.cancels = nil
}

func (b *forwardedBatch) receive(found *pb.FindResponse, resume chan struct{}) {
	for _, piece := range found.Pieces {
		output := &pb.Output{Index: b.position(piece.Id), Attempt: piece.Attempt, Stderr: piece.Stderr}
		b.scheduler().ForwardedOutput(b.jobs, output, piece.Data)
	}
	for _, r := range found.Runs {
		o := r.Outcome
		outcome := sched.Report{Number: b.position(r.Id), Failure: o.Failure, Starts: shift(o.StartsNs, -clock.Epoch()), Durations: o.DurationsNs}
		outcome.Values.Sizes, outcome.Values.Data = o.Outputs.GetSizes(), o.Outputs.GetData()
		if r.Count == 1 {
			outcome.Usage = sched.Usage{CPU: time.Duration(attrs.At(o.CpuNs, 0)), PeakMemory: attrs.At(o.PeakMemory, 0)}
		}
		b.scheduler().Returned(b.jobs, int(r.Count), int(r.Starts), int(o.Slot), outcome)
	}
	b.resume = resume
	b.forwarder.daemon.paused[b] = struct{}{}
}

// shift returns a copy of some times, on another clock.
func shift(times []int64, offset int64) []int64 {
	shifted := slices.Clone(times)
	for i := range shifted {
		shifted[i] += offset
	}
	return shifted
}

func (b *forwardedBatch) resumeIfWanted() {
	if b.jobs.Wanted() {
		close(b.resume)
		delete(b.forwarder.daemon.paused, b)
	}
}

func (b *forwardedBatch) cancel(c cancellation) {
	if b.firstID == 0 {
		b.cancels = append(b.cancels, c)
		return
	}
	var ids span.Set
	for _, s := range c.positions {
		ids.Add(span.Span{From: b.id(s.From), To: b.id(s.To)})
	}
	go b.forwarder.cancelUntilDone(ids, c.cause)
}

func (f *forwarder) cancelUntilDone(ids span.Set, cause pb.Cause) {
	for {
		_, err := f.daemon.backend.Update(context.Background(), ids, queue.Cancel{Cause: cause})
		if err == nil {
			return
		}
		select {
		case <-f.daemon.loop.Stopped():
			return // the other bosses see that this one has gone
		case <-time.After(cancelRetry):
		}
	}
}

// end follows the last that the queue has to say about the jobs.
func (b *forwardedBatch) end(err error) {
	delete(b.forwarder.batches, b.jobs)
	if b.firstID == 0 {
		b.scheduler().Stored(b.jobs)
	}
	unanswered := b.jobs.Unanswered()
	if len(unanswered) == 0 {
		return
	}
	failure := &pb.Failure{Status: pb.Status_STATUS_SKIPPED, Message: []byte("its result has expired unread, and it may have run")}
	if err != nil {
		failure.Message = []byte(err.Error())
	}
	if b.firstID != 0 {
		failure.Status = pb.Status_STATUS_CRASHED
		b.cancel(cancellation{unanswered, pb.Cause_CAUSE_CANCEL})
	}
	b.scheduler().Unanswerable(b.jobs, failure)
}
