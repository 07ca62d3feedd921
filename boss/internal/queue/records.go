package queue

import (
	"cmp"
	"slices"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// This file has what every backend needs to lay out its records.

// EndOf returns the offset in a job's output that follows a piece.
func EndOf(piece *pb.Piece) uint64 { return piece.Offset + uint64(len(piece.Data)) }

// Hull returns the least span that holds a set, which must not be empty.
func Hull(ids span.Set) span.Span { return span.Span{From: ids[0].From, To: ids[len(ids)-1].To} }

// Coarsen returns a superset of at most so many spans, by filling the smallest gaps.
func Coarsen(ids span.Set, most int) span.Set {
	if len(ids) <= most {
		return ids
	}
	gaps := ids.Gaps(Hull(ids))
	slices.SortStableFunc(gaps, func(a, b span.Span) int { return cmp.Compare(a.Len(), b.Len()) })
	return span.Collect(slices.Concat(ids, gaps[:len(ids)-most]))
}
