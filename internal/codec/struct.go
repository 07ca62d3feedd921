package codec

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unsafe"

	"github.com/tinylib/msgp/msgp"
)

type field struct {
	name  string
	key   []byte // name, encoded
	index []int
	plan  *plan
	// For the shortcut: the field's type, and its place in the outermost struct.
	scalar scalar
	offset uintptr
}

// A layout has a struct's fields, with those of the structs that it embeds.
type layout struct {
	fields []field
	// Hidden fields are tagged `json:"-"`. That tag is about what the world may see,
	// not about what a worker needs, so they must be zero or the value is refused.
	hidden []field
}

var (
	errUnexported = errors.New("it is unexported, so it would be lost; export it, tag it `msgpack:\"-\"` to leave it behind, or call RegisterCodec for its type first")
	errHidden     = errors.New("it holds a value and is tagged `json:\"-\"`, so it would be lost; " +
		"tag it `msgpack:\"-\"` to leave it behind, or export it with a name such as `msgpack:\"name\"` to send it")
)

// A struct is no level of nesting: a cycle through one has a pointer or a container in it too.
func (pl planner) structure(t reflect.Type) (plan, error) {
	l, err := pl.layout(t)
	return plan{l.encode, l.decode}, err
}

func (pl planner) layout(t reflect.Type) (*layout, error) {
	l := new(layout)
	err := pl.collect(l, t, nil)
	for i := range l.fields {
		f := &l.fields[i]
		for depth := range f.index {
			f.offset += t.FieldByIndex(f.index[:depth+1]).Offset
		}
	}
	return l, err
}

func (pl planner) collect(l *layout, t reflect.Type, index []int) error {
	for f := range t.Fields() {
		if err := pl.add(l, f, slices.Concat(index, f.Index)); err != nil {
			return inField(f.Name, err)
		}
	}
	return nil
}

// leftBehind reports whether a field's author has said that it does not travel.
func leftBehind(f reflect.StructField) bool { return f.Tag.Get("msgpack") == "-" || f.Name == "_" }

func (pl planner) add(l *layout, f reflect.StructField, index []int) error {
	tag := cmp.Or(f.Tag.Get("msgpack"), f.Tag.Get("json"))
	name, _, _ := strings.Cut(tag, ",")
	switch {
	case leftBehind(f), !f.IsExported() && f.Type.Size() == 0:
		return nil
	case tag == "-":
		// What could never travel, such as a channel or a lock, is plainly not meant to.
		if _, err := pl.try(planner.build, f.Type); err == nil {
			l.hidden = append(l.hidden, field{name: f.Name, index: index})
		}
		return nil
	case f.Anonymous && name == "" && f.Type.Kind() == reflect.Struct && !encodesItself(f.Type):
		return pl.collect(l, f.Type, index)
	case !f.IsExported():
		return errUnexported
	}
	name = cmp.Or(name, f.Name)
	if slices.ContainsFunc(l.fields, func(other field) bool { return other.name == name }) {
		return fmt.Errorf("another field is also called %q; rename one with a msgpack tag", name)
	}
	p, err := pl.plan(f.Type)
	l.fields = append(l.fields, field{name: name, key: msgp.AppendString(nil, name), index: index, plan: p, scalar: scalarOf(f.Type)})
	return err
}

func (f *field) of(v reflect.Value) reflect.Value {
	for _, i := range f.index {
		v = v.Field(i)
	}
	return v
}

func (l *layout) encode(e *Encoder, v reflect.Value) error {
	for i := range l.hidden {
		if f := &l.hidden[i]; !f.of(v).IsZero() {
			return inField(f.name, errHidden)
		}
	}
	base := unsafe.Pointer(v.UnsafeAddr())
	e.buf = msgp.AppendMapHeader(e.buf, uint32(len(l.fields)))
	for i := range l.fields {
		f := &l.fields[i]
		e.buf = append(e.buf, f.key...)
		if f.scalar != noScalar && f.scalar.write(e, unsafe.Add(base, f.offset)) {
			continue
		}
		if err := f.plan.encode(e, f.of(v)); err != nil {
			return inField(f.name, err)
		}
	}
	return e.checkSize()
}

func (l *layout) decode(d *Decoder, v reflect.Value) error {
	if d.takeNil() {
		return nil
	}
	n, err := d.mapLength()
	if err != nil {
		return err
	}
	base, inOrder := unsafe.Pointer(v.UnsafeAddr()), true
	for i := range n {
		var f *field
		inOrder = inOrder && i < len(l.fields) && bytes.HasPrefix(d.rest, l.fields[i].key)
		if inOrder {
			f = &l.fields[i]
			d.rest = d.rest[len(f.key):]
		} else {
			f, err = l.lookUp(d)
			if err != nil {
				return fmt.Errorf("%s: %w", v.Type(), err)
			}
			f.of(v).SetZero() // of a key that comes twice, the later counts
		}
		if f.scalar != noScalar && f.scalar.read(d, unsafe.Add(base, f.offset)) {
			continue
		}
		if err := f.plan.decode(d, f.of(v)); err != nil {
			return inField(f.name, err)
		}
	}
	return nil
}

// lookUp reads a key, and returns the field that it names.
func (l *layout) lookUp(d *Decoder) (*field, error) {
	name, err := d.view("a field's name")
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(l.fields, func(f field) bool { return f.name == string(name) })
	if at < 0 {
		at = slices.IndexFunc(l.fields, func(f field) bool { return strings.EqualFold(f.name, string(name)) })
	}
	if at < 0 {
		return nil, fmt.Errorf("it has no field %.100q", name)
	}
	return &l.fields[at], nil
}
