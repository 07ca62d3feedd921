package boss

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/bossworker/bossworker/internal/clock"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A flight is consecutive jobs of a relayed group that are in the shared queue as
// one submission. Apart from fly and send, it belongs to the scheduler's goroutine.
type flight struct {
	*relayed
	index uint64   // the position of the first job
	id    uint64   // its id; 0 until the jobs are stored
	left  span.Set // the positions that have no result
	bytes int

	early  []func()      // cancels that wait for the ids
	paused chan struct{} // to close when the client can take more
}

func (g *relayed) launch(index uint64, inputs *pb.Values) {
	f := &flight{relayed: g, index: index, left: span.Set{{From: index, To: index + uint64(len(inputs.Sizes))}}, bytes: len(inputs.Data)}
	g.flights[f], g.storing = struct{}{}, true
	g.count(len(inputs.Sizes))
	g.flyingBytes += f.bytes
	spec := &pb.Spec{Steps: g.spec.Steps, FailFast: g.spec.FailFast, DeadlineNs: g.spec.DeadlineNs, SubmittedNs: time.Now().UnixNano()}
	go f.fly(&pb.EnqueueRequest{Spec: spec, Inputs: inputs})
}

func (f *flight) fly(request *pb.EnqueueRequest) {
	stored := func(ids span.Span) {
		f.boss.events <- func() {
			f.id, f.storing = ids.From, false
			for _, cancel := range f.early {
				cancel()
			}
			f.advance()
		}
	}
	// It goes on when the client has left, to collect what would fill the queue.
	err := f.shared.Attach(context.Background(), request, stored, f.send)
	f.boss.events <- func() { f.land(err) }
}

// send returns once the client is ready for more.
func (f *flight) send(found *pb.FindResponse) error {
	ready := make(chan struct{})
	f.boss.events <- func() {
		f.receive(found)
		f.paused = ready
		f.resume()
	}
	select {
	case <-ready:
		return nil
	case <-f.over:
		return errStopped
	}
}

// resume reads on, unless the client wants none of these jobs for now. Results
// then wait in the queue, and not in memory.
func (f *flight) resume() {
	if f.paused != nil && (f.stop != nil || len(f.left) == 0 || (!f.behind && f.left[0].From < f.hold)) {
		close(f.paused)
		f.paused = nil
	}
}

func (f *flight) receive(found *pb.FindResponse) {
	for _, piece := range found.Pieces {
		if index := piece.Id - f.id + f.index; len(f.left.Within(span.Span{From: index, To: index + 1})) > 0 {
			f.returnedBytes += len(piece.Data)
			f.session.Output(&pb.Output{Group: f.key, Index: index, Attempt: piece.Attempt, Stderr: piece.Stderr}, piece.Data)
		}
	}
	var failure *pb.Failure
	for _, r := range found.Runs {
		r.Id += f.index - f.id
		for _, positions := range f.left.Within(span.Of(r)) {
			f.deliver(span.Cut(r, positions))
			failure = cmp.Or(failure, r.Outcome.Failure)
		}
	}
	if failure != nil && f.spec.FailFast {
		f.relayed.cancel(&pb.Failure{Cause: cmp.Or(failure.Cause, pb.Cause_CAUSE_FAIL_FAST)})
	}
	f.advanceAll()
}

// deliver passes on a result, whose id is its position.
func (f *flight) deliver(r *pb.Run) {
	o, starts := r.Outcome, slices.Clone(r.Outcome.StartsNs)
	for i, epoch := 0, clock.Epoch(); i < len(starts); i++ {
		starts[i] -= epoch
	}
	f.left.Remove(span.Of(r))
	f.count(-int(r.Count))
	f.returned, f.returnedBytes = f.returned+int(r.Count), f.returnedBytes+len(o.Outputs.GetData())
	f.session.Deliver(&pb.Results{
		Group: f.key, Index: r.Id, Count: r.Count, Step: r.Step, Attempts: r.Starts, Slot: o.Slot,
		Failure: o.Failure, Sizes: o.Outputs.GetSizes(), StartsNs: starts, DurationsNs: o.DurationsNs,
	}, o.Outputs.GetData())
}

// cancel has the queue end the jobs at some positions, however long that takes.
func (f *flight) cancel(positions span.Set, cause pb.Cause) {
	ids := slices.Clone(positions)
	if len(ids) == 0 {
		return
	} else if f.id == 0 {
		f.early = append(f.early, func() { f.cancel(ids, cause) })
		return
	}
	for i, s := range ids {
		ids[i] = span.Span{From: s.From - f.index + f.id, To: s.To - f.index + f.id}
	}
	go func() {
		for f.shared.Cancel(context.Background(), ids, cause) != nil {
			select {
			case <-f.over:
				return // the other bosses see that this one has gone
			case <-time.After(lastRecordRetry):
			}
		}
	}()
}

// giveUp answers for the jobs that have no result.
func (f *flight) giveUp(status pb.Status, why *pb.Failure) {
	left := f.left
	f.left = nil
	f.count(-int(left.Len()))
	for _, positions := range left {
		f.refuse(positions, status, why)
	}
	f.resume()
}

// land follows the last that the queue has to say about the jobs.
func (f *flight) land(err error) {
	delete(f.flights, f)
	f.flyingBytes -= f.bytes
	f.storing = f.storing && f.id != 0
	if len(f.left) > 0 {
		why := &pb.Failure{Message: []byte("its result has expired unread, and it may have run")}
		if err != nil {
			why.Message = []byte(err.Error())
		}
		status := pb.Status_STATUS_SKIPPED
		if f.id != 0 {
			status = pb.Status_STATUS_CRASHED
			f.cancel(f.left, pb.Cause_CAUSE_CANCEL)
		}
		f.giveUp(status, why)
		f.relayed.cancel(why)
	}
	f.advanceAll()
}
