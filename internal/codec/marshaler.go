package codec

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"reflect"

	"github.com/vmihailenco/msgpack/v5"
)

// A type's own encoding is used only if it has both halves.
type (
	msgpackStreamer interface {
		msgpack.CustomEncoder
		msgpack.CustomDecoder
	}
	msgpackMarshaler interface {
		msgpack.Marshaler
		msgpack.Unmarshaler
	}
	binaryMarshaler interface {
		encoding.BinaryMarshaler
		encoding.BinaryUnmarshaler
	}
	textMarshaler interface {
		encoding.TextMarshaler
		encoding.TextUnmarshaler
	}
	jsonMarshaler interface {
		json.Marshaler
		json.Unmarshaler
	}
)

// A marshaler is a pair of methods by which a type encodes itself.
type marshaler struct {
	plan   plan
	method string // the name of the encoding half
	raw    bool   // it writes any msgpack value, and not only a string or bytes
}

// marshalerOf returns the marshaler of t that we prefer, if it has any.
func marshalerOf(t reflect.Type) (marshaler, bool) {
	switch {
	case owns[msgpackStreamer](t):
		return marshaler{method: "EncodeMsgpack", raw: true, plan: viaMethods(rawForm,
			func(m msgpackStreamer) ([]byte, error) { return msgpack.Marshal(m) },
			func(m msgpackStreamer, b []byte) error {
				return m.DecodeMsgpack(msgpack.NewDecoder(bytes.NewReader(b)))
			})}, true
	case owns[msgpackMarshaler](t):
		p := viaMethods(rawForm, msgpackMarshaler.MarshalMsgpack, msgpackMarshaler.UnmarshalMsgpack)
		return marshaler{method: "MarshalMsgpack", raw: true, plan: p}, true
	case owns[binaryMarshaler](t):
		p := viaMethods(binaryForm, binaryMarshaler.MarshalBinary, binaryMarshaler.UnmarshalBinary)
		return marshaler{method: "MarshalBinary", plan: orText(t, p)}, true
	default:
		return textMarshalerOf(t)
	}
}

const jsonMethod = "MarshalJSON"

func textMarshalerOf(t reflect.Type) (marshaler, bool) {
	switch {
	case owns[textMarshaler](t):
		return marshaler{method: "MarshalText", plan: viaMethods(textForm, textMarshaler.MarshalText, textMarshaler.UnmarshalText)}, true
	case t.Kind() == reflect.Struct && owns[jsonMarshaler](t):
		return marshaler{method: jsonMethod, plan: viaMethods(textForm, jsonMarshaler.MarshalJSON, jsonMarshaler.UnmarshalJSON)}, true
	default:
		return marshaler{}, false
	}
}

// owns reports whether t has the methods of M, and not merely from an embedded
// field, which would know nothing of the fields beside it.
func owns[M any](t reflect.Type) bool {
	methods := reflect.TypeFor[M]()
	if !reflect.PointerTo(t).Implements(methods) {
		return false
	}
	if t.Kind() == reflect.Struct {
		for f := range t.Fields() {
			if f.Anonymous && (f.Type.Implements(methods) || reflect.PointerTo(f.Type).Implements(methods)) {
				return t.NumField() == 1 && f.Type.Kind() != reflect.Pointer
			}
		}
	}
	return true
}

// A form is how a marshaler's bytes sit in the message.
type form struct {
	write func(*Encoder, []byte) error
	read  func(*Decoder) ([]byte, error)
}

var (
	textForm   = form{func(e *Encoder, b []byte) error { return e.writeString(string(b)) }, (*Decoder).bytes}
	binaryForm = form{(*Encoder).writeBytes, (*Decoder).bytes}
	rawForm    = form{writeRaw, (*Decoder).raw}
)

func viaMethods[M any](f form, marshal func(M) ([]byte, error), unmarshal func(M, []byte) error) plan {
	return plan{
		encode: func(e *Encoder, v reflect.Value) error {
			b, err := marshal(v.Addr().Interface().(M))
			if err != nil {
				return err
			}
			return f.write(e, b)
		},
		decode: func(d *Decoder, v reflect.Value) error {
			if d.takeNil() {
				return nil
			}
			b, err := f.read(d)
			if err != nil {
				return err
			}
			return unmarshal(v.Addr().Interface().(M), b)
		},
	}
}

func writeRaw(e *Encoder, b []byte) error {
	d := Decoder{rest: b}
	if err := d.skip(); err != nil || len(d.rest) > 0 {
		return errors.New("the type's own marshaler did not write exactly one msgpack value")
	}
	e.buf = append(e.buf, b...)
	return e.checkSize()
}

// raw returns the encoding of the next value. It has been checked, so the
// library's decoder can be trusted with it.
func (d *Decoder) raw() ([]byte, error) {
	from := d.rest
	err := d.skip()
	return bytes.Clone(from[:len(from)-len(d.rest)]), err
}
