package codec

import (
	"fmt"
	"reflect"

	"github.com/tinylib/msgp/msgp"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// A container's claimed length buys at most this many bytes or entries before
// its elements have been seen.
const trustedLength = 1 << 10

func (pl planner) list(t reflect.Type) (plan, error) {
	isSlice := t.Kind() == reflect.Slice
	if t.Elem() == reflect.TypeFor[byte]() {
		return nested(plan{encodeBytes, decodeBytes}, isSlice), nil
	}
	elem, err := pl.plan(t.Elem())
	return nested(plan{
		encode: func(e *Encoder, v reflect.Value) error { return encodeList(e, v, elem) },
		decode: func(d *Decoder, v reflect.Value) error { return decodeList(d, v, elem) },
	}, isSlice), err
}

func encodeBytes(e *Encoder, v reflect.Value) error {
	// An array may be a map's scratch value, which the next entry overwrites.
	if e.leavesOut(v.Len()) && v.Kind() == reflect.Slice {
		return e.leaveOut(msgpcode.Bin32, v.Bytes())
	}
	return e.writeBytes(v.Bytes())
}

func decodeBytes(d *Decoder, v reflect.Value) error {
	b, err := d.bytes()
	switch {
	case err != nil:
		return err
	case v.Kind() == reflect.Slice:
		v.SetBytes(b)
	case len(b) != v.Len():
		return doesNotFit(fmt.Sprint("a length of ", len(b)), v)
	default:
		copy(v.Bytes(), b)
	}
	return nil
}

func encodeList(e *Encoder, v reflect.Value, elem *plan) error {
	if v.Len() > MaxSize {
		return errTooLarge
	}
	e.buf = msgp.AppendArrayHeader(e.buf, uint32(v.Len()))
	for i := range v.Len() {
		if err := elem.encode(e, v.Index(i)); err != nil {
			return err
		}
		if err := e.checkSize(); err != nil {
			return err
		}
	}
	return nil
}

func decodeList(d *Decoder, v reflect.Value, elem *plan) error {
	n, err := d.listLength()
	isSlice := v.Kind() == reflect.Slice
	switch {
	case err != nil:
		return err
	case isSlice && n == 0:
		v.Set(reflect.MakeSlice(v.Type(), 0, 0))
	case !isSlice && n != v.Len():
		return doesNotFit(fmt.Sprint("a length of ", n), v)
	}
	for i := 0; err == nil && i < n; i++ {
		if i == v.Len() {
			more := min(n-i, max(4*i, 1+trustedLength/int(1+v.Type().Elem().Size())))
			v.Grow(more)
			v.SetLen(i + more)
		}
		err = elem.decode(d, v.Index(i))
	}
	return err
}

func (pl planner) pointer(t reflect.Type) (plan, error) {
	elem, err := pl.plan(t.Elem())
	return nested(plan{
		encode: func(e *Encoder, v reflect.Value) error {
			from := len(e.buf)
			if err := elem.encode(e, v.Elem()); err != nil {
				return err
			}
			if id, _ := extensionAt(e.buf[from:]); id == pointerExt || msgp.IsNil(e.buf[from:]) {
				return e.wrap(pointerExt, from)
			}
			return nil
		},
		decode: func(d *Decoder, v reflect.Value) error {
			v.Set(reflect.New(t.Elem()))
			if d.nextExtension() == pointerExt {
				return d.unwrap(elem, v.Elem())
			}
			return elem.decode(d, v.Elem())
		},
	}, true), err
}
