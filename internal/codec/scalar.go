package codec

import (
	"fmt"
	"math"
	"reflect"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

func encodeBool(e *Encoder, v reflect.Value) error { return e.mp.EncodeBool(v.Bool()) }

func decodeBool(d *Decoder, v reflect.Value) error {
	b, err := d.mp.DecodeBool()
	v.SetBool(b)
	return err
}

func encodeString(e *Encoder, v reflect.Value) error { return e.mp.EncodeString(v.String()) }

func decodeString(d *Decoder, v reflect.Value) error {
	b, err := d.view()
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
func (d *Decoder) integer() (integer, error) {
	code := d.peek()
	if !isFloat(code) {
		n, err := d.mp.DecodeInt64()
		return integer{uint64(n), n < 0 && code != msgpcode.Uint64}, err
	}
	f, err := d.mp.DecodeFloat64()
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

func encodeInt(e *Encoder, v reflect.Value) error { return e.mp.EncodeInt(v.Int()) }

func decodeInt(d *Decoder, v reflect.Value) error {
	n, err := d.integer()
	if !n.fitsInt64() || v.OverflowInt(int64(n.bits)) {
		return doesNotFit(n.String(), v)
	}
	v.SetInt(int64(n.bits))
	return err
}

func encodeUint(e *Encoder, v reflect.Value) error { return e.mp.EncodeUint(v.Uint()) }

func decodeUint(d *Decoder, v reflect.Value) error {
	n, err := d.integer()
	if n.negative || v.OverflowUint(n.bits) {
		return doesNotFit(n.String(), v)
	}
	v.SetUint(n.bits)
	return err
}

func encodeFloat(e *Encoder, v reflect.Value) error {
	if v.Kind() == reflect.Float32 {
		return e.mp.EncodeFloat32(float32(v.Float()))
	}
	return e.mp.EncodeFloat64(v.Float())
}

func decodeFloat(d *Decoder, v reflect.Value) error {
	if isFloat(d.peek()) {
		f, err := d.mp.DecodeFloat64()
		if v.OverflowFloat(f) {
			return doesNotFit(fmt.Sprint(f), v)
		}
		v.SetFloat(f)
		return err
	}
	n, err := d.integer()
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
	return e.mp.Encode([2]float64{real(v.Complex()), imag(v.Complex())})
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
