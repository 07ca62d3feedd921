package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	// A larger record goes to the object store.
	maxMessage = 768 << 10
	// Results, or pieces of output, are put together up to this size.
	packSize = 128 << 10
	// What a connected client's boss has not collected after this long is lost.
	ownedKeep = time.Hour
)

func (q *queue) keep(spec *pb.Spec) time.Duration {
	if spec.Owner != 0 {
		return ownedKeep
	}
	return q.Keep
}

// addResults writes results of a part's jobs, with the last of their output.
func (q *queue) addResults(ctx context.Context, c *change, p *part, results []*pb.Run, last []*pb.Piece) error {
	slices.SortFunc(results, func(a, b *pb.Run) int { return cmp.Compare(a.Id, b.Id) })
	var pack []*pb.Run
	size := 0
	flush := func() error {
		if len(pack) == 0 {
			return nil
		}
		ids := idsOf(pack)
		e := &pb.Ending{Spec: p.Spec, Runs: pack, Written: writtenBy(ids, p.Written)}
		for _, piece := range last {
			if len(ids.Within(one(piece.Id))) > 0 {
				e.Pieces = append(e.Pieces, piece)
			}
		}
		pack, size = nil, 0
		return q.addEnding(ctx, c, e, hull(ids))
	}
	for _, r := range results {
		if p.Spec.Owner == 0 {
			c.unfinished -= int64(r.Count)
			c.ended[min(uint(r.Outcome.GetFailure().GetStatus()), uint(statuses-1))] += uint64(r.Count)
		}
		for id := r.Id; id < span.Of(r).To; id = blockOf(id).To {
			piece := span.Cut(r, blockOf(id))
			bytes := proto.Size(piece)
			if len(pack) > 0 && (size+bytes > packSize || blockOf(pack[0].Id) != blockOf(id)) {
				if err := flush(); err != nil {
					return err
				}
			}
			pack, size = append(pack, piece), size+bytes
		}
	}
	return flush()
}

func (q *queue) addEnding(ctx context.Context, c *change, e *pb.Ending, ids span.Span) error {
	data, keep := encode(e), q.keep(e.Spec)
	if len(data) > maxMessage {
		name := resultObject(time.Now().Add(keep))
		if err := q.putObject(ctx, jetstream.ObjectMeta{Name: name}, data); err != nil {
			return err
		}
		e = outline(e)
		e.Object = name
		data = encode(e)
	}
	c.add(q.about(endingKind, ids), data, keep)
	return nil
}

// outline returns an ending without what can be large.
func outline(e *pb.Ending) *pb.Ending {
	const longest = 32 << 10
	short := &pb.Ending{Spec: e.Spec, Written: e.Written, Object: e.Object}
	for _, r := range e.Runs {
		r = bare(r)
		if f := r.Outcome.GetFailure(); len(f.GetMessage())+len(f.GetReport()) > 2*longest {
			f = proto.CloneOf(f)
			f.Message, f.Report = f.Message[:min(len(f.Message), longest)], f.Report[:min(len(f.Report), longest)]
			r.Outcome.Failure = f
		}
		short.Runs = append(short.Runs, r)
	}
	return short
}

// bare returns a copy of a run without its values.
func bare(r *pb.Run) *pb.Run {
	r = span.Cut(r, span.Of(r))
	if r.Inputs = nil; r.Outcome != nil {
		r.Outcome.Outputs = nil
	}
	return r
}

// An ending is a pb.Ending, and where it is stored.
type ending struct {
	*pb.Ending
	subject string
	seq     uint64
	partial bool // it is an outline
}

func endingOf(m *message) (*ending, error) {
	e := &ending{Ending: new(pb.Ending), subject: m.Subject, seq: m.Sequence}
	if err := decode(m, e.Ending); err != nil {
		return nil, err
	}
	if e.Spec == nil || !valid(e.Runs) || slices.ContainsFunc(e.Runs, func(r *pb.Run) bool { return r.Outcome == nil }) {
		return nil, damaged(m.Subject)
	}
	e.partial = e.Object != ""
	return e, nil
}

// whole returns an ending with its values and pieces, or nil if it has expired.
func (q *queue) whole(ctx context.Context, e *ending) (*ending, error) {
	if !e.partial {
		return e, nil
	}
	var m *message
	var err error
	if e.Object == "" {
		m, err = q.last(ctx, q.stream, e.subject)
	} else {
		m = &message{Subject: e.subject, Sequence: e.seq}
		if m.Data, err = q.getObject(ctx, e.Object, e.subject, e.seq); errors.Is(err, errConflict) {
			return nil, nil
		}
	}
	if m == nil || err != nil {
		return nil, err
	}
	return endingOf(m)
}
