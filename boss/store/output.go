package store

import (
	"bytes"
	"context"
	"iter"

	"go.etcd.io/bbolt"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A job's output is pieces, each under its offset. Only the last can change: it grows
// while it is small. If it is empty, it shows that output before it was dropped.

// A piece smaller than this grows, instead of being followed by another.
const smallPiece = 2 << 10

// A tail is the last piece of a job that has written during a transaction.
type tail struct {
	piece *pb.Piece
	// whole is set if MaxOutput does not apply to the job.
	whole bool
}

// tail returns that of an unfinished job, or nil for any other.
func (t *txn) tail(id uint64) (*tail, error) {
	if known := t.tails[id]; known != nil {
		return known, nil
	}
	b, err := t.open(span.One(id))
	if b == nil || err != nil || len(b.table.Within(span.One(id))) == 0 {
		return nil, err
	}
	last := &tail{piece: &pb.Piece{Id: id}, whole: b.table.Spec.WholeOutput}
	t.tails[id] = last
	if _, value := pieceAt(t.tx.Bucket(outputBucket), id, span.All.To-1); value != nil {
		return last, parse(value, last.piece)
	}
	return last, nil
}

// pieceAt returns the record of a job's last piece that begins at or before an offset, if any.
func pieceAt(b *bbolt.Bucket, id, offset uint64) (key, value []byte) {
	c := b.Cursor()
	after, _ := c.Seek(pairKey(id, offset+1))
	if after == nil {
		key, value = c.Last()
	} else {
		key, value = c.Prev()
	}
	if !bytes.HasPrefix(key, numberKey(id)) {
		return nil, nil
	}
	return key, value
}

func (t *txn) addOutput(p *pb.Piece) error {
	last, err := t.tail(p.Id)
	if last == nil || err != nil || len(p.Data) == 0 {
		return err
	}
	t.dirty = true
	bucket, previous := t.tx.Bucket(outputBucket), last.piece
	next := &pb.Piece{Id: p.Id, Offset: queue.EndOf(previous), Attempt: p.Attempt, Stderr: p.Stderr, Data: p.Data}
	switch {
	case t.dropOutput || !t.w.space.takeForOutput(int64(len(p.Data))):
		next.Offset, next.Data = queue.EndOf(next), nil
		if len(previous.Data) == 0 {
			t.buffer(outputBucket, pairKey(p.Id, previous.Offset), nil)
		}
	case len(previous.Data) < smallPiece && previous.Attempt == p.Attempt && previous.Stderr == p.Stderr:
		next.Offset, next.Data = previous.Offset, append(bytes.Clone(previous.Data), p.Data...)
	}
	last.piece = next
	return put(bucket, pairKey(next.Id, next.Offset), next)
}

// trimOutput drops the pieces that lie wholly before the last MaxOutput bytes of
// each job that has written.
func (t *txn) trimOutput() {
	most := uint64(t.w.options.MaxOutput)
	for id, last := range t.tails {
		// Output that was dropped for lack of room pushes out nothing that was kept.
		if last.whole || queue.EndOf(last.piece) <= most || len(last.piece.Data) == 0 {
			continue
		}
		var previous []byte
		for key := range pieces(t.tx.Bucket(outputBucket), id, 0) {
			if _, offset := keyPair(key); offset+most > queue.EndOf(last.piece) {
				break
			}
			if previous != nil {
				t.buffer(outputBucket, previous, nil)
			}
			previous = bytes.Clone(key)
		}
	}
}

func (t *txn) deleteOutput(ids span.Span) error {
	bucket := t.tx.Bucket(outputBucket)
	return each(writers(t.tx, ids), func(id uint64) error { return deleteKeys(bucket, pieces(bucket, id, 0)) })
}

// pieces yields the records of a job's output that begin at or after an offset.
func pieces(b *bbolt.Bucket, id, from uint64) iter.Seq2[[]byte, []byte] {
	return prefixed(b, pairKey(id, from), len(numberKey(id)))
}

// writers returns those of ids that have output.
func writers(tx *bbolt.Tx, ids span.Span) (found []uint64) {
	c := tx.Bucket(outputBucket).Cursor()
	for key, _ := c.Seek(pairKey(ids.From, 0)); key != nil; {
		id, _ := keyPair(key)
		if id >= ids.To {
			break
		}
		found = append(found, id)
		key, _ = c.Seek(pairKey(id+1, 0))
	}
	return found
}

// readOutput is the store's queue.OutputReader. It holds no transaction while it visits.
func (s *store) readOutput(_ context.Context, id, offset uint64, visit func(*pb.Piece) error) error {
	for more := true; more; {
		var found []*pb.Piece
		err := s.file.view(func(tx *bbolt.Tx) (err error) {
			found, more, err = readPieces(tx.Bucket(outputBucket), id, offset)
			if more {
				s.file.countRead(tx, pageSize)
			}
			return err
		})
		if err != nil || len(found) == 0 {
			return err
		}
		if err := each(found, visit); err != nil {
			return err
		}
		offset = queue.EndOf(found[len(found)-1])
	}
	return nil
}

// readPieces returns about a page of the pieces that end after an offset.
func readPieces(b *bbolt.Bucket, id, offset uint64) (found []*pb.Piece, more bool, err error) {
	var from uint64
	if key, _ := pieceAt(b, id, offset); key != nil {
		_, from = keyPair(key)
	}
	size := 0
	for _, value := range pieces(b, id, from) {
		if size >= pageSize {
			return found, true, nil
		}
		p := new(pb.Piece)
		if err := parse(value, p); err != nil {
			return nil, false, err
		}
		if queue.EndOf(p) > offset {
			found = append(found, p)
			size += len(value) + recordOverhead
		}
	}
	return found, false, nil
}
