package codec

import (
	"fmt"
	"maps"
	"reflect"
	"sync"
)

// A plan encodes and decodes one type. Both functions take an addressable
// value, and decode takes a zero one.
type plan struct {
	encode func(*Encoder, reflect.Value) error
	decode func(*Decoder, reflect.Value) error
}

var plans sync.Map // reflect.Type to *plan

func planFor(t reflect.Type) (*plan, error) {
	if p, ok := plans.Load(t); ok {
		return p.(*plan), nil
	}
	pl := planner{}
	p, err := pl.plan(t)
	if err != nil {
		return nil, err
	}
	for part, partPlan := range pl {
		plans.Store(part, partPlan)
	}
	return p, nil
}

// A planner remembers the plans under construction, for types that contain
// themselves.
type planner map[reflect.Type]*plan

func (pl planner) plan(t reflect.Type) (*plan, error) {
	if p := pl[t]; p != nil {
		return p, nil
	}
	p := new(plan)
	pl[t] = p
	var err error
	*p, err = pl.build(t)
	return p, err
}

// try calls build, and forgets the unfinished plans that a failure leaves behind.
func (pl planner) try(build func(planner, reflect.Type) (plan, error), t reflect.Type) (plan, error) {
	trial := maps.Clone(pl)
	p, err := build(trial, t)
	if err == nil {
		maps.Copy(pl, trial)
	}
	return p, err
}

func (pl planner) build(t reflect.Type) (plan, error) {
	if p, ok := customPlan(t); ok {
		return p, nil
	}
	if m, ok := marshalerOf(t); ok {
		return pl.marshaled(t, m), nil
	}
	return pl.plain(t)
}

// plain plans a type by its kind alone, whatever methods it has.
func (pl planner) plain(t reflect.Type) (plan, error) {
	switch t.Kind() {
	case reflect.Bool:
		return plan{encodeBool, decodeBool}, nil
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		return plan{encodeInt, decodeInt}, nil
	case reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64, reflect.Uintptr:
		return plan{encodeUint, decodeUint}, nil
	case reflect.Float32, reflect.Float64:
		return plan{encodeFloat, decodeFloat}, nil
	case reflect.Complex64, reflect.Complex128:
		return plan{encodeComplex, decodeComplex}, nil
	case reflect.String:
		return plan{encodeString, decodeString}, nil
	case reflect.Slice, reflect.Array:
		p, err := pl.list(t)
		return withListShortcut(t, p), err
	case reflect.Map:
		return pl.dictionary(t)
	case reflect.Pointer:
		return pl.pointer(t)
	case reflect.Struct:
		return pl.structure(t)
	case reflect.Interface:
		if t.NumMethod() == 0 {
			return plan{encodeAny, decodeAny}, nil
		}
		return plan{}, fmt.Errorf("%s is an interface, so the other side could not tell what to make; use a concrete type, or call RegisterCodec for it first", t)
	default:
		return plan{}, fmt.Errorf("%s cannot leave its process", t)
	}
}

// nested adds what every container needs: a count of the depth, and nil.
func nested(p plan, nilable bool) plan {
	return plan{
		encode: func(e *Encoder, v reflect.Value) error {
			if nilable && v.IsNil() {
				return e.writeNil()
			}
			if err := e.enter(); err != nil {
				return err
			}
			err := p.encode(e, v)
			e.leave()
			return err
		},
		decode: func(d *Decoder, v reflect.Value) error {
			if d.takeNil() {
				return nil
			}
			if err := d.enter(); err != nil {
				return err
			}
			err := p.decode(d, v)
			d.leave()
			return err
		},
	}
}
