package wire

import (
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// The queue's messages have their values deep inside. Package proto would copy each as
// it marshals, and again as it unmarshals. These functions take the fields of at least
// this size apart themselves, and leave all else to package proto.
const largeField = 4 << 20

// marshalLarge appends a message to out. Its large byte strings are lent, not copied.
func marshalLarge(out mem.BufferSlice, m protoreflect.Message) (_ mem.BufferSlice, err error) {
	small := m.New()
	small.SetUnknown(m.GetUnknown())
	for field, value := range m.Range {
		values := elementsIfLarge(field, value)
		if values == nil {
			small.Set(field, value)
		}
		for _, v := range values {
			head := protowire.AppendTag(nil, field.Number(), protowire.BytesType)
			out = append(out, mem.SliceBuffer(protowire.AppendVarint(head, uint64(sizeOf(field, v)))))
			if field.Kind() == protoreflect.BytesKind {
				out = append(out, mem.SliceBuffer(v.Bytes()))
				continue
			}
			out, err = marshalLarge(out, v.Message())
			if err != nil {
				return nil, err
			}
		}
	}
	rest, err := proto.Marshal(small.Interface())
	return append(out, mem.SliceBuffer(rest)), err
}

// canBeLarge reports whether a field holds byte strings or messages.
func canBeLarge(field protoreflect.FieldDescriptor) bool {
	return field != nil && !field.IsMap() && (field.Kind() == protoreflect.BytesKind || field.Kind() == protoreflect.MessageKind)
}

// elementsIfLarge returns a field's value, or those of its list, if any of them is large.
func elementsIfLarge(field protoreflect.FieldDescriptor, value protoreflect.Value) []protoreflect.Value {
	if !canBeLarge(field) {
		return nil
	}
	values := []protoreflect.Value{value}
	if field.IsList() {
		values = make([]protoreflect.Value, value.List().Len())
		for i := range values {
			values[i] = value.List().Get(i)
		}
	}
	for _, v := range values {
		if sizeOf(field, v) >= largeField {
			return values
		}
	}
	return nil
}

func sizeOf(field protoreflect.FieldDescriptor, v protoreflect.Value) int {
	if field.Kind() == protoreflect.BytesKind {
		return len(v.Bytes())
	}
	return proto.Size(v.Message().Interface())
}

// unmarshalLarge merges b into a message, whose large byte strings then point into b.
func unmarshalLarge(b []byte, m protoreflect.Message) error {
	merge := proto.UnmarshalOptions{Merge: true}
	small := 0 // bytes at the front of b that are left to package proto
	for small < len(b) {
		number, kind, size := protowire.ConsumeField(b[small:])
		if size < 0 {
			return protowire.ParseError(size)
		}
		field := m.Descriptor().Fields().ByNumber(number)
		if size < largeField || kind != protowire.BytesType || !canBeLarge(field) {
			small += size
			continue
		}
		if err := merge.Unmarshal(b[:small], m.Interface()); err != nil {
			return err
		}
		_, _, tagSize := protowire.ConsumeTag(b[small:])
		content, _ := protowire.ConsumeBytes(b[small+tagSize:])
		if err := setLarge(m, field, content[:len(content):len(content)]); err != nil {
			return err
		}
		b, small = b[small+size:], 0
	}
	return merge.Unmarshal(b, m.Interface())
}

func setLarge(m protoreflect.Message, field protoreflect.FieldDescriptor, content []byte) error {
	isBytes := field.Kind() == protoreflect.BytesKind
	switch {
	case isBytes && field.IsList():
		m.Mutable(field).List().Append(protoreflect.ValueOfBytes(content))
	case isBytes:
		m.Set(field, protoreflect.ValueOfBytes(content))
	case field.IsList():
		return unmarshalLarge(content, m.Mutable(field).List().AppendMutable().Message())
	default:
		return unmarshalLarge(content, m.Mutable(field).Message())
	}
	return nil
}
