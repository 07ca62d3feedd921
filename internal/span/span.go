// Package span handles job ids, and runs of jobs, in ranges.
package span

import (
	"cmp"
	"slices"
	"sort"

	pb "github.com/bossworker/bossworker/proto"
)

// A Span is the ids from one up to, and not including, another.
type Span struct{ From, To uint64 }

// Of returns the ids of a run.
func Of(r *pb.Run) Span { return Span{r.Id, r.Id + uint64(r.Count)} }

// One returns the span of a single id.
func One(id uint64) Span { return Span{id, id + 1} }

// All is the span of every id.
var All = Span{0, 1<<64 - 1}

// Len returns the number of ids, which is 0 if To is not above From.
func (s Span) Len() uint64 { return max(s.To, s.From) - s.From }

// And returns the ids that are in both spans.
func (s Span) And(other Span) Span { return Span{max(s.From, other.From), min(s.To, other.To)} }

// A Set is sorted spans that neither touch nor are empty.
type Set []Span

// Collect returns the set of ids in any spans, which it sorts in place. Unlike
// repeated calls of Add, it is quick whatever their order.
func Collect(spans []Span) (set Set) {
	slices.SortFunc(spans, func(a, b Span) int { return cmp.Compare(a.From, b.From) })
	for _, s := range spans {
		set.Add(s)
	}
	return set
}

// FromWire returns the set of ids in any spans.
func FromWire(messages []*pb.Span) Set {
	spans := make([]Span, len(messages))
	for i, s := range messages {
		spans[i] = Span{s.GetFrom(), s.GetTo()}
	}
	return Collect(spans)
}

// Wire returns the set as messages.
func (set Set) Wire() []*pb.Span {
	if len(set) == 0 {
		return nil
	}
	spans := make([]*pb.Span, len(set))
	for i, s := range set {
		spans[i] = &pb.Span{From: s.From, To: s.To}
	}
	return spans
}

// Len returns the number of ids.
func (set Set) Len() (n uint64) {
	for _, s := range set {
		n += s.Len()
	}
	return n
}

// touching returns the positions of the spans that overlap or touch s.
func (set Set) touching(s Span) (from, to int) {
	from = sort.Search(len(set), func(i int) bool { return set[i].To >= s.From })
	return from, sort.Search(len(set), func(i int) bool { return set[i].From > s.To })
}

// Has reports whether s has ids, and all of them are in the set.
func (set Set) Has(s Span) bool {
	from, to := set.touching(s)
	return s.Len() > 0 && from < to && set[from].And(s) == s
}

// Overlaps reports whether any id of s is in the set.
func (set Set) Overlaps(s Span) bool {
	next := sort.Search(len(set), func(i int) bool { return set[i].To > s.From })
	return next < len(set) && set[next].And(s).Len() > 0
}

// Add puts ids into the set.
func (set *Set) Add(s Span) {
	if s.Len() == 0 {
		return
	}
	if n := len(*set); n > 0 && (*set)[n-1].To == s.From {
		(*set)[n-1].To = s.To // jobs mostly come in order
		return
	}
	from, to := set.touching(s)
	if from < to {
		s = Span{min(s.From, (*set)[from].From), max(s.To, (*set)[to-1].To)}
	}
	*set = slices.Replace(*set, from, to, s)
}

// Remove takes ids out of the set.
func (set *Set) Remove(s Span) {
	from, to := set.touching(s)
	if s.Len() == 0 || from == to {
		return
	}
	rest := []Span{{(*set)[from].From, s.From}, {s.To, (*set)[to-1].To}}
	rest = slices.DeleteFunc(rest, func(s Span) bool { return s.Len() == 0 })
	if unused := to - from - len(rest); unused >= 0 && from < len(*set)-to {
		// Jobs end roughly in order, so there is less to move before them than after.
		copy((*set)[to-len(rest):], rest)
		copy((*set)[unused:], (*set)[:from])
		*set = (*set)[unused:]
		return
	}
	*set = slices.Replace(*set, from, to, rest...)
}

// Within returns a new set of the ids that are also in s.
func (set Set) Within(s Span) (both Set) {
	if s.Len() == 0 {
		return nil
	}
	from, to := set.touching(s)
	for _, member := range set[from:to] {
		if common := member.And(s); common.Len() > 0 {
			both = append(both, common)
		}
	}
	return both
}

// Gaps returns a new set of the ids of s that are not in the set.
func (set Set) Gaps(s Span) (gaps Set) {
	gaps.Add(s)
	for _, member := range set.Within(s) {
		gaps.Remove(member)
	}
	return gaps
}

// And returns a new set of the ids that are in both sets.
func (set Set) And(other Set) (both Set) {
	if len(other) < len(set) {
		set, other = other, set
	}
	for _, s := range set {
		both = append(both, other.Within(s)...)
	}
	return both
}

// Or returns a new set of the ids that are in either set.
func (set Set) Or(other Set) Set { return Collect(slices.Concat(set, other)) }

// Minus returns a new set of the ids that are not in the other set.
func (set Set) Minus(other Set) (rest Set) {
	for _, s := range set {
		rest = append(rest, other.Gaps(s)...)
	}
	return rest
}
