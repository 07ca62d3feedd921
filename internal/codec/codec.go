// Package codec turns Go values into msgpack and back without losing data.
//
// Package msgp writes and reads each primitive. The walk over a value is ours,
// planned once for each type, because the msgpack libraries' own walks wrap
// numbers that do not fit, drop unexported fields, follow a cycle until the
// stack overflows, and allocate whatever a length prefix asks for.
package codec

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unsafe"

	"github.com/bossworker/bossworker/internal/shm"
)

const (
	// MaxSize is the largest encoded value. It leaves room for 256 MiB of data
	// and the framing around it.
	MaxSize = shm.MaxSize
	// MaxDepth is how deep containers and pointers may nest.
	MaxDepth = 10_000
)

var (
	errTooLarge = errors.New("value is larger than the limit of 256 MiB")
	errTooDeep  = fmt.Errorf("value is cyclic, or nested more than %d levels deep", MaxDepth)
)

// The msgpack extensions that we write. Other languages meet only the timestamp,
// unless a value could not be described without one of ours.
const (
	timestampExt = -1
	zonedExt     = 1 // a time with its zone; see time.go
	plainExt     = 2 // a value that its own marshaler would have changed, encoded without it
	pointerExt   = 3 // a pointer to nil, which would otherwise read as a nil pointer
	blobExt      = 4 // the number of a blob in shared memory; see shared.go
)

// A Codec encodes and decodes values of one type. It is safe for concurrent use.
type Codec[T any] struct {
	plan     *plan
	flat     flat
	portable bool
}

// For returns the codec of T, or an error naming the part of T that would not
// survive the trip.
func For[T any]() (Codec[T], error) {
	c, err := general[T]()
	if err == nil {
		c.flat = flatOf(reflect.TypeFor[T]())
	}
	return c, err
}

// general returns a codec with no shortcut for the whole value, which is quicker to get.
func general[T any]() (Codec[T], error) {
	p, err := planFor(reflect.TypeFor[T]())
	return Codec[T]{plan: p}, err
}

// Portable returns the codec for a reader that may be in another language. It
// writes a local time as a standard timestamp, which Go reads in its own local zone.
func (c Codec[T]) Portable() Codec[T] {
	c.portable = true
	return c
}

// Append adds the encoding of *v to dst. On error it returns dst as it was.
func (c Codec[T]) Append(e *Encoder, dst []byte, v *T) ([]byte, error) {
	// A large value is left to its plan, which may put it in shared memory.
	if out, ok := c.flat.append(dst, unsafe.Pointer(v)); ok && len(out)-len(dst) < shm.Threshold {
		e.Blobs = nil
		return out, nil
	}
	return c.appendByPlan(e, dst, v)
}

func (c *Codec[T]) appendByPlan(e *Encoder, dst []byte, v *T) (out []byte, err error) {
	out = dst
	defer catch(&err)
	e.buf, e.limit, e.nesting, e.portable = dst, len(dst)+MaxSize, 0, c.portable
	e.Blobs, e.gaps, e.placed = nil, nil, nil
	err = c.plan.encode(e, reflect.ValueOf(v).Elem())
	if err == nil {
		err = e.checkSize()
	}
	if err == nil && e.needsReference(len(dst)) {
		err = e.pack(len(dst))
	}
	if err == nil {
		out = e.buf
	}
	e.buf, e.gaps = nil, nil
	return out, err
}

// Decode fills *v, which must be zero, from src. Large byte slices in *v share
// memory with src, unless d.Copy is set.
func (c Codec[T]) Decode(d *Decoder, src []byte, v *T) error {
	if c.flat == nil {
		return c.decodeByPlan(d, src, v)
	}
	if c.flat.parse(src, unsafe.Pointer(v)) {
		d.Blobs = nil
		return nil
	}
	*v = *new(T)
	return c.decodeByPlan(d, src, v)
}

func (c *Codec[T]) decodeByPlan(d *Decoder, src []byte, v *T) (err error) {
	defer catch(&err)
	d.nesting, d.Blobs = 0, nil
	if shm.IsReference(src) {
		err = d.decodeReference(src, c.plan, reflect.ValueOf(v).Elem())
	} else {
		err = d.decodeAll(src, c.plan, reflect.ValueOf(v).Elem())
	}
	if err != nil {
		d.CloseBlobs()
	}
	return err
}

// Marshal returns the encoding of v, for callers that are in no hurry.
func Marshal[T any](v T) ([]byte, error) {
	c, err := general[T]()
	if err != nil {
		return nil, err
	}
	return c.Append(new(Encoder), nil, &v)
}

// Unmarshal is the reverse of Marshal.
func Unmarshal[T any](data []byte) (T, error) {
	var v T
	c, err := general[T]()
	if err == nil {
		err = c.Decode(new(Decoder), data, &v)
	}
	return v, err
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
