package codec

import (
	"errors"
	"fmt"
	"reflect"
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

func encodeBytes(e *Encoder, v reflect.Value) error { return e.mp.EncodeBytes(v.Bytes()) }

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
	err := e.mp.EncodeArrayLen(v.Len())
	for i := 0; err == nil && i < v.Len(); i++ {
		err = elem.encode(e, v.Index(i))
	}
	return err
}

func decodeList(d *Decoder, v reflect.Value, elem *plan) error {
	n, err := d.count(d.mp.DecodeArrayLen())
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

func (pl planner) dictionary(t reflect.Type) (plan, error) {
	key, err := pl.plan(t.Key())
	if err != nil {
		return plan{}, err
	}
	elem, err := pl.plan(t.Elem())
	return nested(plan{
		encode: func(e *Encoder, m reflect.Value) error {
			k, v := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
			err := e.mp.EncodeMapLen(m.Len())
			for it := m.MapRange(); err == nil && it.Next(); {
				k.SetIterKey(it)
				v.SetIterValue(it)
				if err = key.encode(e, k); err == nil {
					err = elem.encode(e, v)
				}
			}
			return err
		},
		decode: func(d *Decoder, m reflect.Value) error {
			n, err := d.count(d.mp.DecodeMapLen())
			if err != nil {
				return err
			}
			m.Set(reflect.MakeMapWithSize(t, min(n, trustedLength)))
			k, v := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
			for i := range n {
				k.SetZero()
				v.SetZero()
				if err := key.decode(d, k); err != nil {
					return err
				}
				if !k.Comparable() {
					return errors.New("a map key is a list, a map or a byte string")
				}
				if err := elem.decode(d, v); err != nil {
					return err
				}
				if m.SetMapIndex(k, v); m.Len() <= i {
					return fmt.Errorf("map key %v comes twice", k)
				}
			}
			return nil
		},
	}, true), err
}

func (pl planner) pointer(t reflect.Type) (plan, error) {
	elem, err := pl.plan(t.Elem())
	return nested(plan{
		encode: func(e *Encoder, v reflect.Value) error { return elem.encode(e, v.Elem()) },
		decode: func(d *Decoder, v reflect.Value) error {
			v.Set(reflect.New(t.Elem()))
			return elem.decode(d, v.Elem())
		},
	}, true), err
}
