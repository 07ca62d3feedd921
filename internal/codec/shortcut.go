package codec

import (
	"reflect"
	"unsafe"

	"github.com/tinylib/msgp/msgp"
)

// Shortcuts handle the commonest types without reflection, in a third of the time.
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

// write encodes the value of type s that p points to.
func (s scalar) write(e *Encoder, p unsafe.Pointer) bool {
	switch s {
	case boolScalar:
		e.buf = msgp.AppendBool(e.buf, *(*bool)(p))
	case intScalar:
		e.writeInt(int64(*(*int)(p)))
	case int64Scalar:
		e.writeInt(*(*int64)(p))
	case float32Scalar:
		e.buf = msgp.AppendFloat32(e.buf, *(*float32)(p))
	case float64Scalar:
		e.buf = msgp.AppendFloat64(e.buf, *(*float64)(p))
	case stringScalar:
		if len(*(*string)(p)) >= longString {
			return false
		}
		e.buf = msgp.AppendString(e.buf, *(*string)(p))
	default:
		return false
	}
	return true
}

// read decodes into the value of type s that p points to, or else leaves it zero.
func (s scalar) read(d *Decoder, p unsafe.Pointer) bool {
	var rest []byte
	var err error
	switch s {
	case boolScalar:
		*(*bool)(p), rest, err = msgp.ReadBoolBytes(d.rest)
	case intScalar:
		*(*int)(p), rest, err = msgp.ReadIntBytes(d.rest)
	case int64Scalar:
		*(*int64)(p), rest, err = msgp.ReadInt64Bytes(d.rest)
	case float32Scalar:
		*(*float32)(p), rest, err = msgp.ReadFloat32Bytes(d.rest)
	case float64Scalar:
		*(*float64)(p), rest, err = msgp.ReadFloat64Bytes(d.rest)
	case stringScalar:
		*(*string)(p), rest, err = msgp.ReadStringBytes(d.rest)
	default:
		return false
	}
	if err != nil {
		return false
	}
	d.rest = rest
	return true
}

// withListShortcut returns the plan of a list type, given its general one.
func withListShortcut(t reflect.Type, general plan) plan {
	if t.Kind() != reflect.Slice {
		return general
	}
	switch s := scalarOf(t.Elem()); s {
	case intScalar:
		return scalarList[int](s, general)
	case int64Scalar:
		return scalarList[int64](s, general)
	case float32Scalar:
		return scalarList[float32](s, general)
	case float64Scalar:
		return scalarList[float64](s, general)
	case stringScalar:
		return scalarList[string](s, general)
	default:
		return general
	}
}

func scalarList[T any](s scalar, general plan) plan {
	return plan{
		encode: func(e *Encoder, v reflect.Value) error {
			from := len(e.buf)
			if writeList(e, s, *(*[]T)(unsafe.Pointer(v.UnsafeAddr()))) {
				return nil
			}
			e.buf = e.buf[:from]
			return general.encode(e, v)
		},
		decode: func(d *Decoder, v reflect.Value) error {
			from := d.rest
			if readList(d, s, (*[]T)(unsafe.Pointer(v.UnsafeAddr()))) {
				return nil
			}
			d.rest = from
			return general.decode(d, v)
		},
	}
}

func writeList[T any](e *Encoder, s scalar, list []T) bool {
	if list == nil {
		return false
	}
	e.buf = msgp.AppendArrayHeader(e.buf, uint32(len(list)))
	for i := range list {
		if !s.write(e, unsafe.Pointer(&list[i])) || len(e.buf) > e.limit {
			return false
		}
	}
	return true
}

// readList trusts the list's length, which buys at most 16 bytes for each byte of input.
func readList[T any](d *Decoder, s scalar, into *[]T) bool {
	n, err := d.listLength()
	if err != nil {
		return false
	}
	list := make([]T, n)
	for i := range list {
		if !s.read(d, unsafe.Pointer(&list[i])) {
			return false
		}
	}
	*into = list
	return true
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
