package codec

import (
	"reflect"
	"unsafe"

	"github.com/tinylib/msgp/msgp"
)

// Shortcuts handle the commonest types without reflection, in about half the time.
// Each deals only with the plain case, and reports false for anything else: a long
// string, another form on the wire, damaged input. The type's plan then starts afresh,
// so every rule and every error message stands only there.

// A string of this size or more is left to its plan, which may put it in shared memory.
const longString = 16 << 10

// A scalar names a type that has a shortcut.
type scalar uint8

const (
	noScalar scalar = iota
	boolScalar
	intScalar
	int64Scalar
	float32Scalar
	float64Scalar
	stringScalar
)

var scalars = map[reflect.Type]scalar{
	reflect.TypeFor[bool](): boolScalar, reflect.TypeFor[int](): intScalar, reflect.TypeFor[int64](): int64Scalar,
	reflect.TypeFor[float32](): float32Scalar, reflect.TypeFor[float64](): float64Scalar, reflect.TypeFor[string](): stringScalar,
}

func scalarOf(t reflect.Type) scalar {
	if _, custom := registered.Load(t); custom {
		return noScalar
	}
	return scalars[t]
}

// append adds the encoding of the value of type s that p points to.
func (s scalar) append(buf []byte, p unsafe.Pointer) ([]byte, bool) {
	switch s {
	case boolScalar:
		return msgp.AppendBool(buf, *(*bool)(p)), true
	case intScalar:
		return appendInt(buf, int64(*(*int)(p))), true
	case int64Scalar:
		return appendInt(buf, *(*int64)(p)), true
	case float32Scalar:
		return msgp.AppendFloat32(buf, *(*float32)(p)), true
	case float64Scalar:
		return msgp.AppendFloat64(buf, *(*float64)(p)), true
	case stringScalar:
		if text := *(*string)(p); len(text) < longString {
			return msgp.AppendString(buf, text), true
		}
	}
	return buf, false
}

// parse decodes the front of src into the value of type s that p points to, and returns
// the rest. If it cannot, it makes the value zero.
func (s scalar) parse(src []byte, p unsafe.Pointer) (rest []byte, ok bool) {
	var err error
	switch s {
	case boolScalar:
		*(*bool)(p), rest, err = msgp.ReadBoolBytes(src)
	case intScalar:
		*(*int)(p), rest, err = msgp.ReadIntBytes(src)
	case int64Scalar:
		*(*int64)(p), rest, err = msgp.ReadInt64Bytes(src)
	case float32Scalar:
		*(*float32)(p), rest, err = msgp.ReadFloat32Bytes(src)
	case float64Scalar:
		*(*float64)(p), rest, err = msgp.ReadFloat64Bytes(src)
	case stringScalar:
		*(*string)(p), rest, err = msgp.ReadStringBytes(src)
	default:
		return nil, false
	}
	return rest, err == nil
}

func (s scalar) write(e *Encoder, p unsafe.Pointer) (ok bool) {
	e.buf, ok = s.append(e.buf, p)
	return ok
}

func (s scalar) read(d *Decoder, p unsafe.Pointer) bool {
	if s == stringScalar {
		text, rest, err := msgp.ReadStringZC(d.rest)
		if err == nil {
			*(*string)(p), d.rest = d.recent.intern(text), rest
		}
		return err == nil
	}
	rest, ok := s.parse(d.rest, p)
	if ok {
		d.rest = rest
	}
	return ok
}

// writeLoose encodes the content of an any.
func writeLoose(e *Encoder, value any) bool {
	switch v := value.(type) {
	case bool:
		return boolScalar.write(e, unsafe.Pointer(&v))
	case int:
		return intScalar.write(e, unsafe.Pointer(&v))
	case float64:
		return float64Scalar.write(e, unsafe.Pointer(&v))
	case string:
		return stringScalar.write(e, unsafe.Pointer(&v))
	default:
		return false
	}
}

// readLoose decodes the content of an any.
func readLoose(d *Decoder) (any, bool) {
	switch msgp.NextType(d.rest) {
	case msgp.BoolType:
		return readAs[bool](d, boolScalar)
	case msgp.IntType, msgp.UintType:
		return readAs[int](d, intScalar)
	case msgp.Float64Type:
		return readAs[float64](d, float64Scalar)
	case msgp.StrType:
		return readAs[string](d, stringScalar)
	default:
		return nil, false
	}
}

func readAs[T any](d *Decoder, s scalar) (any, bool) {
	var v T
	ok := s.read(d, unsafe.Pointer(&v))
	return v, ok
}
