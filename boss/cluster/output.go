package cluster

import (
	"context"
	"maps"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// An outputRecord is some of one job's output, as it lies in the stream.
type outputRecord struct {
	id, seq  uint64
	from, to uint64 // offsets
}

// addOutput gives pieces their offsets, and writes them. Those of jobs that have
// ended are returned instead, to go with their results. The records' numbers count
// from the change's first.
func (q *queue) addOutput(c *change, p *part, pieces []*pb.Piece, ended span.Set) (records []outputRecord, last []*pb.Piece, err error) {
	if len(pieces) == 0 {
		return nil, nil, nil
	}
	mute := q.fullness.above(muteLevel)
	if mute && p.Spec.Owner != 0 {
		return nil, nil, q.errFull()
	}
	open, offsets := idsOf(p.Runs), maps.Clone(p.Written)
	byJob := map[uint64][]*pb.Piece{}
	for _, piece := range pieces {
		if len(open.Within(one(piece.Id))) == 0 {
			continue
		}
		for data := range slices.Chunk(piece.Data, packSize) {
			placed := &pb.Piece{Id: piece.Id, Offset: offsets[piece.Id], Attempt: piece.Attempt, Stderr: piece.Stderr, Data: data}
			offsets[piece.Id] += uint64(len(data))
			if !mute && len(ended.Within(one(piece.Id))) > 0 {
				last = append(last, placed)
				continue
			}
			p.Written[piece.Id] = offsets[piece.Id]
			if !mute {
				byJob[piece.Id] = append(byJob[piece.Id], placed)
			}
		}
	}
	for id, pieces := range byJob {
		for len(pieces) > 0 {
			n, from := 0, pieces[0].Offset
			for n < len(pieces) && pieces[n].Offset-from < 2*packSize && n < 4096 {
				n++
			}
			position := c.add(q.about(outputKind, one(id)), encode(&pb.FindResponse{Pieces: pieces[:n]}), q.keep(p.Spec))
			records = append(records, outputRecord{id, uint64(position), from, endOf(pieces[n-1])})
			pieces = pieces[n:]
		}
	}
	return records, last, nil
}

func endOf(piece *pb.Piece) uint64 { return piece.Offset + uint64(len(piece.Data)) }

// trimOutput drops a job's oldest output once it has more than is kept.
func (q *queue) trimOutput(h *holding, records []outputRecord, first uint64) {
	kept := uint64(q.MaxOutput)
	if h.taken.Spec.Owner != 0 { // its reader drops what it has read
		return
	}
	for _, r := range records {
		if h.outputs == nil {
			h.outputs = map[uint64][]outputRecord{}
		}
		r.seq += first
		known := h.outputs[r.id]
		if len(known) == 0 || r.from-known[len(known)-1].from >= kept/8 {
			known = append(known, r)
		}
		if len(known) > 1 && r.to-known[1].from >= kept {
			known = known[1:]
			before := known[0].seq
			q.later(func() { q.report("cannot drop old output", q.dropOutput(q.ctx, r.id, before)) })
		}
		h.outputs[r.id] = known
	}
}

// dropOutput erases a job's records of output before one.
func (q *queue) dropOutput(ctx context.Context, id, before uint64) error {
	return q.purge(ctx, q.stream, q.about(outputKind, one(id)), jetstream.WithPurgeSequence(before))
}

func (q *queue) purge(ctx context.Context, stream jetstream.Stream, subject string, options ...jetstream.StreamPurgeOpt) error {
	_, err := persist(ctx, q, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, stream.Purge(ctx, append(options, jetstream.WithPurgeSubject(subject))...)
	})
	return err
}
