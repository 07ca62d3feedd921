// Package codec turns Go values into msgpack and back without losing data.
//
// The msgpack library writes and reads each primitive. The walk over a value is
// ours, planned once for each type, because the library's own walk wraps
// numbers that do not fit, drops unexported fields, follows a cycle until the
// stack overflows, and allocates whatever a length prefix asks for.
package codec

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

const (
	// MaxSize is the largest encoded value. It leaves room for 256 MiB of data
	// and the framing around it.
	MaxSize = 256<<20 + 4<<10
	// MaxDepth is how deep containers and pointers may nest.
	MaxDepth = 10_000
)

var (
	errTooLarge = errors.New("value is larger than the limit of 256 MiB")
	errTooDeep  = fmt.Errorf("value is cyclic, or nested more than %d levels deep", MaxDepth)
)

// A Codec encodes and decodes values of one type. It is safe for concurrent use.
type Codec[T any] struct{ plan *plan }

// For returns the codec of T, or an error naming the part of T that would not
// survive the trip.
func For[T any]() (Codec[T], error) {
	p, err := planFor(reflect.TypeFor[T]())
	return Codec[T]{p}, err
}

// Append adds the encoding of *v to dst. On error it returns dst as it was.
func (c Codec[T]) Append(e *Encoder, dst []byte, v *T) (out []byte, err error) {
	out = dst
	defer catch(&err)
	e.reset(dst)
	if err = c.plan.encode(e, reflect.ValueOf(v).Elem()); err == nil {
		out = e.out.buf
	}
	e.out.buf = nil
	return out, err
}

// Decode fills *v, which must be zero, from src. Large byte slices in *v share
// memory with src.
func (c Codec[T]) Decode(d *Decoder, src []byte, v *T) (err error) {
	defer catch(&err)
	d.reset(src)
	err = c.plan.decode(d, reflect.ValueOf(v).Elem())
	if left := len(d.in.rest()); err == nil && left > 0 {
		err = fmt.Errorf("%d bytes follow the value", left)
	}
	d.in.buf = nil
	return err
}

// catch turns a panic in a type's own marshaler into an error.
func catch(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("panic: %v", r)
	}
}

// A pathError says where in a value, or a type, the trouble is.
type pathError struct {
	path []string // innermost first
	err  error
}

func (e *pathError) Unwrap() error { return e.err }

func (e *pathError) Error() string {
	const shown = 8
	path := slices.Clone(e.path[max(0, len(e.path)-shown):])
	slices.Reverse(path)
	if len(e.path) > shown {
		path = append(path, "…")
	}
	return fmt.Sprintf("field %s: %v", strings.Join(path, "."), e.err)
}

func inField(name string, err error) error {
	p, ok := errors.AsType[*pathError](err)
	if !ok {
		p = &pathError{err: err}
	}
	p.path = append(p.path, name)
	return p
}
