package codec

import (
	"math"
	"reflect"
	"time"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// An interface is no level of nesting: a cycle through one has a pointer or a
// container in it too.
func encodeAny(e *Encoder, v reflect.Value) error {
	if v.IsNil() {
		return e.writeNil()
	}
	if writeLoose(e, v.Interface()) {
		return nil
	}
	p, err := planFor(v.Elem().Type())
	if err != nil {
		return err
	}
	return p.encode(e, addressable(v.Elem()))
}

// decodeAny lets the encoding choose the type.
func decodeAny(d *Decoder, v reflect.Value) error {
	if d.takeNil() {
		return nil
	}
	if value, ok := readLoose(d); ok {
		v.Set(reflect.ValueOf(value))
		return nil
	}
	if id := d.nextExtension(); id == plainExt || id == pointerExt {
		return d.unwrap(&plan{decode: decodeAny}, v)
	}
	t := d.naturalType()
	p, err := planFor(t)
	if err != nil {
		return err
	}
	value := reflect.New(t).Elem()
	if err := p.decode(d, value); err != nil {
		return err
	}
	v.Set(withStringKeys(value))
	return nil
}

// withStringKeys gives a map the form that JSON has, if its keys allow.
func withStringKeys(v reflect.Value) reflect.Value {
	loose, ok := reflect.TypeAssert[map[any]any](v)
	if !ok {
		return v
	}
	m := make(map[string]any, len(loose))
	for key, value := range loose {
		name, ok := key.(string)
		if !ok {
			return v
		}
		m[name] = value
	}
	return reflect.ValueOf(m)
}

func isArray(code byte) bool {
	return msgpcode.IsFixedArray(code) || code == msgpcode.Array16 || code == msgpcode.Array32
}

func isMap(code byte) bool {
	return msgpcode.IsFixedMap(code) || code == msgpcode.Map16 || code == msgpcode.Map32
}

func (d *Decoder) naturalType() reflect.Type {
	switch code := d.peek(); {
	case code == msgpcode.True || code == msgpcode.False:
		return reflect.TypeFor[bool]()
	case code == msgpcode.Float:
		return reflect.TypeFor[float32]()
	case code == msgpcode.Double:
		return reflect.TypeFor[float64]()
	case msgpcode.IsString(code):
		return reflect.TypeFor[string]()
	case msgpcode.IsBin(code) || d.nextExtension() == blobExt:
		return reflect.TypeFor[[]byte]()
	case msgpcode.IsExt(code):
		return reflect.TypeFor[time.Time]()
	case isArray(code):
		return reflect.TypeFor[[]any]()
	case isMap(code):
		return reflect.TypeFor[map[any]any]()
	case code == msgpcode.Uint64 && len(d.rest) > 1 && d.rest[1] > math.MaxInt8:
		return reflect.TypeFor[uint64]()
	default:
		return reflect.TypeFor[int]()
	}
}
