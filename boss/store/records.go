package store

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"iter"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// This file reads and writes the records that format.go describes.

// checksum asks for the table each time. The library makes it once, and only if it is asked.
func checksum(data []byte) uint32 { return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) }

func encode(m proto.Message) ([]byte, error) {
	value, err := proto.MarshalOptions{}.MarshalAppend(make([]byte, crc32.Size, 64), m)
	if err != nil {
		return nil, err
	}
	binary.BigEndian.PutUint32(value, checksum(value[crc32.Size:]))
	return value, nil
}

func intact(value []byte) bool {
	return len(value) >= crc32.Size && binary.BigEndian.Uint32(value) == checksum(value[crc32.Size:])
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

// runValue returns the record of the run with exactly this span.
func runValue(b *bbolt.Bucket, ids span.Span) []byte {
	key := spanKey(ids)
	return valueOf(b, key, b.Get(key))
}

// readRun parses such a record.
func (f *file) readRun(b *bbolt.Bucket, ids span.Span, withInputs bool) (*pb.Run, error) {
	value := runValue(b, ids)
	if len(value) > mappedAround {
		defer f.countRead(b.Tx(), len(value))
	}
	return parseRun(value, withInputs)
}

// parseRun can leave out the inputs, which saves copying them.
func parseRun(value []byte, withInputs bool) (*pb.Run, error) {
	r := new(pb.Run)
	if withInputs {
		return r, parse(value, r)
	}
	var kept []byte
	err := eachField(value, func(f field) {
		if f.number != inputsField {
			kept = append(kept, f.encoded...)
		}
	})
	if err != nil || proto.Unmarshal(kept, r) != nil {
		return nil, errDamaged
	}
	return r, nil
}

// A field is one of a message, as it is encoded: its tag, and then its value.
type field struct {
	number         protowire.Number
	encoded, value []byte
}

func (f field) bytes() []byte {
	content, _ := protowire.ConsumeBytes(f.value)
	return content
}

func (f field) varint() uint64 {
	n, _ := protowire.ConsumeVarint(f.value)
	return n
}

// eachField checks a stored value, and visits the fields of its message.
func eachField(value []byte, visit func(field)) error {
	if !intact(value) {
		return errDamaged
	}
	for rest := value[crc32.Size:]; len(rest) > 0; {
		number, kind, tagSize := protowire.ConsumeTag(rest)
		if tagSize < 0 {
			return errDamaged
		}
		size := protowire.ConsumeFieldValue(number, kind, rest[tagSize:])
		if size < 0 {
			return errDamaged
		}
		visit(field{number, rest[:tagSize+size], rest[tagSize : tagSize+size]})
		rest = rest[tagSize+size:]
	}
	return nil
}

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
