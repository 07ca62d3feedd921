package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"iter"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// version is the format that this code writes. Every later release must read it.
//
// Version 2 only adds buckets and fields to version 1, so one small transaction
// upgrades a file. The new number keeps out older programs, which would start jobs
// that must wait.
const version = 2

const (
	fileName = "queue.db"
	// compactingName is the copy that is about to replace the file.
	compactingName = "queue.db.new"

	// To change a page, bbolt copies and rewrites every value on it. A run with this
	// many bytes of values gets pages to itself.
	largeValue = 256 << 10
)

// The buckets. Numbers are big-endian. The key of a span is its end and then its
// start, so that a seek finds the one that holds an id. But for the version, each
// value is a CRC-32C and then a message. A large run sits alone in a bucket of its
// key's name, under largeKey.
//
// A job exists while it is in a record of pending or of results, and it is never in
// both. Its batch stays in jobs until none of the batch's jobs exists.
var (
	// versionKey: decimal text; countsKey: Summary; indexedKey: the first indexed id;
	// latestKey: Summary, with the names of the latest labels.
	metaBucket = []byte("meta")
	// A batch's span: Run, with spec, inputs and attributes. Its sequence is the last id.
	jobsBucket = []byte("jobs")
	// A batch's span: Pending, while any of its jobs is unfinished.
	pendingBucket = []byte("pending")
	// A span within one batch: Run, with outcome.
	resultsBucket = []byte("results")
	// An id and an offset: Piece.
	outputBucket = []byte("output")
	// The SHA-256 of a key: the Span of its submission.
	keysBucket = []byte("keys")
	// The time at which a batch ended, and its first id: its Span.
	expiryBucket = []byte("expiry")

	// A batch's span: how many of its entries in expiry a retry has made obsolete.
	retriedBucket = []byte("retried")
	// The earliest due time in a batch, and its first id: its Span.
	dueBucket = []byte("due")
	// The first ids of an unfinished batch and of one that waits for it: Schedule,
	// with the awaited ids.
	dependentsBucket = []byte("dependents")
	// A job's span: Run, with the input of the step at which it goes on.
	checkpointsBucket = []byte("checkpoints")
	// A secret's number: how many unfinished jobs use it. Its sequence is the last number.
	secretsBucket = []byte("secrets")
	// A state or status, and a batch's span: nothing. See index.go.
	indexBucket = []byte("index")
	// A label: Progress. See labels.go.
	labelsBucket = []byte("labels")

	// bucketsOf lists the buckets that each version added.
	bucketsOf = [version + 1][][]byte{
		1: {metaBucket, jobsBucket, pendingBucket, resultsBucket, outputBucket, keysBucket, expiryBucket},
		2: {retriedBucket, dueBucket, dependentsBucket, checkpointsBucket, secretsBucket, indexBucket, labelsBucket},
	}

	// New keys of these buckets mostly come last, so a full page can stay as it is.
	risingBuckets = [][]byte{jobsBucket, pendingBucket, resultsBucket, outputBucket, expiryBucket}

	versionKey = []byte("version")
	countsKey  = []byte("counts")
	indexedKey = []byte("indexed")
	latestKey  = []byte("latest")
	largeKey   = []byte("value")
)

var errDamaged = errors.New("a record in the state is damaged")

func numberKey(n uint64) []byte { return binary.BigEndian.AppendUint64(make([]byte, 0, 16), n) }

func pairKey(a, b uint64) []byte { return binary.BigEndian.AppendUint64(numberKey(a), b) }

func keyPair(key []byte) (a, b uint64) {
	return binary.BigEndian.Uint64(key), binary.BigEndian.Uint64(key[8:])
}

func spanKey(s span.Span) []byte { return pairKey(s.To, s.From) }

func keySpan(key []byte) span.Span {
	to, from := keyPair(key)
	return span.Span{From: from, To: to}
}

