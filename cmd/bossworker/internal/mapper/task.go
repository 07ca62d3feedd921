package mapper

import (
	"context"
	"errors"
	"io"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/client/script"
)

// A job is one input. Only Line and Refusal go to the worker.
type job struct {
	Line string `msgpack:"l"`
	// Refusal, if not empty, is why the job is to fail without running.
	Refusal string `msgpack:"r,omitempty"`

	Seq int `msgpack:"-"`
	// Values are the row, if it has more than the line.
	Values []string `msgpack:"-"`
	// EmptyBefore counts the empty lines between this input and the one before.
	EmptyBefore int `msgpack:"-"`
	// Limits is nil unless a flag gives jobs keys or needs.
	Limits *limits `msgpack:"-"`
}

type limits struct {
	key   string
	needs client.Needs
}

func (j job) attributes() (string, client.Needs) {
	if j.Limits == nil {
		return "", client.Needs{}
	}
	return j.Limits.key, j.Limits.needs
}

type answer struct {
	Text   string `msgpack:"t"`
	IsJSON bool   `msgpack:"j,omitempty"`
	PID    int    `msgpack:"p"`
}

// workerConfig is what all the jobs of a run share.
type workerConfig struct {
	Program script.Config
	Input   script.Kind
}

type workerState struct {
	program *script.Program
	input   script.Kind
}

var state = client.DefineLocal("map",
	func(_ context.Context, config workerConfig) (workerState, error) {
		program, err := script.New(config.Program)
		return workerState{program, config.Input}, err
	},
	func(ctx context.Context, s workerState) error { return s.program.Close(ctx) })

var task = client.Define("map", func(ctx context.Context, j job) (answer, error) {
	if j.Refusal != "" {
		return answer{}, client.Permanent(errors.New(j.Refusal))
	}
	s := state.Get(ctx)
	value, pid, err := s.program.Call(ctx, script.Value{Kind: s.input, Data: j.Line})
	// The report of a crash is the program's stderr, which the job has already.
	if failure, ok := errors.AsType[*client.ProgramError](err); ok && !failure.Died {
		_, _ = io.WriteString(client.Job(ctx).Stderr, failure.Report)
	}
	return answer{Text: value.Data, IsJSON: value.Kind == script.JSON, PID: pid}, err
})
