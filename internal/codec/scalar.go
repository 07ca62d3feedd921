package codec

import (
	"fmt"
	"io"
	"math"
	"reflect"

	"github.com/tinylib/msgp/msgp"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

func encodeBool(e *Encoder, v reflect.Value) error {
	e.buf = msgp.AppendBool(e.buf, v.Bool())
	return nil
}

func decodeBool(d *Decoder, v reflect.Value) error {
	if d.takeNil() {
		return nil
	}
	b, rest, err := msgp.ReadBoolBytes(d.rest)
	if err != nil {
		return d.unexpected("true or false")
	}
	d.rest = rest
	v.SetBool(b)
	return nil
}

func encodeString(e *Encoder, v reflect.Value) error {
	if e.leavesOut(v.Len()) {
		return e.leaveOutString(v.String())
	}
	return e.writeString(v.String())
}

func decodeString(d *Decoder, v reflect.Value) error {
	b, err := d.view("text")
	v.SetString(string(b))
	return err
}

// An integer is any whole number that msgpack can hold.
type integer struct {
	bits     uint64 // two's complement
	negative bool
}

func (n integer) fitsInt64() bool { return n.negative == (int64(n.bits) < 0) }

func (n integer) String() string {
	if n.negative {
		return fmt.Sprint(int64(n.bits))
	}
	return fmt.Sprint(n.bits)
}

func isFloat(code byte) bool { return code == msgpcode.Float || code == msgpcode.Double }

// integer reads a whole number, which other languages may send as a float.
func (d *Decoder) integer(want string) (integer, error) {
	var n integer
	var rest []byte
	var err error
	switch code := d.peek(); {
	case isFloat(code):
		return d.wholeFloat()
	case code == msgpcode.Uint64:
		n.bits, rest, err = msgp.ReadUint64Bytes(d.rest)
	case d.takeNil():
		return n, nil
	default:
		var signed int64
		signed, rest, err = msgp.ReadInt64Bytes(d.rest)
		n = integer{uint64(signed), signed < 0}
	}
	if err != nil {
		return integer{}, d.unexpected(want)
	}
	d.rest = rest
	return n, nil
}

// float reads the next value, which is a float.
func (d *Decoder) float() (float64, error) {
	f, rest, err := msgp.ReadFloat64Bytes(d.rest)
	if err != nil {
		return 0, io.ErrUnexpectedEOF
	}
	d.rest = rest
	return f, nil
}

func (d *Decoder) wholeFloat() (integer, error) {
	f, err := d.float()
	switch {
	case err != nil:
		return integer{}, err
	case f != math.Trunc(f) || f < math.MinInt64 || f >= math.MaxUint64:
		return integer{}, fmt.Errorf("%v is not a whole number of 64 bits", f)
	case f < 0:
		return integer{uint64(int64(f)), true}, nil
	default:
		return integer{uint64(f), false}, nil
	}
}

func doesNotFit(number string, v reflect.Value) error {
	return fmt.Errorf("%s does not fit in %s", number, v.Type())
}

func encodeInt(e *Encoder, v reflect.Value) error {
	e.buf = appendInt(e.buf, v.Int())
	return nil
}

func decodeInt(d *Decoder, v reflect.Value) error {
	n, err := d.integer("a whole number")
	if !n.fitsInt64() || v.OverflowInt(int64(n.bits)) {
		return doesNotFit(n.String(), v)
	}
	v.SetInt(int64(n.bits))
	return err
}

func encodeUint(e *Encoder, v reflect.Value) error {
	e.buf = msgp.AppendUint64(e.buf, v.Uint())
	return nil
}

func decodeUint(d *Decoder, v reflect.Value) error {
	n, err := d.integer("a whole number")
	if n.negative || v.OverflowUint(n.bits) {
		return doesNotFit(n.String(), v)
	}
	v.SetUint(n.bits)
	return err
}

func encodeFloat(e *Encoder, v reflect.Value) error {
	if v.Kind() == reflect.Float32 {
		e.buf = msgp.AppendFloat32(e.buf, float32(v.Float()))
	} else {
		e.buf = msgp.AppendFloat64(e.buf, v.Float())
	}
	return nil
}

func decodeFloat(d *Decoder, v reflect.Value) error {
	if isFloat(d.peek()) {
		f, err := d.float()
		if v.OverflowFloat(f) {
			return doesNotFit(fmt.Sprint(f), v)
		}
		v.SetFloat(f)
		return err
	}
	n, err := d.integer("a number")
	var exact bool
	if n.negative {
		v.SetFloat(float64(int64(n.bits)))
		exact = int64(v.Float()) == int64(n.bits)
	} else {
		v.SetFloat(float64(n.bits))
		exact = v.Float() < math.MaxUint64 && uint64(v.Float()) == n.bits
	}
	if !exact {
		return doesNotFit(n.String(), v)
	}
	return err
}

func encodeComplex(e *Encoder, v reflect.Value) error {
	e.buf = msgp.AppendArrayHeader(e.buf, 2)
	e.buf = msgp.AppendFloat64(e.buf, real(v.Complex()))
	e.buf = msgp.AppendFloat64(e.buf, imag(v.Complex()))
	return nil
}

func decodeComplex(d *Decoder, v reflect.Value) error {
	var parts [2]float64
	if err := decodeList(d, reflect.ValueOf(&parts).Elem(), &plan{decode: decodeFloat}); err != nil {
		return err
	}
	c := complex(parts[0], parts[1])
	if v.OverflowComplex(c) {
		return doesNotFit(fmt.Sprint(c), v)
	}
	v.SetComplex(c)
	return nil
}