func submissionKey(key []byte) []byte {
	sum := sha256.Sum256(key)
	return sum[:]
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func encode(m proto.Message) ([]byte, error) {
	value, err := proto.MarshalOptions{}.MarshalAppend(make([]byte, crc32.Size, 64), m)
	if err != nil {
		return nil, err
	}
	binary.BigEndian.PutUint32(value, crc32.Checksum(value[crc32.Size:], castagnoli))
	return value, nil
}

func intact(value []byte) bool {
	return len(value) >= crc32.Size && binary.BigEndian.Uint32(value) == crc32.Checksum(value[crc32.Size:], castagnoli)
}

// parse fills m, which then shares no memory with value.
func parse(value []byte, m proto.Message) error {
	if !intact(value) || proto.Unmarshal(value[crc32.Size:], m) != nil {
		return errDamaged
	}
	return nil
}

func put(b *bbolt.Bucket, key []byte, m proto.Message) error {
	value, err := encode(m)
	if err != nil {
		return err
	}
	return b.Put(key, value)
}

// readNumber returns the number under a key, which is 0 if there is none.
func readNumber(b *bbolt.Bucket, key []byte) (uint64, error) {
	value := b.Get(key)
	if value == nil {
		return 0, nil
	}
	number := new(wrapperspb.UInt64Value)
	err := parse(value, number)
	return number.Value, err
}

func putNumber(b *bbolt.Bucket, key []byte, n uint64) error {
	if n == 0 {
		return b.Delete(key)
	}
	return put(b, key, wrapperspb.UInt64(n))
}

// putRun stores a run under its span, which must be a new key.
func putRun(b *bbolt.Bucket, r *pb.Run) error {
	key := spanKey(span.Of(r))
	if len(r.Inputs.GetData())+len(r.Outcome.GetOutputs().GetData()) < largeValue {
		return put(b, key, r)
	}
	own, err := b.CreateBucket(key)
	if err != nil {
		return err
	}
	return put(own, largeKey, r)
}

// deleteRun undoes putRun.
func deleteRun(b *bbolt.Bucket, ids span.Span) error {
	key := spanKey(ids)
	if b.Bucket(key) != nil {
		return b.DeleteBucket(key)
	}
	return b.Delete(key)
}

// valueOf returns a key's value, given what b itself holds for it.
func valueOf(b *bbolt.Bucket, key, value []byte) []byte {
	if value != nil {
		return value
	}
	if own := b.Bucket(key); own != nil {
		return own.Get(largeKey)
	}
	return nil
}

// readRun returns the run with exactly this span. To leave out its inputs saves copying them.
func readRun(b *bbolt.Bucket, ids span.Span, withInputs bool) (*pb.Run, error) {
	key, r := spanKey(ids), new(pb.Run)
	value := valueOf(b, key, b.Get(key))
	if withInputs {
		return r, parse(value, r)
	}
	if !intact(value) {
		return nil, errDamaged
	}
	var kept []byte
	for rest := value[crc32.Size:]; len(rest) > 0; {
		field, _, size := protowire.ConsumeField(rest)
		if size < 0 {
			return nil, errDamaged
		}
		if field != inputsField {
			kept = append(kept, rest[:size]...)
		}
		rest = rest[size:]
	}
	if proto.Unmarshal(kept, r) != nil {
		return nil, errDamaged
	}
	return r, nil
}

// inputsField is the number of Run.inputs.
const inputsField protowire.Number = 4

// overlapping yields, in order, the records of a bucket of spans that have any of ids.
func overlapping(b *bbolt.Bucket, ids span.Span) iter.Seq2[span.Span, []byte] {
	return func(yield func(span.Span, []byte) bool) {
		if ids.Len() == 0 {
			return
		}
		c := b.Cursor()
		for key, value := c.Seek(pairKey(ids.From+1, 0)); key != nil; key, value = c.Next() {
			s := keySpan(key)
			if s.From >= ids.To || !yield(s, valueOf(b, key, value)) {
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
			s := keySpan(key)
			if s.To <= ids.From || (s.From < ids.To && !yield(s, valueOf(b, key, value))) {
				return
			}
		}
	}
}

// first returns the span of the first record that a sequence yields.
func first(records iter.Seq2[span.Span, []byte]) (span.Span, bool) {
	for ids := range records {
		return ids, true
	}
	return span.Span{}, false
}

// prefixed yields, in order, the records from a key on that share its first bytes.
func prefixed(b *bbolt.Bucket, from []byte, shared int) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		c := b.Cursor()
		key, value := c.Seek(from)
		for key != nil && bytes.HasPrefix(key, from[:shared]) && yield(key, value) {
			key, value = c.Next()
		}
	}
}

// deleteKeys deletes the records that a sequence yields, once it has ended: a deletion
// would disturb its cursor.
func deleteKeys(b *bbolt.Bucket, records iter.Seq2[[]byte, []byte]) error {
	var keys [][]byte
	for key := range records {
		keys = append(keys, bytes.Clone(key))
	}
	return each(keys, b.Delete)
}
