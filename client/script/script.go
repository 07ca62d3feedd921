// Package script makes tasks whose handler is a function in a Python, Perl or
// JavaScript file.
//
//	var check = script.Define[string, Verdict]("check", "check.py:check")
//
// Each worker starts the interpreter for its first such job, and keeps it. The
// start-up is outside the job's Timeout. An exception fails the job, with the
// traceback in [client.JobError].Report. A hang or a crash costs that job only, and
// the interpreter is replaced. What the function prints is the job's output.
package script

import (
	"context"
	"fmt"

	"github.com/bossworker/bossworker/client"
)

// Define is [client.Define] for a function named as "FILE:FUNCTION". A relative path
// starts from the workers' directory.
//
// A string or a []byte passes byte for byte. Any other value crosses as JSON, by the
// rules of encoding/json. An answer that does not fit Out fails its job, as does one
// with a field that Out lacks.
func Define[In, Out any](name, function string) client.Task[In, Out] {
	return DefineWith[In, Out](name, Config{Function: function})
}

// DefineWith is [Define] with a choice of interpreter and limits. It panics if
// [New] refuses the Config.
func DefineWith[In, Out any](name string, config Config) client.Task[In, Out] {
	program, err := New(config)
	if err != nil {
		panic(fmt.Sprintf("bossworker: script.Define(%q): %v", name, err))
	}
	client.OnWorkerStop(program.Close)
	return client.Define(name, func(ctx context.Context, in In) (out Out, err error) {
		request, err := toValue(in)
		if err != nil {
			return out, client.Permanent(fmt.Errorf("encoding the input: %w", err))
		}
		answer, _, err := program.Call(ctx, request)
		if err != nil {
			return out, err
		}
		if err := fromValue(answer, &out); err != nil {
			return out, client.Permanent(fmt.Errorf("decoding the answer: %w", err))
		}
		return out, nil
	})
}
