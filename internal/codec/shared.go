package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"reflect"
	"runtime"
	"slices"
	"unsafe"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/bossworker/bossworker/internal/shm"
)

// This file is the codec's side of package shm. With an arena, Append returns a
// reference in place of a large encoding, and Decode follows such a reference.

// ErrNotAlone means that a value needs a reference, which must begin its buffer.
var ErrNotAlone = errors.New("a large value cannot share its batch")

var errNoSuchBlob = errors.New("a blob is missing from its value")

// A gap is the content of a large string or byte string, left out of an encoder's
// buffer so that it is copied only once, into the arena.
type gap struct {
	at      int
	content []byte
}

// leavesOut reports whether content of this size becomes a gap.
func (e *Encoder) leavesOut(size int) bool { return size >= shm.Threshold && e.Arena != nil }

// leaveOut writes a header and a gap. The content must stay as it is until Append returns.
func (e *Encoder) leaveOut(code byte, content []byte) error {
	if err := e.reserve(len(content)); err != nil {
		return err
	}
	e.buf = binary.BigEndian.AppendUint32(append(e.buf, code), uint32(len(content)))
	e.gaps = append(e.gaps, gap{len(e.buf), content})
	e.limit -= len(content)
	return nil
}

func (e *Encoder) leaveOutString(s string) error {
	return e.leaveOut(msgpcode.Str32, unsafe.Slice(unsafe.StringData(s), len(s)))
}

// truncate forgets what has been written from a position on.
func (e *Encoder) truncate(from int) {
	e.buf = e.buf[:from]
	e.placed = slices.DeleteFunc(e.placed, func(b shm.PlacedBlob) bool { return b.At >= from })
	for last := len(e.gaps) - 1; last >= 0 && e.gaps[last].at > from; last-- {
		e.limit += len(e.gaps[last].content)
		e.gaps = e.gaps[:last]
	}
}

// needsReference reports whether the value that begins at from goes to the arena.
func (e *Encoder) needsReference(from int) bool {
	return e.Arena != nil && (len(e.buf)-from >= shm.Threshold || len(e.gaps)+len(e.placed) > 0)
}

// pack replaces the buffer's one value by a reference.
func (e *Encoder) pack(from int) (err error) {
	if from > 0 {
		return ErrNotAlone
	}
	value := shm.Value{Blobs: slices.Clone(e.placed)}
	at := 0
	for _, g := range e.gaps {
		value.Pieces = append(value.Pieces, e.buf[at:g.at], g.content)
		at = g.at
	}
	value.Pieces = append(value.Pieces, e.buf[at:])
	// A blob's position counts the gaps before it too.
	gaps, shift := e.gaps, 0
	for i := range value.Blobs {
		for len(gaps) > 0 && gaps[0].at <= value.Blobs[i].At {
			shift += len(gaps[0].content)
			gaps = gaps[1:]
		}
		value.Blobs[i].At += shift
	}
	e.buf, err = e.Arena.Pack(e.buf[:0], value)
	return err
}

// decodeReference fills v from the value that a reference stands for.
func (d *Decoder) decodeReference(reference []byte, p *plan, v reflect.Value) error {
	body, blobs, err := shm.Unpack(reference)
	if err != nil {
		return err
	}
	d.placed = blobs
	defer func() {
		d.placed = nil
		for _, b := range blobs {
			b.Close()
		}
	}()
	return d.decodeAll(body, p, v)
}

// isBlob reports whether t is client.Blob, or another name for shm.Blob.
func isBlob(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.ConvertibleTo(reflect.TypeFor[shm.Blob]())
}

func blobIn(v reflect.Value) *shm.Blob { return (*shm.Blob)(v.Addr().UnsafePointer()) }

// encodeBlob writes a placeholder, which is an extension with the blob's number, or
// else an ordinary byte string.
func encodeBlob(e *Encoder, v reflect.Value) error {
	blob := *blobIn(v)
	if blob == (shm.Blob{}) {
		return e.writeNil()
	}
	defer runtime.KeepAlive(blob)
	content, err := blob.Seal()
	if err != nil {
		return err
	}
	e.Blobs = append(e.Blobs, blob)
	if e.Arena == nil || len(content) == 0 {
		return e.writeBytes(content)
	}
	number := uint32(len(e.placed))
	e.placed = append(e.placed, shm.PlacedBlob{Blob: blob, At: len(e.buf)})
	return e.writeExtension(blobExt, binary.BigEndian.AppendUint32(nil, number))
}

func decodeBlob(d *Decoder, v reflect.Value) (err error) {
	var blob shm.Blob
	switch {
	case d.takeNil():
		return nil
	case d.nextExtension() == blobExt:
		blob, err = d.placedBlob()
		if err == nil {
			blob, err = blob.Clone()
		}
	default:
		var content []byte
		content, err = d.bytes()
		blob = shm.BlobOf(content)
	}
	if err != nil {
		return err
	}
	*blobIn(v) = blob
	d.Blobs = append(d.Blobs, blob)
	return nil
}

// placedBlob consumes a placeholder, and returns the blob that it stands for.
func (d *Decoder) placedBlob() (shm.Blob, error) {
	body, err := d.extension()
	if err != nil || len(body) != 4 || int(binary.BigEndian.Uint32(body)) >= len(d.placed) {
		return shm.Blob{}, errNoSuchBlob
	}
	return d.placed[binary.BigEndian.Uint32(body)], nil
}

// copyOfBlob consumes a placeholder for a reader that wants ordinary bytes.
func (d *Decoder) copyOfBlob() ([]byte, error) {
	blob, err := d.placedBlob()
	return bytes.Clone(blob.Bytes()), err
}

// CloseBlobs closes the blobs of the value last decoded.
func (d *Decoder) CloseBlobs() {
	for _, b := range d.Blobs {
		b.Close()
	}
	d.Blobs = nil
}

// CloseBlobs closes those blobs of the value last encoded that were made after since.
func (e *Encoder) CloseBlobs(since shm.Serial) {
	for _, b := range e.Blobs {
		if b.MadeAfter(since) {
			b.Close()
		}
	}
	e.Blobs = nil
}
