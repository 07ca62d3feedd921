package cluster

import (
	"context"
	"slices"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A part is a pb.Part, and where it is stored. It is never changed in place.
type part struct {
	*pb.Part
	subject string
	seq     uint64
}

func partOf(m *message) (*part, error) {
	p := &part{new(pb.Part), m.Subject, m.Sequence}
	if err := decode(m, p.Part); err != nil {
		return nil, err
	}
	if len(p.GetSpec().GetSteps()) == 0 || len(p.Runs) == 0 || !valid(p.Runs) {
		return nil, damaged(m.Subject)
	}
	return p, nil
}

func valid(runs []*pb.Run) bool {
	return !slices.ContainsFunc(runs, func(r *pb.Run) bool { return !span.Valid(r) })
}

// readPart returns nil for a part whose jobs have all ended or moved.
func (q *queue) readPart(ctx context.Context, subject string) (*part, error) {
	m, err := q.last(ctx, q.stream, subject)
	if m == nil || len(m.Data) == 0 {
		return nil, err
	}
	return partOf(m)
}

func idsOf(runs []*pb.Run) (ids span.Set) {
	for _, r := range runs {
		ids.Add(span.Of(r))
	}
	return ids
}

// hull returns the least span that holds a set, which must not be empty.
func hull(ids span.Set) span.Span { return span.Span{From: ids[0].From, To: ids[len(ids)-1].To} }

func fromWire(s *pb.Span) span.Span { return span.Span{From: s.GetFrom(), To: s.GetTo()} }

func toWire(s span.Span) *pb.Span { return &pb.Span{From: s.From, To: s.To} }

// common returns the ids that are in both sets.
func common(a, b span.Set) (both span.Set) {
	for _, s := range a {
		both = append(both, b.Within(s)...)
	}
	return both
}

// first returns the n lowest ids.
func first(ids span.Set, n uint64) (front span.Set) {
	for _, s := range ids {
		s.To = s.From + min(s.Len(), n)
		front.Add(s)
		n -= s.Len()
	}
	return front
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

// with returns the part as it is with only the given jobs.
func (p *part) with(runs []*pb.Run) *part {
	ids := idsOf(runs)
	next := &pb.Part{Spec: p.Spec, Submission: p.Submission, Runs: runs, Holder: p.Holder, Lease: p.Lease}
	for _, chunk := range p.Chunks {
		if len(ids.Within(fromWire(chunk))) > 0 {
			next.Chunks = append(next.Chunks, chunk)
		}
	}
	for _, stop := range p.Stops {
		if left := common(ids, span.FromWire(stop.Ids)); len(left) > 0 {
			next.Stops = append(next.Stops, &pb.Stop{Ids: left.Wire(), Cause: stop.Cause})
		}
	}
	next.Written = writtenBy(ids, p.Written)
	return &part{next, p.subject, p.seq}
}

func writtenBy(ids span.Set, written map[uint64]uint64) map[uint64]uint64 {
	theirs := map[uint64]uint64{}
	for id, bytes := range written {
		if len(ids.Within(one(id))) > 0 {
			theirs[id] = bytes
		}
	}
	return theirs
}

// update replaces a part, or erases it if it has no jobs left. It returns the
// position of the write, which must be the change's last.
func (c *change) update(p *part) int {
	if len(p.Runs) == 0 {
		return c.erase(p.subject, p.seq)
	}
	return c.replace(p.subject, p.seq, encode(p.Part), 0)
}

// enqueue writes a new part that nobody holds, and its ticket.
func (q *queue) enqueue(c *change, p *part) {
	if len(p.Runs) == 0 {
		return
	}
	p.subject, p.Holder, p.Lease = q.newPart(hull(idsOf(p.Runs))), 0, 0
	c.add(p.subject, encode(p.Part), 0)
	c.add(q.tickets(laneOf(p.Spec)), []byte(p.subject), 0)
}
