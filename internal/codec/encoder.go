package codec

import (
	"bytes"

	"github.com/tinylib/msgp/msgp"

	"github.com/bossworker/bossworker/internal/shm"
)

// An Encoder is scratch space for one goroutine. The zero value is ready.
type Encoder struct {
	// Arena, if set, takes large values and blobs. The caller must shm.Release the
	// reference that Append then returns.
	Arena shm.Packer
	// Blobs are those in the value last encoded.
	Blobs []shm.Blob

	gaps     []gap
	placed   []shm.PlacedBlob
	buf      []byte
	limit    int // of len(buf)
	portable bool
	nesting  nesting
}

// checkSize is called for each element of a container, so a value that is too large
// is refused before it has taken much more memory than the limit.
func (e *Encoder) checkSize() error {
	if len(e.buf) > e.limit {
		return errTooLarge
	}
	return nil
}

func (e *Encoder) enter() error { return e.nesting.enter() }

func (e *Encoder) leave() { e.nesting-- }

func (e *Encoder) writeNil() error {
	e.buf = msgp.AppendNil(e.buf)
	return nil
}

// appendInt uses the unsigned forms where it can, which are the shortest.
func appendInt(buf []byte, n int64) []byte {
	if n < 0 {
		return msgp.AppendInt64(buf, n)
	}
	return msgp.AppendUint64(buf, uint64(n))
}

// reserve is called before the bytes of a string or a byte string are written.
func (e *Encoder) reserve(size int) error {
	if len(e.buf)+size > e.limit {
		return errTooLarge
	}
	return nil
}

func (e *Encoder) writeString(s string) error {
	if err := e.reserve(len(s)); err != nil {
		return err
	}
	e.buf = msgp.AppendString(e.buf, s)
	return nil
}

func (e *Encoder) writeBytes(b []byte) error {
	if err := e.reserve(len(b)); err != nil {
		return err
	}
	// Unlike msgp.AppendBytes, append does not clear new memory before it fills it.
	e.buf = append(msgp.AppendBytesHeader(e.buf, uint32(len(b))), b...)
	return nil
}

func (e *Encoder) writeExtension(id int8, body []byte) error {
	if err := e.reserve(len(body)); err != nil {
		return err
	}
	var err error
	e.buf, err = msgp.AppendExtension(e.buf, &msgp.RawExtension{Type: id, Data: body})
	return err
}

// wrap makes what has been written from a position on the body of an extension.
func (e *Encoder) wrap(id int8, from int) error {
	body := bytes.Clone(e.buf[from:])
	e.buf = e.buf[:from]
	return e.writeExtension(id, body)
}

// nesting is how many containers and pointers surround the current value.
type nesting int

func (n *nesting) enter() error {
	*n++
	if *n > MaxDepth {
		return errTooDeep
	}
	return nil
}
