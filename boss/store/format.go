package store

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"iter"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// version is the format that this code writes. Every later release must read it.
const version = 1

const (
	fileName = "queue.db"
	// privateDir holds the private inputs of each unfinished batch, in a file named
	// for its first id. In bbolt, deleted bytes would stay in free pages.
	privateDir = "private"

	// To change a page, bbolt copies and rewrites every value on it. A batch or a
	// result of this many bytes gets pages to itself.
	largeValue = 256 << 10

	statuses = int(pb.Status_STATUS_SKIPPED) + 1
)

// The buckets. Numbers are big-endian. The key of a span is its end and then its
// start, so that a seek finds the one that holds an id. But for the version, each
// value is a CRC-32C and then a message. One that is large sits alone in a bucket
// of its key's name, under largeKey.
var (
	metaBucket    = []byte("meta")    // versionKey: decimal text; countsKey: Summary
	jobsBucket    = []byte("jobs")    // a batch's span: Run, with spec and inputs. Its sequence is the last id.
	pendingBucket = []byte("pending") // a batch's span: Pending, until all its jobs have ended
	resultsBucket = []byte("results") // a span within one batch: Run, with outcome
	outputBucket  = []byte("output")  // an id and an offset: Piece
	keysBucket    = []byte("keys")    // the SHA-256 of a key: Span
	expiryBucket  = []byte("expiry")  // the time at which a batch ended, and its first id: Span

	buckets = [][]byte{metaBucket, jobsBucket, pendingBucket, resultsBucket, outputBucket, keysBucket, expiryBucket}

	versionKey = []byte("version")
	countsKey  = []byte("counts")
	largeKey   = []byte("value")
)

var errDamaged = errors.New("a record in the state is damaged")

func pairKey(a, b uint64) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(make([]byte, 0, 16), a), b)
}

func keyPair(key []byte) (a, b uint64) {
	return binary.BigEndian.Uint64(key), binary.BigEndian.Uint64(key[8:])
}

func spanKey(s span.Span) []byte { return pairKey(s.To, s.From) }

func keySpan(key []byte) span.Span {
	to, from := keyPair(key)
	return span.Span{From: from, To: to}
}

func checksum(data []byte) uint32 { return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) }

// putRun stores a batch or a result, whose key is new.
func putRun(b *bbolt.Bucket, r *pb.Run) (err error) {
	key := spanKey(span.Of(r))
	if len(r.Inputs.GetData())+len(r.Outcome.GetOutputs().GetData()) >= largeValue {
		if b, err = b.CreateBucket(key); err != nil {
			return err
		}
		key = largeKey
	}
	return put(b, key, r)
}

// deleteRun undoes putRun.
func deleteRun(b *bbolt.Bucket, ids span.Span) error {
	key := spanKey(ids)
	if b.Bucket(key) != nil {
		return b.DeleteBucket(key)
	}
	return b.Delete(key)
}

// resolve returns a key's value, given what b itself holds for it.
func resolve(b *bbolt.Bucket, key, value []byte) []byte {
	if value == nil {
		if own := b.Bucket(key); own != nil {
			return own.Get(largeKey)
		}
	}
	return value
}

func put(b *bbolt.Bucket, key []byte, m proto.Message) error {
	value, err := proto.MarshalOptions{}.MarshalAppend(make([]byte, 4, 64), m)
	if err != nil {
		return err
	}
	binary.BigEndian.PutUint32(value, checksum(value[4:]))
	if len(key) != sha256.Size {
		b.FillPercent = 1 // other keys mostly rise, so a full page stays as it is
	}
	return b.Put(key, value)
}

func intact(value []byte) bool {
	return len(value) >= 4 && binary.BigEndian.Uint32(value) == checksum(value[4:])
}

// parse fills m, which then shares no memory with value.
func parse(value []byte, m proto.Message) error {
	if !intact(value) || proto.Unmarshal(value[4:], m) != nil {
		return errDamaged
	}
	return nil
}

// overlapping yields, in order, the records of a bucket of spans that have any of ids.
func overlapping(b *bbolt.Bucket, ids span.Span) iter.Seq2[span.Span, []byte] {
	return func(yield func(span.Span, []byte) bool) {
		c := b.Cursor()
		for key, value := c.Seek(pairKey(ids.From+1, 0)); key != nil; key, value = c.Next() {
			if s := keySpan(key); s.From >= ids.To || !yield(s, resolve(b, key, value)) {
				return
			}
		}
	}
}

// overlappingBackward is overlapping from the highest id down, for read-only transactions.
func overlappingBackward(b *bbolt.Bucket, ids span.Span) iter.Seq2[span.Span, []byte] {
	return func(yield func(span.Span, []byte) bool) {
		c := b.Cursor()
		key, value := c.Seek(pairKey(ids.To, 0))
		if key == nil {
			key, value = c.Last()
		}
		for ; key != nil; key, value = c.Prev() {
			if s := keySpan(key); s.To <= ids.From || (s.From < ids.To && !yield(s, resolve(b, key, value))) {
				return
			}
		}
	}
}

// readBatch returns the spec and inputs of the batch with exactly this span.
func readBatch(tx *bbolt.Tx, batch span.Span) (*pb.Run, error) {
	r, jobs, key := new(pb.Run), tx.Bucket(jobsBucket), spanKey(batch)
	return r, parse(resolve(jobs, key, jobs.Get(key)), r)
}
