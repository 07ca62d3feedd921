// Package logwire carries slog records from a worker to the application.
package logwire

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"runtime"
	"time"

	"github.com/bossworker/bossworker/internal/codec"
)

type record struct {
	Time    time.Time
	Level   int
	Message string
	// The caller's address is counted from Encode, since the binary may be loaded at
	// another address in each process. Line confirms that it is the same binary.
	Caller, Line int
	Attrs        []attr
	StopFailure  []byte
}

type attr struct {
	Key  string
	Kind slog.Kind
	// Value is a scalar. For KindAny it is the text, or the bytes of a []byte.
	Value   any
	JSON    []byte // for KindAny, if the value has such a form
	IsError bool
	Group   []attr
}

func origin() uintptr { return reflect.ValueOf(Encode).Pointer() }

func lineOf(pc uintptr) int {
	frame, _ := runtime.CallersFrames([]uintptr{pc}).Next()
	return frame.Line
}

// Encode returns a record's encoding. If the record tells of a stop hook's failure,
// stopFailure is that, encoded.
func Encode(r slog.Record, stopFailure []byte) ([]byte, error) {
	out := record{Time: r.Time, Level: int(r.Level), Message: r.Message, StopFailure: stopFailure}
	if r.PC != 0 {
		out.Caller, out.Line = int(r.PC-origin()), lineOf(r.PC)
	}
	for a := range r.Attrs {
		out.Attrs = append(out.Attrs, encodeAttr(a))
	}
	return codec.Marshal(out)
}

func encodeAttr(a slog.Attr) attr {
	value := a.Value.Resolve()
	out := attr{Key: a.Key, Kind: value.Kind()}
	switch value.Kind() {
	case slog.KindGroup:
		for _, member := range value.Group() {
			out.Group = append(out.Group, encodeAttr(member))
		}
	case slog.KindAny:
		out.render(value.Any())
	default:
		out.Value = value.Any()
	}
	return out
}

// render keeps the forms that slog's own handlers would print. Sending the value field
// by field would show what its type hides from logs.
func (a *attr) render(value any) {
	switch v := value.(type) {
	case nil, []byte:
		a.Value = v
		return
	case error:
		a.Value, a.IsError = fmt.Sprint(v), true
		return
	}
	a.Value = fmt.Sprintf("%+v", value)
	defer func() { _ = recover() }() // like fmt, survive a method that panics on nil
	if marshaler, ok := value.(encoding.TextMarshaler); ok {
		if text, err := marshaler.MarshalText(); err == nil {
			a.Value = string(text)
		}
	}
	a.JSON, _ = json.Marshal(value) // without it, JSON shows the text
}

// Decode is the reverse of Encode.
func Decode(data []byte) (r slog.Record, stopFailure []byte, err error) {
	in, err := codec.Unmarshal[record](data)
	if err != nil {
		return r, nil, err
	}
	pc := origin() + uintptr(in.Caller)
	if in.Line == 0 || lineOf(pc) != in.Line {
		pc = 0
	}
	r = slog.NewRecord(in.Time, slog.Level(in.Level), in.Message, pc)
	r.AddAttrs(decodeAttrs(in.Attrs)...)
	return r, in.StopFailure, nil
}

func decodeAttrs(encoded []attr) []slog.Attr {
	attrs := make([]slog.Attr, len(encoded))
	for i, a := range encoded {
		attrs[i] = slog.Attr{Key: a.Key, Value: a.value()}
	}
	return attrs
}

func (a *attr) value() slog.Value {
	number, isInt := a.Value.(int)
	text, isText := a.Value.(string)
	switch {
	case a.Kind == slog.KindGroup:
		return slog.GroupValue(decodeAttrs(a.Group)...)
	case a.Kind == slog.KindDuration:
		return slog.DurationValue(time.Duration(number))
	case a.Kind == slog.KindUint64 && isInt:
		return slog.Uint64Value(uint64(number))
	case a.IsError:
		return slog.AnyValue(errors.New(text))
	case a.Kind == slog.KindAny && isText && a.JSON != nil:
		return slog.AnyValue(rendered{text, a.JSON})
	default:
		return slog.AnyValue(a.Value)
	}
}

// A rendered value prints as its original did, as text and as JSON.
type rendered struct {
	text string
	json []byte
}

func (r rendered) String() string { return r.text }

func (r rendered) MarshalJSON() ([]byte, error) { return r.json, nil }
