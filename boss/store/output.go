package store

import (
	"bytes"
	"iter"

	"go.etcd.io/bbolt"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A piece smaller than this grows, instead of being followed by another.
const smallPiece = 2 << 10

func endOf(p *pb.Piece) uint64 { return p.Offset + uint64(len(p.Data)) }

// tail returns the last piece that a job wrote, or an empty one.
func (t *txn) tail(id uint64) (*pb.Piece, error) {
	if tail := t.tails[id]; tail != nil {
		return tail, nil
	}
	c := t.tx.Bucket(outputBucket).Cursor()
	back := c.Prev
	if after, _ := c.Seek(pairKey(id+1, 0)); after == nil {
		back = c.Last
	}
	key, value := back()
	tail := new(pb.Piece)
	if bytes.HasPrefix(key, pairKey(id, 0)[:8]) {
		return tail, parse(value, tail)
	}
	return tail, nil
}

func (t *txn) addOutput(p *pb.Piece) error {
	tail, err := t.tail(p.Id)
	if err != nil {
		return err
	}
	if len(tail.Data) < smallPiece && tail.Id == p.Id && tail.Attempt == p.Attempt && tail.Stderr == p.Stderr {
		tail.Data = append(tail.Data[:len(tail.Data):len(tail.Data)], p.Data...)
	} else {
		tail = &pb.Piece{Id: p.Id, Offset: endOf(tail), Attempt: p.Attempt, Stderr: p.Stderr, Data: p.Data}
	}
	t.dirty, t.tails[p.Id] = true, tail
	return put(t.tx.Bucket(outputBucket), pairKey(tail.Id, tail.Offset), tail)
}

// trimOutput drops the pieces that lie wholly before the last MaxOutput bytes of
// each job that has written.
func (t *txn) trimOutput() error {
	bucket := t.tx.Bucket(outputBucket)
	var old [][]byte
	for id, tail := range t.tails {
		var previous []byte
		for key := range pieces(bucket, id, 0) {
			if _, offset := keyPair(key); offset+uint64(t.MaxOutput) > endOf(tail) {
				break
			}
			if previous != nil {
				old = append(old, previous)
			}
			previous = bytes.Clone(key)
		}
	}
	return each(old, bucket.Delete)
}

// pieces yields the records of a job's output that begin at or after an offset.
func pieces(b *bbolt.Bucket, id, from uint64) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		c, start := b.Cursor(), pairKey(id, from)
		key, value := c.Seek(start)
		for bytes.HasPrefix(key, start[:8]) && yield(key, value) {
			key, value = c.Next()
		}
	}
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

// A bookmark is how far a job's output has been sent. The last piece may grow.
type bookmark struct{ piece, offset uint64 }

// sendOutput sends a job's output from its bookmark on.
func (f *finder) sendOutput(id uint64) error {
	for more := true; more; {
		mark, size := f.bookmarks[id], 0
		var found []*pb.Piece
		err := f.view(func(tx *bbolt.Tx) error {
			for _, value := range pieces(tx.Bucket(outputBucket), id, mark.piece) {
				p := new(pb.Piece)
				if err := parse(value, p); err != nil {
					return err
				}
				seen := max(mark.offset, p.Offset) - p.Offset
				mark = bookmark{p.Offset, endOf(p)}
				if p.Offset, p.Data = p.Offset+seen, p.Data[seen:]; len(p.Data) > 0 {
					found = append(found, p)
				}
				if size += len(p.Data) + 64; size >= messageSize {
					return nil
				}
			}
			more = false
			return nil
		})
		if f.bookmarks[id] = mark; err == nil && len(found) > 0 {
			err = f.send(&pb.FindResponse{Pieces: found})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
