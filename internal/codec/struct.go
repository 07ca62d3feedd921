package codec

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/vmihailenco/msgpack/v5"
)

type field struct {
	name  string
	key   []byte // name, encoded
	index []int
	plan  *plan
}

// fields are a struct's, with those of the structs that it embeds.
type fields []field

var errUnexported = errors.New("it is unexported, so it would be lost; export it, or tag it `msgpack:\"-\"` to leave it behind")

func (pl planner) structure(t reflect.Type) (plan, error) {
	var fs fields
	err := pl.collect(&fs, t, nil)
	return nested(plan{fs.encode, fs.decode}, false), err
}

func (pl planner) collect(fs *fields, t reflect.Type, index []int) error {
	for f := range t.Fields() {
		if err := pl.add(fs, f, slices.Concat(index, f.Index)); err != nil {
			return inField(f.Name, err)
		}
	}
	return nil
}

func (pl planner) add(fs *fields, f reflect.StructField, index []int) error {
	tag := cmp.Or(f.Tag.Get("msgpack"), f.Tag.Get("json"))
	name, _, _ := strings.Cut(tag, ",")
	_, marshals := marshalerPlan(f.Type)
	switch {
	case tag == "-", f.Name == "_", !f.IsExported() && f.Type.Size() == 0:
		return nil
	case f.Anonymous && name == "" && f.Type.Kind() == reflect.Struct && !marshals:
		return pl.collect(fs, f.Type, index)
	case !f.IsExported():
		return errUnexported
	}
	name = cmp.Or(name, f.Name)
	if slices.ContainsFunc(*fs, func(other field) bool { return other.name == name }) {
		return fmt.Errorf("another field is also called %q; rename one with a msgpack tag", name)
	}
	key, err := msgpack.Marshal(name)
	if err != nil {
		return err
	}
	p, err := pl.plan(f.Type)
	*fs = append(*fs, field{name, key, index, p})
	return err
}

func (fs fields) encode(e *Encoder, v reflect.Value) error {
	if err := e.mp.EncodeMapLen(len(fs)); err != nil {
		return err
	}
	for i := range fs {
		f := &fs[i]
		_, err := e.out.Write(f.key)
		if err == nil {
			err = f.plan.encode(e, v.FieldByIndex(f.index))
		}
		if err != nil {
			return inField(f.name, err)
		}
	}
	return nil
}

func (fs fields) decode(d *Decoder, v reflect.Value) error {
	n, err := d.count(d.mp.DecodeMapLen())
	if err != nil {
		return err
	}
	for i := range n {
		f, err := fs.next(d, i)
		if err != nil {
			return fmt.Errorf("%s: %w", v.Type(), err)
		}
		if err := f.plan.decode(d, v.FieldByIndex(f.index)); err != nil {
			return inField(f.name, err)
		}
	}
	return nil
}

// next reads the i-th key, and returns the field that it names.
func (fs fields) next(d *Decoder, i int) (*field, error) {
	if i < len(fs) && bytes.HasPrefix(d.in.rest(), fs[i].key) {
		d.in.pos += len(fs[i].key)
		return &fs[i], nil
	}
	name, err := d.view()
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(fs, func(f field) bool { return f.name == string(name) })
	if at < 0 {
		at = slices.IndexFunc(fs, func(f field) bool { return strings.EqualFold(f.name, string(name)) })
	}
	if at < 0 {
		return nil, fmt.Errorf("it has no field %.100q", name)
	}
	return &fs[at], nil
}
