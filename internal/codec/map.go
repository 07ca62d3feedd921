package codec

import (
	"errors"
	"fmt"
	"reflect"
	"unsafe"

	"github.com/tinylib/msgp/msgp"
)

func (pl planner) dictionary(t reflect.Type) (plan, error) {
	key, err := pl.plan(t.Key())
	if err != nil {
		return plan{}, err
	}
	elem, err := pl.plan(t.Elem())
	if err != nil {
		return plan{}, err
	}
	var p plan
	switch t {
	case reflect.TypeFor[map[string]string]():
		p = stringMap[string](elem)
	case reflect.TypeFor[map[string]int]():
		p = stringMap[int](elem)
	case reflect.TypeFor[map[string]float64]():
		p = stringMap[float64](elem)
	case reflect.TypeFor[map[string]any]():
		p = stringMap[any](elem)
	default:
		m := mapPlan{key, elem}
		p = plan{m.encode, m.decode}
	}
	return nested(p, true), nil
}

func repeatedKey(key any) error { return fmt.Errorf("map key %v comes twice", key) }

// A mapPlan handles a map of any type.
type mapPlan struct{ key, elem *plan }

func (p mapPlan) encode(e *Encoder, m reflect.Value) error {
	k, v := reflect.New(m.Type().Key()).Elem(), reflect.New(m.Type().Elem()).Elem()
	e.buf = msgp.AppendMapHeader(e.buf, uint32(m.Len()))
	for it := m.MapRange(); it.Next(); {
		k.SetIterKey(it)
		v.SetIterValue(it)
		if err := p.key.encode(e, k); err != nil {
			return err
		}
		if err := p.elem.encode(e, v); err != nil {
			return err
		}
		if err := e.checkSize(); err != nil {
			return err
		}
	}
	return nil
}

func (p mapPlan) decode(d *Decoder, m reflect.Value) error {
	n, err := d.mapLength()
	if err != nil {
		return err
	}
	m.Set(reflect.MakeMapWithSize(m.Type(), min(n, trustedLength)))
	k, v := reflect.New(m.Type().Key()).Elem(), reflect.New(m.Type().Elem()).Elem()
	for i := range n {
		k.SetZero()
		v.SetZero()
		if err := p.key.decode(d, k); err != nil {
			return err
		}
		if !k.Comparable() {
			return errors.New("a map key is a list, a map or a byte string")
		}
		if err := p.elem.decode(d, v); err != nil {
			return err
		}
		m.SetMapIndex(k, v)
		if m.Len() <= i {
			return repeatedKey(k)
		}
	}
	return nil
}

// stringMap does what a mapPlan does for the commonest maps, without reflection on
// the map itself, which takes twice as long.
func stringMap[V any](elem *plan) plan {
	s := scalarOf(reflect.TypeFor[V]())
	return plan{
		encode: func(e *Encoder, v reflect.Value) error {
			m, _ := reflect.TypeAssert[map[string]V](v)
			e.buf = msgp.AppendMapHeader(e.buf, uint32(len(m)))
			for key, value := range m {
				if err := e.writeString(key); err != nil {
					return err
				}
				if s.write(e, unsafe.Pointer(&value)) {
					continue
				}
				if err := elem.encode(e, reflect.ValueOf(new(value)).Elem()); err != nil {
					return err
				}
			}
			return e.checkSize()
		},
		decode: func(d *Decoder, v reflect.Value) error {
			n, err := d.mapLength()
			if err != nil {
				return err
			}
			m := make(map[string]V, min(n, trustedLength))
			v.Set(reflect.ValueOf(m))
			for i := range n {
				key, err := d.view("text")
				if err != nil {
					return err
				}
				var value V
				if !s.read(d, unsafe.Pointer(&value)) {
					cell := new(V)
					if err := elem.decode(d, reflect.ValueOf(cell).Elem()); err != nil {
						return err
					}
					value = *cell
				}
				m[d.recent.intern(key)] = value
				if len(m) <= i {
					return repeatedKey(string(key))
				}
			}
			return nil
		},
	}
}
