package cluster

import (
	"time"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// Each span that an event is for can cut a run in three, and the batches that result
// must fit into one transaction.
const maxRevisedSpans = 8 << 10

// revise brings a batch up to date, and gives an event to its jobs among ids. Up to
// date means that jobs whose holder has gone are released, and that those which are due
// know it. It returns the jobs that the event changed, and those of ids that it has not
// come to, since one transaction can change only so many.
//
// The edit is nil if there is nothing to commit.
func (b *batch) revise(held bool, ids span.Set, event queue.Event) (e *edit, changed, rest span.Set) {
	limit := span.All
	if len(ids) > maxRevisedSpans {
		limit.To = ids[maxRevisedSpans].From
	}
	for {
		e = b.edit()
		var stale span.Set
		if !held {
			stale = e.apply(limit, queue.Release{})
		}
		changed = nil
		for _, s := range ids.Within(limit) {
			for _, done := range e.apply(s, event) {
				changed.Add(done)
			}
		}
		due := e.apply(limit, queue.Tick{Now: time.Now()})
		if len(stale)+len(changed)+len(due) == 0 {
			return nil, nil, ids.Minus(span.Set{limit})
		}
		fitting := b.endable(e.results)
		if fitting.To >= limit.To {
			return e, changed, ids.Minus(span.Set{limit})
		}
		limit = fitting
	}
}

// endable returns the ids whose results fit into one transaction with their inputs.
func (b *batch) endable(results []*pb.Run) span.Span {
	const maxBlocks, maxChunks = 256, 8
	ended := make([]span.Span, len(results))
	for i, r := range results {
		ended[i] = span.Of(r)
	}
	ids, fitting := span.Collect(ended), span.All
	if !b.data.Spec.Private {
		fitting = b.firstChunks(ids, maxChunks)
	}
	blocks, next := 0, uint64(0)
	for _, s := range ids {
		for id := max(s.From, next); id < s.To; id = next {
			blocks++
			if blocks > maxBlocks {
				return fitting.And(span.Span{To: id})
			}
			next = blockOf(id).To
		}
	}
	return fitting
}
