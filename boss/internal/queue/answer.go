package queue

import (
	"context"
	"slices"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A response is sent once it has about this many bytes.
const responseSize = 256 << 10

// An answer packs pages of jobs into the responses to one request. All that a client
// learns of a job passes through it, so it is where private inputs are hidden.
type answer struct {
	detail Detail
	send   func(*pb.FindResponse) error

	response *pb.FindResponse
	size     int
	// offsets are how far the output of unfinished jobs has been sent.
	offsets map[uint64]uint64
}

func newAnswer(detail Detail, send func(*pb.FindResponse) error) *answer {
	return &answer{detail: detail, send: send, response: new(pb.FindResponse), offsets: map[uint64]uint64{}}
}

// sendPage is addPage for a client that waits, and so must not be kept waiting.
func (a *answer) sendPage(ctx context.Context, page Page) error {
	if err := a.addPage(ctx, page); err != nil {
		return err
	}
	return a.flush()
}

// addPage adds jobs, each just after its output.
func (a *answer) addPage(ctx context.Context, page Page) error {
	if a.detail.Live {
		for _, id := range page.Writers {
			if err := a.addOutput(ctx, page.Output, id); err != nil {
				return err
			}
		}
	}
	for _, r := range page.Runs {
		rest := span.Of(r)
		first, _ := slices.BinarySearch(page.Writers, rest.From)
		end, _ := slices.BinarySearch(page.Writers, rest.To)
		for _, id := range page.Writers[first:end] {
			if a.detail.Live || !a.detail.Output {
				break
			}
			if err := a.addRun(r, span.Span{From: rest.From, To: id}); err != nil {
				return err
			}
			if err := a.addOutput(ctx, page.Output, id); err != nil {
				return err
			}
			rest.From = id
		}
		if err := a.addRun(r, rest); err != nil {
			return err
		}
	}
	return nil
}

// addRun adds the jobs of a run that are among ids, if any.
func (a *answer) addRun(r *pb.Run, ids span.Span) error {
	if ids.Len() == 0 {
		return nil
	}
	shown := span.Cut(r, ids)
	shown.State = StateOf(shown)
	if shown.Spec.Private || !a.detail.Values {
		shown.Inputs = nil
	}
	if shown.Outcome != nil && !a.detail.Values {
		shown.Outcome.Outputs = nil
	}
	for id := ids.From; id < ids.To && len(a.offsets) > 0; id++ {
		delete(a.offsets, id)
	}
	a.response.Runs = append(a.response.Runs, shown)
	return a.grow(approximateSize(shown))
}

// approximateSize is much quicker than proto.Size, and counts all that can be large.
func approximateSize(r *pb.Run) int {
	const perRun, perJob, perSpan = 128, 24, 12
	failure, s := r.Outcome.GetFailure(), r.Schedule
	size := perRun + len(r.Spec.Label) + len(r.Spec.Key) + len(r.Attributes.GetKeys()) +
		len(r.Inputs.GetData()) + len(r.Outcome.GetOutputs().GetData()) +
		len(failure.GetMessage()) + len(failure.GetReport()) + len(failure.GetDetails()) + len(s.GetLastFailure().GetMessage()) +
		perSpan*(len(s.GetAfter())+len(s.GetAfterEnd())+len(s.GetAwaited()))
	if r.Outcome != nil || r.Inputs != nil || r.Attributes != nil {
		size += perJob * int(r.Count)
	}
	return size
}

// addOutput adds what a job wrote and has not been sent.
func (a *answer) addOutput(ctx context.Context, read OutputReader, id uint64) error {
	const perPiece = 32
	return read(ctx, id, a.offsets[id], func(piece *pb.Piece) error {
		sent, end := a.offsets[id], EndOf(piece)
		if end <= sent {
			return nil
		}
		if piece.Offset < sent {
			piece = &pb.Piece{Id: id, Offset: sent, Attempt: piece.Attempt, Stderr: piece.Stderr, Data: piece.Data[sent-piece.Offset:]}
		}
		a.offsets[id] = end
		// A response's pieces come before its runs, which would part a job from its output.
		if len(a.response.Runs) > 0 && !a.detail.Live {
			if err := a.flush(); err != nil {
				return err
			}
		}
		a.response.Pieces = append(a.response.Pieces, piece)
		return a.grow(perPiece + len(piece.Data))
	})
}

func (a *answer) grow(bytes int) error {
	a.size += bytes
	if a.size < responseSize {
		return nil
	}
	return a.flush()
}

func (a *answer) flush() error {
	response := a.response
	if len(response.Runs)+len(response.Pieces) == 0 {
		return nil
	}
	a.response, a.size = new(pb.FindResponse), 0
	return a.send(response)
}
