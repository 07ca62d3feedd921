package codec

import (
	"bytes"
	"io"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// An Encoder is scratch space for one goroutine. The zero value is ready.
type Encoder struct {
	out sink
	mp  *msgpack.Encoder
	nesting
}

func (e *Encoder) reset(dst []byte) {
	if e.mp == nil {
		e.mp = msgpack.NewEncoder(&e.out)
	}
	e.out, e.nesting = sink{buf: dst, limit: len(dst) + MaxSize}, 0
}

// A Decoder is scratch space for one goroutine. The zero value is ready.
type Decoder struct {
	in source
	mp *msgpack.Decoder
	nesting
}

func (d *Decoder) reset(src []byte) {
	if d.mp == nil {
		d.mp = msgpack.NewDecoder(&d.in)
	}
	d.in, d.nesting = source{buf: src}, 0
}

// peek returns the code of the next value. At the end of the input it returns
// one that msgpack never uses, so that the read which follows reports it.
func (d *Decoder) peek() byte {
	if rest := d.in.rest(); len(rest) > 0 {
		return rest[0]
	}
	return 0xc1
}

// takeNil consumes the next value if it is nil.
func (d *Decoder) takeNil() bool {
	if d.peek() != msgpcode.Nil {
		return false
	}
	d.in.pos++
	return true
}

// view returns the next string or byte string, without copying it.
func (d *Decoder) view() ([]byte, error) {
	n, err := d.mp.DecodeBytesLen()
	if err != nil {
		return nil, err
	}
	return d.in.take(max(n, 0))
}

// bytes returns the next byte string for the caller to keep. A small one is
// copied, so that it does not hold its whole batch in memory.
func (d *Decoder) bytes() ([]byte, error) {
	b, err := d.view()
	if len(b) < 64<<10 {
		b = bytes.Clone(b)
	}
	return b, err
}

// count checks a container's length against the bytes that are left.
func (d *Decoder) count(n int, err error) (int, error) {
	if err == nil && n > len(d.in.rest()) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

type nesting int

func (n *nesting) enter() error {
	if *n++; *n > MaxDepth {
		return errTooDeep
	}
	return nil
}

func (n *nesting) leave() { *n-- }

// A sink collects an encoding, and refuses to grow past a limit.
type sink struct {
	buf   []byte
	limit int
}

func (s *sink) Write(p []byte) (int, error) {
	if len(s.buf)+len(p) > s.limit {
		return 0, errTooLarge
	}
	s.buf = append(s.buf, p...)
	return len(p), nil
}

func (s *sink) WriteByte(c byte) error {
	if len(s.buf) >= s.limit {
		return errTooLarge
	}
	s.buf = append(s.buf, c)
	return nil
}

// A source is a reader whose bytes can also be taken without a copy.
type source struct {
	buf []byte
	pos int
}

func (s *source) rest() []byte { return s.buf[s.pos:] }

func (s *source) take(n int) ([]byte, error) {
	if n > len(s.rest()) {
		return nil, io.ErrUnexpectedEOF
	}
	s.pos += n
	return s.buf[s.pos-n : s.pos : s.pos], nil
}

func (s *source) Read(p []byte) (int, error) {
	b, err := s.take(len(p))
	return copy(p, b), err
}

func (s *source) ReadByte() (byte, error) {
	if s.pos >= len(s.buf) {
		return 0, io.ErrUnexpectedEOF
	}
	s.pos++
	return s.buf[s.pos-1], nil
}

func (s *source) UnreadByte() error {
	s.pos--
	return nil
}
