package cluster

import (
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	// Results, or pieces of output, are put together up to this size.
	packSize = 128 << 10
	// A larger result batch goes into a blob, so that a list of jobs need not read it.
	maxResultRecord = 192 << 10
	// What a connected client's boss has not collected after this long is lost.
	attachedKeep = time.Hour
)

// A resultBatch is a pb.ResultBatch, and where it is stored. Its jobs lie in one block.
// It loses jobs only when they are retried or removed, and never gains any.
type resultBatch struct {
	data   *pb.ResultBatch
	record *stream.Record // without its data
	// An outline lacks the values and pieces.
	outline bool
}

func resultBatchIn(record *stream.Record) (*resultBatch, error) {
	data := new(pb.ResultBatch)
	if err := decode(record, data); err != nil {
		return nil, err
	}
	unfinished := func(r *pb.Run) bool { return r.Outcome == nil }
	if len(data.Spec.GetSteps()) == 0 || !validRuns(data.Runs) || slices.ContainsFunc(data.Runs, unfinished) {
		return nil, damaged(record.Subject)
	}
	place := *record
	place.Data = nil
	return &resultBatch{data: data, record: &place, outline: data.Object != "" || data.Blob != ""}, nil
}

// size returns about how many bytes the results take, at least.
func (b *resultBatch) size() int {
	if b.outline {
		return maxResultRecord
	}
	return proto.Size(b.data)
}

// outlineOf returns a result batch without what can be large.
func outlineOf(data *pb.ResultBatch) *pb.ResultBatch {
	const longest = 32 << 10
	short := &pb.ResultBatch{
		Spec: data.Spec, Written: data.Written, Object: data.Object, Blob: data.Blob, PeriodNs: data.PeriodNs, Rewritten: data.Rewritten,
	}
	for _, r := range data.Runs {
		r = span.Copy(r)
		r.Inputs, r.Outcome.Outputs = nil, nil
		if proto.Size(r.Outcome.Failure) > 2*longest {
			f := proto.CloneOf(r.Outcome.Failure)
			f.Message, f.Report, f.Details = f.Message[:min(len(f.Message), longest)], f.Report[:min(len(f.Report), longest)], nil
			r.Outcome.Failure = f
		}
		short.Runs = append(short.Runs, r)
	}
	return short
}

// A resultStore writes and reads result batches. It has no state of its own.
type resultStore struct {
	conn    *connection
	space   *space
	blobs   *blobStore
	objects *objectStore
}

// An upload is what a transaction's results hold until it has been committed.
type upload struct {
	blobs     []string
	unreserve func()
}

func (u upload) release() {
	if u.unreserve != nil {
		u.unreserve()
	}
}

// add writes any number of results, in order. Without room for them it fails with
// stream.ErrFull, and adds nothing.
func (s *resultStore) add(ctx context.Context, t *transaction, all *pb.ResultBatch) (u upload, err error) {
	packs := s.pack(all)
	encoded, bytes := make([][]byte, len(packs)), 0
	for i, data := range packs {
		encoded[i] = encode(data)
		bytes += len(encoded[i]) + recordOverhead
	}
	if slices.ContainsFunc(all.Runs, ranToItsEnd) {
		s.space.sawResults(taskToken(all.Spec.Steps[0].Task), bytes, idsOf(all.Runs).Len())
	}
	u.unreserve, err = s.space.reserve(ctx, bytes, resultLevel)
	if err != nil {
		return u, err
	}
	for i, data := range packs {
		if len(encoded[i]) <= maxResultRecord {
			continue
		}
		outline := outlineOf(data)
		outline.Blob = blobName(resultBlob, randomName(), queue.Hull(idsOf(data.Runs)))
		u.blobs = append(u.blobs, outline.Blob)
		// The record is written up to a lease later, and its time counts from then.
		ttl := s.conn.options.keepFor(data.Spec) + s.conn.options.Lease + time.Duration(len(encoded[i])>>20)*time.Second
		if err := s.blobs.put(ctx, outline.Blob, encoded[i], ttl); err != nil {
			return u, err
		}
		encoded[i] = encode(outline)
	}
	for i, data := range packs {
		s.addRecord(t, data, encoded[i])
	}
	return u, nil
}

// addBare writes results without their inputs and output, however full the queue is.
func (s *resultStore) addBare(t *transaction, all *pb.ResultBatch) {
	outline := outlineOf(all)
	outline.Written = map[uint64]uint64{}
	maps.Copy(outline.Written, all.Written)
	for _, piece := range all.Pieces {
		outline.Written[piece.Id] = queue.EndOf(piece)
	}
	for _, data := range s.pack(outline) {
		s.addRecord(t, data, encode(data))
	}
}

func (s *resultStore) addRecord(t *transaction, data *pb.ResultBatch, encoded []byte) {
	subject := s.conn.subjects.results(queue.Hull(idsOf(data.Runs)), data.Runs[0].Generation)
	t.add(subject, encoded, s.conn.options.keepFor(data.Spec))
	t.counts.addResults(data.Spec, data.Runs, data.PeriodNs, +1)
}

// pack divides results by block and by size.
func (s *resultStore) pack(all *pb.ResultBatch) (packs []*pb.ResultBatch) {
	period := periodEnd(time.Now(), s.conn.options.Keep)
	var last *pb.ResultBatch
	size := 0
	for _, r := range all.Runs {
		for _, piece := range byBlock(r) {
			bytes := proto.Size(piece)
			if last == nil || size+bytes > packSize || blockOf(last.Runs[0].Id) != blockOf(piece.Id) {
				last, size = &pb.ResultBatch{Spec: all.Spec, PeriodNs: period}, 0
				packs = append(packs, last)
			}
			last.Runs = append(last.Runs, piece)
			size += bytes
		}
	}
	for _, data := range packs {
		ids := idsOf(data.Runs)
		data.Written, data.Pieces = entriesOf(ids, all.Written), piecesOf(ids, all.Pieces)
	}
	return packs
}

func piecesOf(ids span.Set, pieces []*pb.Piece) (theirs []*pb.Piece) {
	for _, piece := range pieces {
		if ids.Has(span.One(piece.Id)) {
			theirs = append(theirs, piece)
		}
	}
	return theirs
}

// whole returns results with their values and pieces. It fails with stream.ErrConflict
// if their record has changed or expired, and those are gone.
func (s *resultStore) whole(ctx context.Context, b *resultBatch) (*pb.ResultBatch, error) {
	if !b.outline {
		return b.data, nil
	}
	encoded, err := getNamed(ctx, s.conn, b.record.Subject, b.record.Seq, func() ([]byte, error) {
		switch {
		case b.data.Blob != "":
			return s.blobs.get(ctx, b.data.Blob)
		case b.data.Object != "":
			return s.objects.get(ctx, b.data.Object)
		}
		record, err := s.conn.jobs.Last(ctx, b.record.Subject)
		if err == nil && (record == nil || record.Seq != b.record.Seq) {
			return nil, errMissing
		} else if err != nil {
			return nil, err
		}
		return record.Data, nil
	})
	if err != nil {
		return nil, err
	}
	whole, err := resultBatchIn(&stream.Record{Subject: b.record.Subject, Data: encoded})
	if err != nil {
		return nil, err
	}
	return whole.data, nil
}
