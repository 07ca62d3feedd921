package codec

import (
	"bytes"
	"fmt"
	"io"
	"reflect"

	"github.com/tinylib/msgp/msgp"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/bossworker/bossworker/internal/shm"
)

// A byte string of at least this size may share the memory of its encoding. A
// smaller one is copied, so that it does not keep its whole batch in memory.
const sharedSize = 64 << 10

// A Decoder is scratch space for one goroutine. The zero value is ready.
type Decoder struct {
	// Copy says that the source's memory will be reused, so no value may share it.
	Copy bool
	// Blobs are those in the value last decoded.
	Blobs []shm.Blob

	placed  []shm.Blob // of the reference being decoded
	rest    []byte     // what has not been read
	nesting nesting
	recent  recentStrings
}

func (d *Decoder) enter() error { return d.nesting.enter() }

func (d *Decoder) leave() { d.nesting-- }

// decodeAll fills v from src, which must hold exactly one value.
func (d *Decoder) decodeAll(src []byte, p *plan, v reflect.Value) error {
	d.rest = src
	err := p.decode(d, v)
	if err == nil && len(d.rest) > 0 {
		err = fmt.Errorf("%d bytes follow the value", len(d.rest))
	}
	d.rest = nil
	return err
}

// peek returns the code of the next value. At the end of the input it returns
// one that msgpack never uses, so that the read which follows reports it.
func (d *Decoder) peek() byte {
	if len(d.rest) > 0 {
		return d.rest[0]
	}
	return 0xc1
}

// takeNil consumes the next value if it is nil.
func (d *Decoder) takeNil() bool {
	if d.peek() != msgpcode.Nil {
		return false
	}
	d.rest = d.rest[1:]
	return true
}

// kinds has the plain words for what a value can be.
var kinds = map[msgp.Type]string{
	msgp.StrType: "text", msgp.BinType: "bytes", msgp.MapType: "a map", msgp.ArrayType: "a list",
	msgp.Float32Type: "a number", msgp.Float64Type: "a number", msgp.IntType: "a whole number", msgp.UintType: "a whole number",
	msgp.BoolType: "true or false", msgp.NilType: "nil", msgp.TimeType: "a time",
}

// unexpected returns the error for a next value that could not be read as the
// wanted kind: it is of another kind, or it is cut short.
func (d *Decoder) unexpected(want string) error {
	got, known := kinds[msgp.NextType(d.rest)]
	if !known {
		got = "a msgpack extension"
	}
	if d.skip() != nil {
		return io.ErrUnexpectedEOF
	}
	return fmt.Errorf("want %s, got %s", want, got)
}

// view returns the next string or byte string, without copying it. Nil is empty.
func (d *Decoder) view(want string) ([]byte, error) {
	var b, rest []byte
	var err error
	switch {
	case msgpcode.IsBin(d.peek()):
		b, rest, err = msgp.ReadBytesZC(d.rest)
	case d.takeNil():
		return nil, nil
	default:
		b, rest, err = msgp.ReadStringZC(d.rest)
	}
	if err != nil && d.nextExtension() == blobExt {
		return d.copyOfBlob()
	}
	if err != nil {
		return nil, d.unexpected(want)
	}
	d.rest = rest
	return b[:len(b):len(b)], nil
}

// bytes returns the next byte string for the caller to keep.
func (d *Decoder) bytes() ([]byte, error) {
	b, err := d.view("bytes")
	if d.Copy || len(b) < sharedSize {
		b = bytes.Clone(b)
	}
	return b, err
}

func (d *Decoder) listLength() (int, error) {
	n, rest, err := msgp.ReadArrayHeaderBytes(d.rest)
	if err != nil {
		return 0, d.unexpected("a list")
	}
	return d.checkLength(n, rest)
}

func (d *Decoder) mapLength() (int, error) {
	n, rest, err := msgp.ReadMapHeaderBytes(d.rest)
	if err != nil {
		return 0, d.unexpected("a map")
	}
	return d.checkLength(n, rest)
}

// checkLength accepts a container's header, unless it claims more elements than
// there are bytes left.
func (d *Decoder) checkLength(n uint32, rest []byte) (int, error) {
	if uint64(n) > uint64(len(rest)) {
		return 0, io.ErrUnexpectedEOF
	}
	d.rest = rest
	return int(n), nil
}

// extensionAt returns the id of the extension at the front of b and the size of its
// header. The size is 0 if there is no extension.
func extensionAt(b []byte) (id int8, header int) {
	if len(b) == 0 || !msgpcode.IsExt(b[0]) {
		return 0, 0
	}
	switch b[0] {
	case msgpcode.Ext8:
		header = 3
	case msgpcode.Ext16:
		header = 4
	case msgpcode.Ext32:
		header = 6
	default:
		header = 2
	}
	if len(b) < header {
		return 0, 0
	}
	return int8(b[header-1]), header
}

// nextExtension returns the id of the next value, or 0 if that is no extension.
func (d *Decoder) nextExtension() int8 {
	id, _ := extensionAt(d.rest)
	return id
}

// extension consumes the next value, which is an extension, and returns its body.
func (d *Decoder) extension() ([]byte, error) {
	_, header := extensionAt(d.rest)
	rest, err := msgp.Skip(d.rest)
	if err != nil {
		return nil, io.ErrUnexpectedEOF
	}
	body := d.rest[header : len(d.rest)-len(rest)]
	d.rest = rest
	return body, nil
}

// unwrap fills v from the value that is the body of the next extension.
func (d *Decoder) unwrap(p *plan, v reflect.Value) error {
	body, err := d.extension()
	if err == nil {
		err = d.enter()
	}
	if err != nil {
		return err
	}
	after := d.rest
	err = d.decodeAll(body, p, v)
	d.rest = after
	d.leave()
	return err
}

// skip passes over the next value, checking its depth and every length in it.
func (d *Decoder) skip() error {
	n, rest, err := msgp.ReadArrayHeaderBytes(d.rest)
	elements := uint64(n)
	if err != nil {
		n, rest, err = msgp.ReadMapHeaderBytes(d.rest)
		elements = 2 * uint64(n)
	}
	if err != nil {
		rest, err = msgp.Skip(d.rest)
	}
	if err != nil {
		return io.ErrUnexpectedEOF
	}
	d.rest = rest
	if elements == 0 {
		return nil
	}
	defer d.leave()
	for err = d.enter(); err == nil && elements > 0; elements-- {
		err = d.skip()
	}
	return err
}
