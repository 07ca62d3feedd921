package wire

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"sync"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	pb "github.com/bossworker/bossworker/proto"
)

const (
	payloadsField = 15
	// The most bytes that a payload's tag and length take.
	payloadPrefix = 1 + binary.MaxVarintLen32
	// A smaller payload is copied into its message.
	lentPayload = 4 << 10
)

// heads holds the buffers in which a message's other fields are gathered. Protobuf
// copies what it keeps of them.
var heads = sync.Pool{New: func() any { return new([]byte) }}

// payloadsOf returns the payloads field of a stream message, or nil for any
// other message, such as those of go-plugin's own services.
func payloadsOf(m proto.Message) *[][]byte {
	switch m := m.(type) {
	case *pb.SessionRequest:
		return &m.Payloads
	case *pb.SessionResponse:
		return &m.Payloads
	case *pb.WorkRequest:
		return &m.Payloads
	case *pb.WorkResponse:
		return &m.Payloads
	}
	return nil
}

// passThrough writes ordinary protobuf, but lends large payloads to gRPC instead
// of copying them, and copies received ones only once.
type passThrough struct{}

func (passThrough) Name() string { return "proto" }

func (passThrough) Marshal(v any) (mem.BufferSlice, error) {
	m, ok := v.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("%T is not a protobuf message", v)
	}
	var payloads [][]byte
	if field := payloadsOf(m); field != nil {
		payloads, *field = *field, nil
		defer func() { *field = payloads }()
	}
	size := proto.Size(m)
	if size >= largeField && payloads == nil {
		collectAfter(size)
		return marshalLarge(nil, m.ProtoReflect())
	}
	for _, p := range payloads {
		size += payloadPrefix
		if len(p) < lentPayload {
			size += len(p)
		}
	}
	head, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(make([]byte, 0, size), m)
	var out mem.BufferSlice
	for _, p := range payloads {
		head = protowire.AppendTag(head, payloadsField, protowire.BytesType)
		if len(p) < lentPayload {
			head = protowire.AppendBytes(head, p)
			continue
		}
		head = protowire.AppendVarint(head, uint64(len(p)))
		out = append(out, mem.SliceBuffer(head), mem.SliceBuffer(p))
		head = head[len(head):]
	}
	return append(out, mem.SliceBuffer(head)), err
}

func (passThrough) Unmarshal(data mem.BufferSlice, v any) error {
	m, ok := v.(proto.Message)
	if !ok {
		return fmt.Errorf("%T is not a protobuf message", v)
	}
	field, whole := payloadsOf(m), data.Len()
	collectAfter(whole)
	c := cursor{buffers: data, left: whole}
	if field == nil && whole >= largeField {
		proto.Reset(m)
		return unmarshalLarge(c.take(whole), m.ProtoReflect())
	}
	if field == nil {
		return proto.Unmarshal(c.take(whole), m)
	}
	buffer := heads.Get().(*[]byte)
	head, payloads, err := c.splitPayloads(*buffer)
	if err == nil {
		err = proto.Unmarshal(head, m)
	}
	if cap(head) <= 2*messageSize {
		*buffer = head[:0]
		heads.Put(buffer)
	}
	*field = payloads
	return err
}

// A cursor reads a received message, which gRPC has in pieces.
type cursor struct {
	buffers mem.BufferSlice // not yet begun
	current []byte
	left    int // bytes in both
}

// next returns up to n bytes that lie together. Some must be left.
func (c *cursor) next(n int) []byte {
	for len(c.current) == 0 {
		c.current, c.buffers = c.buffers[0].ReadOnlyData(), c.buffers[1:]
	}
	piece := c.current[:min(n, len(c.current))]
	c.current, c.left = c.current[len(piece):], c.left-len(piece)
	return piece
}

func (c *cursor) ReadByte() (byte, error) {
	if c.left == 0 {
		return 0, io.ErrUnexpectedEOF
	}
	return c.next(1)[0], nil
}

// take returns a copy of the next n bytes, in memory that was not cleared first.
func (c *cursor) take(n int) []byte {
	if 0 < n && n <= len(c.current) {
		return slices.Clip(bytes.Clone(c.next(n)))
	}
	pieces := make([][]byte, 0, 32)
	for end := c.left - n; c.left > end; {
		pieces = append(pieces, c.next(c.left-end))
	}
	return slices.Clip(bytes.Join(pieces, nil))
}

// splitPayloads appends a message's other fields to head, and returns its payloads. Each
// payload has memory of its own, so that keeping one does not keep the rest of its message.
func (c *cursor) splitPayloads(head []byte) (_ []byte, payloads [][]byte, err error) {
	for c.left > 0 {
		tag, err := binary.ReadUvarint(c)
		if err != nil {
			return nil, nil, err
		}
		var prefix, size uint64 // the varint after the tag, and the bytes after that
		number, kind := protowire.DecodeTag(tag)
		switch kind {
		case protowire.VarintType:
			prefix, err = binary.ReadUvarint(c)
		case protowire.BytesType:
			prefix, err = binary.ReadUvarint(c)
			size = prefix
		case protowire.Fixed32Type:
			size = 4
		case protowire.Fixed64Type:
			size = 8
		default:
			err = ErrMalformed
		}
		if err != nil || size > uint64(c.left) {
			return nil, nil, cmp.Or(err, io.ErrUnexpectedEOF)
		}
		if number == payloadsField && kind == protowire.BytesType {
			payloads = append(payloads, c.take(int(size)))
			continue
		}
		head = protowire.AppendVarint(head, tag)
		if kind == protowire.VarintType || kind == protowire.BytesType {
			head = protowire.AppendVarint(head, prefix)
		}
		head = slices.Grow(head, int(size))
		for end := c.left - int(size); c.left > end; {
			head = append(head, c.next(c.left-end)...)
		}
	}
	return head, payloads, nil
}
