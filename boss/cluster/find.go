package cluster

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A finder answers one request.
type finder struct {
	*pb.FindRequest
	q    *queue
	send func(*pb.FindResponse) error
	// What it has sent is erased. Nobody else reads the jobs of a connected client.
	consume bool
	// It is told of jobs as they enter the answer.
	added func(span.Span)

	answer  *pb.FindResponse
	size    int
	bosses  roll
	loaded  *ending
	cursors map[uint64]*cursor // by job
}

// A cursor is how much of a job's output has been sent.
type cursor struct{ seq, offset uint64 }

func (q *queue) newFinder(request *pb.FindRequest, send func(*pb.FindResponse) error) *finder {
	return &finder{FindRequest: request, q: q, send: send, added: func(span.Span) {}, answer: new(pb.FindResponse), bosses: roll{q: q}, cursors: map[uint64]*cursor{}}
}

// Find passes the selected jobs to send.
func (q *queue) Find(ctx context.Context, request *pb.FindRequest, send func(*pb.FindResponse) error) error {
	ids, err := q.choose(ctx, request)
	if err != nil || len(ids) == 0 {
		return err
	}
	f := q.newFinder(request, send)
	if request.Wait {
		w := q.followers.add(ids)
		defer q.followers.remove(w)
		return f.follow(ctx, w, ids, true)
	}
	if err := f.list(ctx, ids); err != nil {
		return err
	}
	return f.flush()
}

// list adds jobs as they are now.
func (f *finder) list(ctx context.Context, ids span.Set) error {
	ids = slices.Clone(ids)
	f.added = ids.Remove
	for {
		err := f.q.walk(ctx, ids, walking{endings: !f.Unfinished}, func(jobs []found) error {
			for _, job := range jobs {
				if err := f.add(ctx, job); err != nil {
					return err
				}
			}
			return nil
		})
		// While the reader took its time, jobs may have ended and their inputs moved.
		if !errors.Is(err, errConflict) {
			return err
		}
	}
}

// choose returns the ids that a request selects, among which some may be unknown.
func (q *queue) choose(ctx context.Context, request *pb.FindRequest) (ids span.Set, err error) {
	if ids = span.FromWire(request.Ids); len(request.Ids) == 0 {
		ids, err = q.numbered(ctx)
	}
	if err != nil || len(ids) == 0 || (request.Newest == 0 && (!request.Unfinished || !request.Wait)) {
		return ids, err
	}
	wanted := uint64(math.MaxUint64)
	if request.Newest > 0 {
		wanted = uint64(request.Newest)
	}
	var chosen []span.Span
	how := walking{endings: !request.Unfinished, descending: true, firstStep: uint64(request.Newest)}
	err = q.walk(ctx, ids, how, func(jobs []found) error {
		for _, job := range slices.Backward(jobs) {
			s := span.Of(job.run)
			s.From = s.To - min(s.Len(), wanted)
			chosen = append(chosen, s)
			if wanted -= s.Len(); wanted == 0 {
				return errEnough
			}
		}
		return nil
	})
	ids = nil
	for _, s := range slices.Backward(chosen) {
		ids.Add(s)
	}
	return ids, err
}

func (f *finder) add(ctx context.Context, job found) error {
	if job.part != nil {
		return f.addUnfinished(ctx, job.run, job.part)
	}
	e := job.ending
	if !f.Values && !f.Output {
		return f.addRun(ctx, job.run, e.Spec, nil, nil)
	}
	if f.loaded == nil || f.loaded.seq != e.seq {
		var err error
		if f.loaded, err = f.q.whole(ctx, e); f.loaded == nil {
			return err
		}
	}
	runs := []*pb.Run{job.run}
	if e.partial {
		runs, _ = divide(f.loaded.Runs, span.Set{span.Of(job.run)})
	}
	for _, r := range runs {
		if err := f.addRun(ctx, r, e.Spec, e.Written, f.loaded.Pieces); err != nil {
			return err
		}
	}
	return nil
}

