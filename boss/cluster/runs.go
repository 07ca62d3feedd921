package cluster

import (
	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

func idsOf(runs []*pb.Run) (ids span.Set) {
	for _, r := range runs {
		ids.Add(span.Of(r))
	}
	return ids
}

func fromWire(s *pb.Span) span.Span { return span.Span{From: s.GetFrom(), To: s.GetTo()} }

func toWire(s span.Span) *pb.Span { return &pb.Span{From: s.From, To: s.To} }

// lowest returns the n lowest ids.
func lowest(ids span.Set, n uint64) (front span.Set) {
	for _, s := range ids {
		s.To = s.From + min(s.Len(), n)
		front.Add(s)
		n -= s.Len()
	}
	return front
}

// coarse returns a set of few spans that has all of ids, and maybe others between them.
func coarse(ids span.Set) span.Set {
	const maxSpans = 64
	return queue.Coarsen(ids, maxSpans)
}

// divide returns those jobs of the runs that are among ids, and the others.
func divide(runs []*pb.Run, ids span.Set) (in, out []*pb.Run) {
	for _, r := range runs {
		for _, s := range ids.Within(span.Of(r)) {
			in = append(in, span.Cut(r, s))
		}
		for _, s := range ids.Gaps(span.Of(r)) {
			out = append(out, span.Cut(r, s))
		}
	}
	return in, out
}

// byBlock cuts a run where the blocks end.
func byBlock(r *pb.Run) (pieces []*pb.Run) {
	for id := r.Id; id < span.Of(r).To; id = blockOf(id).To {
		pieces = append(pieces, span.Cut(r, blockOf(id)))
	}
	return pieces
}

// entriesOf returns the entries of a map by job that are about ids, or nil if there are none.
func entriesOf[T any](ids span.Set, byJob map[uint64]T) (entries map[uint64]T) {
	for id, entry := range byJob {
		if !ids.Has(span.One(id)) {
			continue
		}
		if entries == nil {
			entries = map[uint64]T{}
		}
		entries[id] = entry
	}
	return entries
}

// validRuns reports whether runs that were read from NATS are in order, and safe to cut.
func validRuns(runs []*pb.Run) bool {
	for i, r := range runs {
		if !span.Valid(r) || span.Of(r).To > 2*firstOwnedID || (i > 0 && r.Id < span.Of(runs[i-1]).To) {
			return false
		}
	}
	return len(runs) > 0
}
