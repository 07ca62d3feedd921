package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/bossworker/bossworker/client"
)

type parseError struct {
	Line int
	Err  error
}

func (e *parseError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }
func (e *parseError) Unwrap() error { return e.Err }

// A token has nothing that could travel without its registered codec.
type token struct{ text string }

var (
	_ = client.RegisterCodec(func(t token) ([]byte, error) { return []byte(t.text), nil }, func(b []byte) (token, error) { return token{string(b)}, nil })

	echoTokens = client.Define("echoTokens", func(_ context.Context, tokens []token) ([]token, error) { return tokens, nil })
	double     = client.Define("double", func(_ context.Context, d *durationpb.Duration) (*durationpb.Duration, error) {
		return durationpb.New(2 * d.AsDuration()), nil
	})
	failWith = client.Define("failWith", func(_ context.Context, kind string) (int, error) {
		_, missing := os.Open("/no/such/file")
		return 0, map[string]error{
			"missing": missing,
			"parse":   client.Permanent(fmt.Errorf("reading: %w", &parseError{7, io.EOF})),
			"program": fmt.Errorf("script: %w", &client.ProgramError{Message: "killed", Report: "Traceback", Died: true, Signal: syscall.SIGSEGV}),
		}[kind]
	})
)

func init() {
	client.RegisterErrorType[*parseError]()
	client.RegisterErrorType[*fs.PathError]()
}

func TestErrorsKeepTheirIdentity(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 1})

	err := failure(t, failWith.Submit(t.Context(), pool, "missing"))
	ended(t, err, client.StatusFailed, "no such file", fs.ErrNotExist)
	equal(t, "it matches io.EOF", errors.Is(err, io.EOF), false)
	path, ok := errors.AsType[*fs.PathError](err)
	if !ok || path.Error() != "open /no/such/file: no such file or directory" || !errors.Is(path, fs.ErrNotExist) {
		t.Errorf("got %#v", path)
	}

	err = failure(t, failWith.Submit(t.Context(), pool, "parse"))
	if parse, ok := errors.AsType[*parseError](err); !ok || *parse != (parseError{7, io.EOF}) {
		t.Errorf("got %#v", parse)
	}
}

func TestProgramErrorGivesTheJobItsStatus(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 1})
	e := ended(t, failure(t, failWith.Submit(t.Context(), pool, "program")), client.StatusCrashed, "script: killed", client.ErrCrashed)
	equal(t, "signal", e.Signal, syscall.SIGSEGV)
	equal(t, "report", e.Report, "Traceback")
	equal(t, "deaths", stats(t, pool).WorkerDeaths, 0)
}

func TestProtobufAndRegisteredPayloads(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 1})
	if got := value(t, double.Submit(t.Context(), pool, durationpb.New(21))); !proto.Equal(got, durationpb.New(42)) {
		t.Errorf("got %v", got)
	}
	equal(t, "token", value(t, echoTokens.Submit(t.Context(), pool, []token{{"a"}}))[0], token{"a"})
}
