package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"reflect"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/internal/codec"
	pb "github.com/bossworker/bossworker/proto"
	"github.com/bossworker/bossworker/worker"
)

// The errors that keep their identity across processes, by the names that they travel
// under. They are registered before Main, and only read afterwards.
var (
	sentinels = []sentinel{
		{"context.Canceled", context.Canceled}, {"context.DeadlineExceeded", context.DeadlineExceeded},
		{"errors.ErrUnsupported", errors.ErrUnsupported}, {"exec.ErrNotFound", exec.ErrNotFound},
		{"fs.ErrClosed", fs.ErrClosed}, {"fs.ErrExist", fs.ErrExist}, {"fs.ErrInvalid", fs.ErrInvalid},
		{"fs.ErrNotExist", fs.ErrNotExist}, {"fs.ErrPermission", fs.ErrPermission},
		{"io.EOF", io.EOF}, {"io.ErrClosedPipe", io.ErrClosedPipe}, {"io.ErrShortWrite", io.ErrShortWrite}, {"io.ErrUnexpectedEOF", io.ErrUnexpectedEOF},
		{"net.ErrClosed", net.ErrClosed}, {"os.ErrDeadlineExceeded", os.ErrDeadlineExceeded},
		{"strconv.ErrRange", strconv.ErrRange}, {"strconv.ErrSyntax", strconv.ErrSyntax},
	}
	errorTypes = map[string]errorType{}
)

type sentinel struct {
	name string
	err  error
}

// sentinelNamed returns nil if no error has that name.
func sentinelNamed(name string) error {
	for _, s := range sentinels {
		if s.name == name {
			return s.err
		}
	}
	return nil
}

// RegisterErrors names sentinel errors for [errors.Is] to match across processes.
// Those of packages context, io and io/fs match without it. Call it before [Main].
func RegisterErrors(errs ...error) {
	declarer("RegisterErrors")
	for _, err := range errs {
		if err == nil {
			panic("bossworker: RegisterErrors was given a nil error; make sure that it is initialised first")
		}
		// The text is the name, so that another program can use it too.
		name := err.Error()
		for sentinelNamed(name) != nil {
			name += "'"
		}
		sentinels = append(sentinels, sentinel{name, err})
	}
}

type errorType struct {
	// encode returns nothing if err has no error of this type in it.
	encode func(err error) ([]byte, error)
	decode func([]byte) (error, error)
}

// RegisterErrorType lets [errors.As] find a handler's error of type T in the
// application. T travels like an output, and may also have fields of type error, whose
// text and registered errors arrive. It panics if T would lose data. Call it before [Main].
func RegisterErrorType[T error]() {
	t := reflect.TypeFor[T]()
	call := fmt.Sprintf("RegisterErrorType[%s]", t)
	declarer(call)
	if t == reflect.TypeFor[error]() {
		panic("bossworker: " + call + " needs a concrete type")
	}
	c, err := codec.ForWith[T](encodeInnerError, decodeInnerError)
	if err != nil {
		panic(fmt.Sprintf("bossworker: %s: %v", call, err))
	}
	name := cmp.Or(declaredName(t), t.String())
	if t.Kind() == reflect.Pointer {
		name = "*" + name
	}
	errorTypes[name] = errorType{
		encode: func(err error) ([]byte, error) {
			found, ok := errors.AsType[T](err)
			if !ok {
				return nil, nil
			}
			return c.Append(new(codec.Encoder), nil, &found)
		},
		decode: func(data []byte) (error, error) { return decodeSetting(c, data) },
	}
}

// identify adds to a failure all that the application can recognise in an error.
func identify(err error, failure *pb.Failure) {
	if program, ok := errors.AsType[*ProgramError](err); ok {
		failure.Report = worker.Clip(program.Report)
		if program.Died {
			failure.Status, failure.Signal, failure.ExitCode = pb.Status_STATUS_CRASHED, int32(program.Signal), int32(program.ExitCode)
		}
	}
	for _, s := range sentinels {
		if errors.Is(err, s.err) {
			failure.Sentinels = append(failure.Sentinels, []byte(s.name))
		}
	}
	if len(errorTypes) > 0 {
		addDetails(err, failure)
	}
}

// addDetails adds the values of the registered types that an error has in it.
func addDetails(err error, failure *pb.Failure) {
	details := map[string][]byte{}
	for name, t := range errorTypes {
		switch data, encodeErr := t.encode(err); {
		case encodeErr != nil:
			failure.Message = fmt.Appendf(failure.Message, " (its %s could not be sent: %v)", name, encodeErr)
		case len(data) > maxErrorValue:
			failure.Message = fmt.Appendf(failure.Message, " (its %s could not be sent: it is larger than 1 MiB)", name)
		case data != nil:
			details[name] = data
		}
	}
	if len(details) > 0 {
		failure.Details, _ = codec.Marshal(details) // it is small, and has only bytes
	}
}

const maxErrorValue = 1 << 20

// recognise returns the registered errors that identify put into a failure. One that
// this program does not know, or knows in another shape, is left to the failure's text.
func recognise(failure *pb.Failure) []error {
	var errs []error
	if len(failure.Details) > 0 {
		details, _ := codec.Unmarshal[map[string][]byte](failure.Details)
		for name, data := range details {
			t, known := errorTypes[name]
			if !known {
				continue
			}
			if typed, err := t.decode(data); err == nil {
				errs = append(errs, typed)
			}
		}
	}
	for _, name := range failure.Sentinels {
		if sentinel := sentinelNamed(string(name)); sentinel != nil {
			errs = append(errs, sentinel)
		}
	}
	return errs
}

// A relayedError stands for an error of another process: it has that one's text, and
// matches the registered errors that it did.
type relayedError struct {
	text   string
	causes []error
}

func (e *relayedError) Error() string   { return e.text }
func (e *relayedError) Unwrap() []error { return e.causes }

func encodeInnerError(err error) ([]byte, error) {
	failure := &pb.Failure{Message: worker.Clip(err.Error())}
	identify(err, failure)
	return proto.Marshal(failure)
}

func decodeInnerError(data []byte) (error, error) {
	failure := new(pb.Failure)
	if err := proto.Unmarshal(data, failure); err != nil {
		return nil, err
	}
	causes := recognise(failure)
	// A sentinel or a registered type that stood there itself comes back as itself.
	if len(causes) == 1 && causes[0].Error() == string(failure.Message) {
		return causes[0], nil
	}
	return &relayedError{string(failure.Message), causes}, nil
}
