package codec

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"reflect"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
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

// marshalerPlan returns the plan of a type that encodes itself.
func marshalerPlan(t reflect.Type) (plan, bool) {
	switch {
	case owns[msgpackStreamer](t):
		return viaMethods(rawForm,
			func(m msgpackStreamer) ([]byte, error) { return msgpack.Marshal(m) },
			func(m msgpackStreamer, b []byte) error {
				return m.DecodeMsgpack(msgpack.NewDecoder(bytes.NewReader(b)))
			}), true
	case owns[msgpackMarshaler](t):
		return viaMethods(rawForm, msgpackMarshaler.MarshalMsgpack, msgpackMarshaler.UnmarshalMsgpack), true
	case owns[binaryMarshaler](t):
		p := viaMethods(binaryForm, binaryMarshaler.MarshalBinary, binaryMarshaler.UnmarshalBinary)
		if owns[textMarshaler](t) {
			p.decode = textOr(p.decode)
		}
		return p, true
	case owns[textMarshaler](t):
		return textPlan(), true
	case t.Kind() == reflect.Struct && owns[jsonMarshaler](t):
		return viaMethods(textForm, jsonMarshaler.MarshalJSON, jsonMarshaler.UnmarshalJSON), true
	}
	return plan{}, false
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

func textPlan() plan {
	return viaMethods(textForm, textMarshaler.MarshalText, textMarshaler.UnmarshalText)
}

// textOr lets another language send, say, an address as people write it.
func textOr(binary func(*Decoder, reflect.Value) error) func(*Decoder, reflect.Value) error {
	text := textPlan().decode
	return func(d *Decoder, v reflect.Value) error {
		if msgpcode.IsString(d.peek()) {
			return text(d, v)
		}
		return binary(d, v)
	}
}

// A form is how a marshaler's bytes sit in the message.
type form struct {
	write func(*Encoder, []byte) error
	read  func(*Decoder) ([]byte, error)
}

var (
	textForm   = form{func(e *Encoder, b []byte) error { return e.mp.EncodeString(string(b)) }, (*Decoder).bytes}
	binaryForm = form{func(e *Encoder, b []byte) error { return e.mp.EncodeBytes(b) }, (*Decoder).bytes}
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
	var d Decoder
	d.reset(b)
	if err := d.skip(); err != nil || len(d.in.rest()) > 0 {
		return errors.New("the type's own marshaler did not write exactly one msgpack value")
	}
	_, err := e.out.Write(b)
	return err
}

// raw returns the encoding of the next value. It has been checked, so the
// library's decoder can be trusted with it.
func (d *Decoder) raw() ([]byte, error) {
	from := d.in.pos
	err := d.skip()
	return bytes.Clone(d.in.buf[from:d.in.pos]), err
}
