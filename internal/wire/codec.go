package wire

import (
	"bytes"
	"fmt"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	pb "github.com/bossworker/bossworker/proto"
)

const payloadsField = 15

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
// of copying them, and lets a large received one point into its message.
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
	head, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(make([]byte, 0, size+64), m)
	var out mem.BufferSlice
	for _, p := range payloads {
		head = protowire.AppendTag(head, payloadsField, protowire.BytesType)
		if len(p) < 4<<10 {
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
	if field == nil && whole >= largeField {
		proto.Reset(m)
		return unmarshalLarge(join(data), m.ProtoReflect())
	}
	if field == nil {
		return proto.Unmarshal(join(data), m)
	}
	// Keeping a payload must not keep the rest of its message in memory, so each
	// gets an allocation of its own, unless it is most of the message anyway.
	var rest []byte
	borrowed := len(data) == 1
	if borrowed {
		rest = data[0].ReadOnlyData()
	} else {
		rest = join(data)
	}
	// Payloads come last, so the other fields normally stay where they are.
	head := rest[:0]
	var payloads [][]byte
	for len(rest) > 0 {
		number, kind, size := protowire.ConsumeField(rest)
		switch {
		case size < 0:
			return protowire.ParseError(size)
		case number == payloadsField && kind == protowire.BytesType:
			p, _ := protowire.ConsumeBytes(rest[protowire.SizeTag(number):])
			if borrowed || len(p) < whole/4*3 {
				p = bytes.Clone(p)
			}
			payloads = append(payloads, p[:len(p):len(p)])
			head = head[:len(head):len(head)]
		case payloads == nil:
			head = head[:len(head)+size]
		default:
			head = append(head, rest[:size]...)
		}
		rest = rest[size:]
	}
	err := proto.Unmarshal(head, m)
	*field = payloads
	return err
}

// join is Materialize, without clearing the memory first.
func join(data mem.BufferSlice) []byte {
	pieces := make([][]byte, len(data))
	for i, buffer := range data {
		pieces[i] = buffer.ReadOnlyData()
	}
	return bytes.Join(pieces, nil)
}