func (f *finder) addUnfinished(ctx context.Context, r *pb.Run, p *part) error {
	remaining, err := f.bosses.leased(ctx, p)
	if err != nil {
		return err
	}
	for ids := (span.Set{span.Of(r)}); len(ids) > 0; {
		runs := []*pb.Run{span.Cut(r, p.together(ids)[0])}
		if f.Values && !p.Spec.Private {
			if runs, err = f.q.withInputs(ctx, p, runs); err != nil {
				return err
			}
		}
		runs[0].Running = remaining > 0 && started(r)
		ids.Remove(span.Of(runs[0]))
		if err := f.addRun(ctx, runs[0], p.Spec, p.Written, nil); err != nil {
			return err
		}
	}
	return nil
}

// addRun adds jobs to the answer, each after its output: what its records have,
// and then its last pieces.
func (f *finder) addRun(ctx context.Context, r *pb.Run, spec *pb.Spec, written map[uint64]uint64, last []*pb.Piece) error {
	if !f.Values {
		r = bare(r)
	} else if spec.Private {
		r.Inputs = nil
	}
	r.Spec = spec
	ids := span.Of(r)
	for id := ids.From; f.Output && len(written)+len(last) > 0 && id < ids.To; id++ {
		isTheirs := func(piece *pb.Piece) bool { return piece.Id == id }
		if written[id] == 0 && !slices.ContainsFunc(last, isTheirs) {
			continue
		}
		if r.Id < id {
			f.answer.Runs = append(f.answer.Runs, span.Cut(r, span.Span{From: r.Id, To: id}))
			f.added(span.Span{From: r.Id, To: id})
			r = span.Cut(r, span.Span{From: id, To: ids.To})
		}
		if err := f.addOutput(ctx, id, written[id]); err != nil {
			return err
		}
		for _, piece := range last {
			if isTheirs(piece) {
				if err := f.addPiece(piece); err != nil {
					return err
				}
			}
		}
		delete(f.cursors, id)
	}
	f.answer.Runs = append(f.answer.Runs, r)
	f.added(span.Of(r))
	return f.grow(len(r.Inputs.GetData()) + len(r.Outcome.GetOutputs().GetData()) + len(spec.Label) + 32*int(min(r.Count, blockSize)) +
		len(r.Outcome.GetFailure().GetMessage()) + len(r.Outcome.GetFailure().GetReport()))
}

// addOutput adds a job's records of output, as far as an offset.
func (f *finder) addOutput(ctx context.Context, id, upTo uint64) error {
	c := f.cursors[id]
	if c == nil {
		c = new(cursor)
		f.cursors[id] = c
	}
	for subject := f.q.about(outputKind, one(id)); c.offset < upTo; {
		m, err := f.q.next(ctx, subject, c.seq)
		if m == nil && err == nil && f.consume && upTo != math.MaxUint64 {
			return errUnread
		} else if m == nil {
			return err
		}
		record := new(pb.FindResponse)
		if err := decode(m, record); err != nil {
			return err
		}
		for _, piece := range record.Pieces {
			if f.consume && piece.Offset != c.offset {
				return errUnread
			}
			c.offset = endOf(piece)
			if err := f.addPiece(piece); err != nil {
				return err
			}
		}
		if c.seq = m.Sequence; f.consume {
			f.q.erase(m.Sequence, "")
		}
	}
	return nil
}

func (f *finder) addPiece(piece *pb.Piece) error {
	// An answer's pieces come before its runs, which would part a job from its output.
	if len(f.answer.Runs) > 0 && !f.Live {
		if err := f.flush(); err != nil {
			return err
		}
	}
	f.answer.Pieces = append(f.answer.Pieces, piece)
	return f.grow(len(piece.Data) + 32)
}

func (f *finder) grow(bytes int) error {
	if f.size += bytes; f.size < 2*packSize {
		return nil
	}
	return f.flush()
}

func (f *finder) flush() error {
	answer := f.answer
	if len(answer.Runs)+len(answer.Pieces) == 0 {
		return nil
	}
	f.answer, f.size = new(pb.FindResponse), 0
	return f.send(answer)
}
