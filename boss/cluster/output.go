package cluster

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

var errUnread = stream.Permanent(errors.New("output has expired, after waiting for an hour to be read"))

// An outputStore keeps what jobs write. A job's output is the records of one subject,
// followed by the last pieces, which are in its result batch. The job's batch says how
// many bytes came before those, whether or not they were kept.
type outputStore struct {
	conn  *connection
	space *space
}

// An outputRecord is some of one job's output, as it lies in the stream.
type outputRecord struct {
	subject  string
	id, seq  uint64
	from, to uint64 // offsets
}

// add gives pieces their offsets, and puts them into an edit that has its results.
func (s *outputStore) add(e *edit, pieces []*pb.Piece) error {
	if len(pieces) == 0 {
		return nil
	}
	spec := e.data.Spec
	full := s.space.check(outputLevel)
	if full != nil && spec.Owner != 0 {
		return full
	}
	generations, ended := map[uint64]uint32{}, map[uint64]bool{}
	for _, r := range e.old.data.Runs {
		for id := range uint64(r.Count) {
			generations[r.Id+id] = r.Generation
		}
	}
	for _, r := range e.results {
		for id := range uint64(r.Count) {
			ended[r.Id+id] = true
		}
	}
	if e.data.Written == nil {
		e.data.Written = map[uint64]uint64{}
	}
	offsets, byJob := maps.Clone(e.data.Written), map[uint64][]*pb.Piece{}
	for _, piece := range pieces {
		id := piece.Id
		if _, leased := generations[id]; !leased {
			continue
		}
		for data := range slices.Chunk(piece.Data, packSize/2) {
			placed := &pb.Piece{Id: id, Offset: offsets[id], Attempt: piece.Attempt, Stderr: piece.Stderr, Data: data}
			offsets[id] = queue.EndOf(placed)
			switch {
			case full != nil:
				e.data.Written[id] = offsets[id]
			case ended[id]:
				e.lastOutput = append(e.lastOutput, placed)
			default:
				e.data.Written[id] = offsets[id]
				byJob[id] = append(byJob[id], placed)
			}
		}
	}
	for id, pieces := range byJob {
		s.addRecords(e, s.conn.subjects.output(id, generations[id]), pieces)
	}
	return nil
}

// addRecords writes pieces of one job.
func (s *outputStore) addRecords(e *edit, subject string, pieces []*pb.Piece) {
	const maxPieces = 4096
	for len(pieces) > 0 {
		n, from := 0, pieces[0].Offset
		for n < min(len(pieces), maxPieces) && pieces[n].Offset-from < maxResultRecord {
			n++
		}
		position := e.txn.add(subject, encode(&pb.FindResponse{Pieces: pieces[:n]}), s.conn.options.keepFor(e.data.Spec))
		e.output = append(e.output, outputRecord{subject: subject, id: pieces[0].Id, seq: uint64(position), from: from, to: queue.EndOf(pieces[n-1])})
		pieces = pieces[n:]
	}
}

// trim follows the commit of an edit. It drops a job's oldest output once the job has
// more than is kept. The caller has the claim's lock.
func (s *outputStore) trim(c *claim, e *edit) {
	if c.spec.Owner != 0 || c.spec.WholeOutput { // an owner deletes what it has read
		return
	}
	kept := uint64(s.conn.options.MaxOutput)
	for _, r := range e.output {
		if c.outputs == nil {
			c.outputs = map[uint64][]outputRecord{}
		}
		r.seq = e.txn.seq(int(r.seq))
		known := c.outputs[r.id]
		if len(known) == 0 || r.from-known[len(known)-1].from >= kept/8 {
			known = append(known, r)
		}
		if len(known) > 1 && r.to-known[1].from >= kept {
			known = known[1:]
			before, background := known[0].seq, s.conn.background
			background.start(func() {
				background.report("cannot drop old output", s.conn.jobs.Purge(background.ctx, r.subject, before))
			})
		}
		c.outputs[r.id] = known
	}
}

// An outputSource says where one job's output is.
type outputSource struct {
	generation uint32
	// written is the offset at which the records end, or unknownEnd.
	written uint64
	last    []*pb.Piece
}

const unknownEnd = math.MaxUint64

// An outputReader reads output for one request, which may come back to a job for more.
type outputReader struct {
	conn *connection
	// consume deletes what has been read. Nobody else reads a connected client's jobs.
	consume bool
	// A patient reader outlasts any outage of NATS.
	patient bool
	cursors map[uint64]outputCursor
}

// An outputCursor is how far a job's records have been read.
type outputCursor struct{ seq, offset uint64 }

// read visits the pieces that it has not visited before.
func (r *outputReader) read(ctx context.Context, id uint64, source outputSource, visit func(*pb.Piece) error) error {
	subject := r.conn.subjects.output(id, source.generation)
	for r.cursors[id].offset < source.written {
		record, err := r.conn.jobs.Next(ctx, subject, r.cursors[id].seq)
		if r.patient && errors.Is(err, stream.ErrGaveUp) {
			continue
		}
		if err != nil {
			return err
		}
		if record == nil {
			break
		}
		if err := r.visitRecord(id, record, visit); err != nil {
			return err
		}
	}
	if source.written != unknownEnd && r.cursors[id].offset < source.written {
		if r.consume {
			return errUnread
		}
		if len(source.last) == 0 {
			return visit(&pb.Piece{Id: id, Offset: source.written})
		}
	}
	for _, piece := range source.last {
		if err := visit(piece); err != nil {
			return err
		}
	}
	return nil
}

func (r *outputReader) visitRecord(id uint64, record *stream.Record, visit func(*pb.Piece) error) error {
	pieces := new(pb.FindResponse)
	if err := decode(record, pieces); err != nil {
		return err
	}
	cursor := outputCursor{seq: record.Seq, offset: r.cursors[id].offset}
	for _, piece := range pieces.Pieces {
		if r.consume && piece.Offset != cursor.offset {
			return errUnread
		}
		cursor.offset = queue.EndOf(piece)
		if err := visit(piece); err != nil {
			return err
		}
	}
	r.cursors[id] = cursor
	if r.consume {
		r.conn.deleteSoon(record.Seq)
	}
	return nil
}

// forget drops the cursors of jobs that will not be read again.
func (r *outputReader) forget(ids span.Span) {
	for id := ids.From; id < ids.To && len(r.cursors) > 0; id++ {
		delete(r.cursors, id)
	}
}
