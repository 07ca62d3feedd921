package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"

	durable "github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A recording is what is still to be written of one call's changes. The boss
// repeats a call that fails, and output must not be written twice.
type recording struct {
	changes *durable.Changes
	left    map[*holding]*durable.Changes
}

// Record writes each holding's changes, together or not at all.
func (q *queue) Record(ctx context.Context, changes *durable.Changes) error {
	if q.recording == nil || q.recording.changes != changes {
		q.recording = &recording{changes, q.held.sort(changes)}
	}
	left := q.recording.left
	holdings := slices.Collect(maps.Keys(left))
	errs := make([]error, len(holdings))
	each(len(holdings), func(i int) { errs[i] = q.record(ctx, holdings[i], left[holdings[i]]) })
	var failure error
	for i, h := range holdings {
		// When a lease ends its jobs are revoked, and there is nothing more to say of them.
		if errs[i] == nil || h.lease.ctx.Err() != nil {
			delete(left, h)
		} else {
			failure = errs[i]
		}
	}
	if failure == nil {
		q.recording = nil
	}
	return failure
}

// sort divides changes among the holdings. Those of revoked jobs are dropped.
func (s *held) sort(changes *durable.Changes) map[*holding]*durable.Changes {
	s.mu.Lock()
	defer s.mu.Unlock()
	sorted := map[*holding]*durable.Changes{}
	of := func(id uint64) *durable.Changes {
		h := s.byJob[id]
		if sorted[h] == nil {
			sorted[h] = new(durable.Changes)
		}
		return sorted[h]
	}
	for _, mark := range changes.Marks {
		c := of(mark.Id)
		c.Marks = append(c.Marks, mark)
	}
	for _, piece := range changes.Output {
		c := of(piece.Id)
		c.Output = append(c.Output, piece)
	}
	for _, result := range changes.Results {
		c := of(result.Id)
		c.Results = append(c.Results, result)
	}
	for _, ids := range changes.Returned {
		for id := ids.From; id < ids.To; id++ {
			(*span.Set)(&of(id).Returned).Add(one(id))
		}
	}
	delete(sorted, nil)
	return sorted
}

func (q *queue) record(ctx context.Context, h *holding, changes *durable.Changes) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(h.lease.ctx, cancel)()
	for {
		err := q.tryRecord(ctx, h, changes)
		if !errors.Is(err, errConflict) {
			return err
		}
		p, err := q.reread(ctx, h)
		if p == nil {
			return err
		}
		h.part = p
	}
}

func (q *queue) tryRecord(ctx context.Context, h *holding, changes *durable.Changes) error {
	var c change
	p := h.part.with(h.part.Runs)
	p.Runs = marked(p.Runs, changes.Marks)
	results, returned := q.outcomes(p, changes)
	ended := idsOf(results)
	for i, r := range results {
		results[i] = withInputsOf(r, h.inputs, p.Spec)
	}
	outputs, last, err := q.addOutput(&c, p, changes.Output, ended)
	if err == nil {
		err = q.addResults(ctx, &c, p, results, last)
	}
	if err != nil {
		return err
	}

	_, unfinished := divide(p.Runs, ended)
	back, kept := divide(unfinished, returned)
	// Jobs that all go back keep their ticket, and with it their place.
	released := len(kept) == 0 && len(back) > 0
	next := p.with(kept)
	if released {
		next = p.with(back)
		next.Holder, next.Lease = 0, 0
	} else {
		q.enqueue(&c, p.with(back))
	}
	whole := q.expireKey(&c, p, ended)
	position := c.update(next)

	failing := p.Spec.FailFast && slices.ContainsFunc(results, func(r *pb.Run) bool {
		return r.Outcome.Failure != nil && r.Outcome.Failure.Cause == pb.Cause_CAUSE_UNSPECIFIED
	})
	if failing { // the owner's boss makes it certain, but hears of it later
		q.announce(span.Set{fromWire(p.Submission)}, pb.Cause_CAUSE_FAIL_FAST)
	}
	q.held.count(h, kept)
	// A result that arrives after the lease has ended is still better than none.
	q.start(q.ctx, &c)
	if err := q.await(ctx, &c); err != nil {
		return err
	}

	next.seq = c.first + uint64(position)
	h.part = next
	q.trimOutput(h, outputs, c.first)
	if len(kept) == 0 {
		q.finish(h, released, whole)
	}
	return nil
}

// marked returns runs with marks applied in order.
func marked(runs, marks []*pb.Run) []*pb.Run {
	runs = slices.Clone(runs)
	for _, mark := range marks {
		ids := span.Of(mark)
		for i := len(runs) - 1; i >= 0; i-- {
			r := runs[i]
			both := span.Of(r).And(ids)
			if both.Len() == 0 {
				continue
			}
			pieces := []*pb.Run{span.Cut(r, both)}
			pieces[0].Step, pieces[0].Starts = mark.Step, mark.Starts
			if r.Id < both.From {
				pieces = slices.Insert(pieces, 0, span.Cut(r, span.Span{From: r.Id, To: both.From}))
			}
			if end := span.Of(r).To; both.To < end {
				pieces = append(pieces, span.Cut(r, span.Span{From: both.To, To: end}))
			}
			runs = slices.Replace(runs, i, i+1, pieces...)
		}
	}
	return runs
}

// outcomes returns the first results of a part's jobs, and the jobs that go back.
// One that goes back and should have been stopped gets a result instead.
func (q *queue) outcomes(p *part, changes *durable.Changes) (results []*pb.Run, returned span.Set) {
	open := idsOf(p.Runs)
	for _, r := range changes.Results {
		for _, ids := range open.Within(span.Of(r)) {
			results = append(results, span.Cut(r, ids))
			open.Remove(ids)
		}
	}
	if returned = common(open, changes.Returned); len(returned) == 0 {
		return results, nil
	}
	for _, stop := range slices.Concat(p.Stops, q.notices.about(returned)) {
		stopped, _ := divide(p.Runs, common(returned, span.FromWire(stop.Ids)))
		for _, r := range stopped {
			results = append(results, durable.Stopped(r, stop.Cause))
			returned.Remove(span.Of(r))
		}
	}
	return results, returned
}

// withInputsOf gives a result the inputs that it may show, from runs of which one holds them.
func withInputsOf(result *pb.Run, runs []*pb.Run, spec *pb.Spec) *pb.Run {
	for _, r := range runs {
		if !spec.Private && span.Of(r).And(span.Of(result)) == span.Of(result) {
			result.Inputs = span.Cut(r, span.Of(result)).Inputs
		}
	}
	return result
}

// count notes how many of a holding's jobs are running, for the next tally.
func (s *held) count(h *holding, runs []*pb.Run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h.running = 0
	for _, r := range runs {
		if started(r) {
			h.running += uint64(r.Count)
		}
	}
}

func started(r *pb.Run) bool { return r.Starts > 0 || r.Step > 0 }

// finish lets go of a holding that has no jobs left.
func (q *queue) finish(h *holding, released, keyExpires bool) {
	q.held.mu.Lock()
	q.held.forget(h)
	q.held.mu.Unlock()
	if released {
		giveBack(h.ticket)
		return
	}
	_ = h.ticket.Ack() // or else it is drawn again, and discarded
	if len(h.taken.Chunks) > 0 || !keyExpires {
		q.tidyAfter(h.taken)
	}
}
