package script

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// maxAnswer is a little under what the pool can carry.
const maxAnswer = 255 << 20

var errTooLong = fmt.Errorf("the answer is longer than %d MiB", maxAnswer>>20)

// A protocol is how requests and replies are written.
type protocol interface {
	// check refuses an input that cannot be sent.
	check(in Value) error
	encode(dst []byte, in Value) []byte
	// decode returns the first reply in data, and its size, which is 0 if it is not
	// yet whole. It has seen data[:seen] before.
	decode(data []byte, seen int) (reply Value, size int, err error)
}

// lines is the protocol of a Command.
type lines struct{}

func (lines) check(in Value) error {
	if strings.Contains(in.Data, "\n") {
		return errors.New("the input holds a newline, and so is not one line")
	}
	return nil
}

func (lines) encode(dst []byte, in Value) []byte {
	return append(append(dst, in.Data...), '\n')
}

func (lines) decode(data []byte, seen int) (Value, int, error) {
	end := bytes.IndexByte(data[seen:], '\n')
	switch {
	case end >= 0:
		return Value{Text, string(data[:seen+end])}, seen + end + 1, nil
	case len(data) > maxAnswer:
		return Value{}, 0, errTooLong
	}
	return Value{}, 0, nil
}

// frames is the protocol of the adapters. A frame is a kind, the size of its data
// in four bytes (big-endian), and the data. An adapter first sends ready or raised,
// and then one frame for each that it gets.
type frames struct{}

const (
	frameHeader = 5

	ready  Kind = 'r' // the function has been loaded
	raised Kind = 'e' // an exception's message, a NUL, and its traceback
)

func (frames) check(in Value) error {
	switch {
	case in.Kind != Text && in.Kind != JSON && in.Kind != Bytes:
		return fmt.Errorf("a Value cannot have the Kind %q", in.Kind)
	case len(in.Data) > maxAnswer:
		return fmt.Errorf("the input is longer than %d MiB", maxAnswer>>20)
	case in.Kind != JSON:
		return nil
	}
	// The languages' own parsers differ in what more they accept.
	if err := json.Unmarshal([]byte(in.Data), new(json.RawMessage)); err != nil {
		return fmt.Errorf("the input is not JSON: %w", err)
	}
	return nil
}

func (frames) encode(dst []byte, in Value) []byte {
	dst = binary.BigEndian.AppendUint32(append(dst, byte(in.Kind)), uint32(len(in.Data)))
	return append(dst, in.Data...)
}

func (frames) decode(data []byte, _ int) (Value, int, error) {
	if len(data) == 0 {
		return Value{}, 0, nil
	}
	kind := Kind(data[0])
	if kind != Text && kind != JSON && kind != ready && kind != raised {
		return Value{}, 0, errChannelMisused
	}
	if len(data) < frameHeader {
		return Value{}, 0, nil
	}
	size := int64(binary.BigEndian.Uint32(data[1:]))
	switch {
	case size > maxAnswer:
		return Value{}, 0, errTooLong
	case int64(len(data)) < frameHeader+size:
		return Value{}, 0, nil
	}
	body := data[frameHeader : frameHeader+size]
	if kind == JSON && !json.Valid(body) {
		return Value{}, 0, errChannelMisused
	}
	return Value{kind, string(body)}, frameHeader + len(body), nil
}

var errChannelMisused = errors.New("something in the program wrote to descriptor 4, which carries its answers")
