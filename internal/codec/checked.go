package codec

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// A checked plan is that of a type with a marshaler of its own. Marshalers are often
// written for people or for other programs: they hide secrets, round numbers and
// leave out fields. So each value is decoded again as it is encoded. If the copy
// differs, the value goes by the type's plain plan, or is refused if there is none.
type checked struct {
	marshaler marshaler
	plain     *plan // nil if the type has parts that only its marshaler can reach
}

func (pl planner) marshaled(t reflect.Type, m marshaler) plan {
	c := &checked{marshaler: m}
	plain, err := pl.try(planner.plain, t)
	if err != nil {
		return plan{c.encode, c.decode}
	}
	c.plain = &plain
	// JSON can do no better than the fields, except to restore the types under an any.
	if m.method == jsonMethod && !holdsInterface(t, map[reflect.Type]bool{}) {
		return plan{c.encodeFields, c.decode}
	}
	return plan{c.encode, c.decode}
}

// encodeFields prefers the plain plan. That refuses a value in a field tagged
// `json:"-"`, which the marshaler may carry under another name.
func (c *checked) encodeFields(e *Encoder, v reflect.Value) error {
	from, depth := len(e.buf), e.nesting
	err := c.plain.encode(e, v)
	if !errors.Is(err, errHidden) {
		return err
	}
	e.truncate(from)
	e.nesting = depth
	return c.encode(e, v)
}

func (c *checked) encode(e *Encoder, v reflect.Value) error {
	// What is written here is read again, so it must be whole.
	arena := e.Arena
	e.Arena = nil
	defer func() { e.Arena = arena }()
	from := len(e.buf)
	if err := c.marshaler.plan.encode(e, v); err != nil {
		return err
	}
	copied := reflect.New(v.Type()).Elem()
	d := Decoder{Copy: true}
	err := d.decodeAll(e.buf[from:], &plan{decode: c.decode}, copied)
	if err == nil {
		err = compare(v, copied, c.plain != nil)
	}
	switch {
	case err == nil:
		return nil
	case c.plain == nil:
		return fmt.Errorf("%s would arrive changed by its %s (%w); tag what may be lost `msgpack:\"-\"`, or call RegisterCodec for the type",
			v.Type(), c.marshaler.method, err)
	}
	e.buf = e.buf[:from]
	if err := c.plain.encode(e, v); err != nil {
		return err
	}
	if c.marshalerWrites(e.buf[from]) {
		return e.wrap(plainExt, from)
	}
	return nil
}

// marshalerWrites reports whether a value that begins with code may be the marshaler's.
func (c *checked) marshalerWrites(code byte) bool {
	return c.marshaler.raw || msgpcode.IsString(code) || msgpcode.IsBin(code)
}

func (c *checked) decode(d *Decoder, v reflect.Value) error {
	switch {
	case c.plain == nil:
		return c.marshaler.plan.decode(d, v)
	case d.nextExtension() == plainExt:
		return d.unwrap(c.plain, v)
	case c.marshalerWrites(d.peek()):
		return c.marshaler.plan.decode(d, v)
	default:
		return c.plain.decode(d, v)
	}
}

// holdsInterface reports whether a value of type t can have an interface in it.
func holdsInterface(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return false
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Interface:
		return true
	case reflect.Map:
		return holdsInterface(t.Key(), seen) || holdsInterface(t.Elem(), seen)
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return holdsInterface(t.Elem(), seen)
	case reflect.Struct:
		for f := range t.Fields() {
			if f.IsExported() && holdsInterface(f.Type, seen) {
				return true
			}
		}
	}
	return false
}
