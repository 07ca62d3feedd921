package codec

import (
	"encoding/binary"
	"math"
	"reflect"
	"slices"
	"unsafe"

	"github.com/tinylib/msgp/msgp"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// withListShortcut returns the plan of a list type, given its general one.
func withListShortcut(t reflect.Type, general plan) plan {
	if t.Kind() != reflect.Slice {
		return general
	}
	switch s := scalarOf(t.Elem()); s {
	case intScalar:
		return scalarList(general, listOf[int]{s}.append, listOf[int]{s}.parse)
	case int64Scalar:
		return scalarList(general, listOf[int64]{s}.append, listOf[int64]{s}.parse)
	case float32Scalar:
		return scalarList(general, listOf[float32]{s}.append, listOf[float32]{s}.parse)
	case float64Scalar:
		return scalarList(general, appendFloats, parseFloats)
	case stringScalar:
		return scalarList(general, listOf[string]{s}.append, listOf[string]{s}.parse)
	default:
		return general
	}
}

// scalarList trusts a list's length, which buys at most 16 bytes for each byte of input.
func scalarList[T any](general plan, add func(buf []byte, list []T, limit int) ([]byte, bool), parse func(src []byte, into []T) ([]byte, bool)) plan {
	return plan{
		encode: func(e *Encoder, v reflect.Value) error {
			if list := *(*[]T)(unsafe.Pointer(v.UnsafeAddr())); list != nil {
				if buf, ok := add(msgp.AppendArrayHeader(e.buf, uint32(len(list))), list, e.limit); ok {
					e.buf = buf
					return nil
				}
			}
			return general.encode(e, v)
		},
		decode: func(d *Decoder, v reflect.Value) error {
			if n, elements, err := msgp.ReadArrayHeaderBytes(d.rest); err == nil && uint64(n) <= uint64(len(elements)) {
				list := make([]T, n)
				if rest, ok := parse(elements, list); ok {
					*(*[]T)(unsafe.Pointer(v.UnsafeAddr())), d.rest = list, rest
					return nil
				}
			}
			return general.decode(d, v)
		},
	}
}

// listOf handles the elements of a list of any scalar.
type listOf[T any] struct{ element scalar }

func (l listOf[T]) append(buf []byte, list []T, limit int) (_ []byte, ok bool) {
	for i := range list {
		buf, ok = l.element.append(buf, unsafe.Pointer(&list[i]))
		if !ok || len(buf) > limit {
			return nil, false
		}
	}
	return buf, true
}

func (l listOf[T]) parse(src []byte, into []T) (rest []byte, ok bool) {
	for i := range into {
		src, ok = l.element.parse(src, unsafe.Pointer(&into[i]))
		if !ok {
			return nil, false
		}
	}
	return src, true
}

// Every float64 has the same size, so a list of them needs only one check of the space.
func appendFloats(buf []byte, list []float64, limit int) ([]byte, bool) {
	if len(buf)+len(list)*msgp.Float64Size > limit {
		return nil, false
	}
	buf = slices.Grow(buf, len(list)*msgp.Float64Size)
	for _, f := range list {
		buf = binary.BigEndian.AppendUint64(append(buf, msgpcode.Double), math.Float64bits(f))
	}
	return buf, true
}

func parseFloats(src []byte, into []float64) ([]byte, bool) {
	for i := range into {
		if len(src) < msgp.Float64Size || src[0] != msgpcode.Double {
			return nil, false
		}
		into[i] = math.Float64frombits(binary.BigEndian.Uint64(src[1:]))
		src = src[msgp.Float64Size:]
	}
	return src, true
}
