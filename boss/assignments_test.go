package boss

import (
	"slices"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/bossworker/bossworker/proto"
)

func retryOf(n uint64) *pb.Assignment {
	return &pb.Assignment{Number: n, Id: 100 + n, Task: "task", Attempt: 2, Sizes: []uint32{1}}
}

func TestConsecutiveRetriesShareAnAssignment(t *testing.T) {
	var m pb.WorkRequest
	inputs := []byte("a-b")
	addAssignment(&m, retryOf(0), inputs[:1])
	addAssignment(&m, retryOf(1), inputs[2:])
	if len(m.Assignments) != 1 || !slices.Equal(m.Assignments[0].Sizes, []uint32{1, 1}) || string(m.Payloads[0]) != "ab" {
		t.Errorf("the message is %v", &m)
	}
	if string(inputs) != "a-b" {
		t.Errorf("the scheduler's inputs have become %q", inputs)
	}
}

// This covers any field that the protocol gains later.
func TestRetriesThatDifferInAnyFieldStayApart(t *testing.T) {
	fields := retryOf(0).ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		if field.Name() == "sizes" || field.Name() == "payload" {
			continue
		}
		next := retryOf(1)
		if field.IsList() {
			next.ProtoReflect().Mutable(field).List().Append(unusual(field))
		} else {
			next.ProtoReflect().Set(field, unusual(field))
		}
		if continues(retryOf(0), next) {
			t.Errorf("a retry with another %s is joined", field.Name())
		}
	}
}

func unusual(field protoreflect.FieldDescriptor) protoreflect.Value {
	return map[protoreflect.Kind]protoreflect.Value{
		protoreflect.BoolKind:     protoreflect.ValueOfBool(true),
		protoreflect.StringKind:   protoreflect.ValueOfString("other"),
		protoreflect.BytesKind:    protoreflect.ValueOfBytes([]byte("other")),
		protoreflect.Uint32Kind:   protoreflect.ValueOfUint32(7),
		protoreflect.Uint64Kind:   protoreflect.ValueOfUint64(7),
		protoreflect.Int64Kind:    protoreflect.ValueOfInt64(7),
		protoreflect.Sfixed64Kind: protoreflect.ValueOfInt64(7),
	}[field.Kind()]
}
