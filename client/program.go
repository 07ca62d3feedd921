package client

import (
	"context"
	"fmt"
	"reflect"
	"sync/atomic"

	"github.com/bossworker/bossworker/boss"
	"github.com/bossworker/bossworker/internal/codec"
	"github.com/bossworker/bossworker/internal/process"
	"github.com/bossworker/bossworker/worker"
)

// What the application declares before Main, and only reads afterwards.
var (
	tasks      = map[string]worker.Task{}
	startHooks []func(context.Context, []byte) error
	sentinels  = map[string]error{}
	mainCalled atomic.Bool
)

// Main must be the first line of main, and of TestMain. In the application it
// returns at once. In the boss and the workers it never returns.
func Main() {
	mainCalled.Store(true)
	switch process.Self() {
	case process.Boss:
		boss.Main()
	case process.Worker:
		worker.Main(worker.Program{Tasks: tasks, Start: runStartHooks, Sentinels: sentinels})
	case process.Application:
	}
}

func mustPrecedeMain(call string) {
	if mainCalled.Load() {
		panic(fmt.Sprintf("bossworker: %s comes after client.Main, where no worker would see it; move it to a package-level variable or an init function", call))
	}
}

func mustCodec[T any](call, what string) codec.Codec[T] {
	c, err := codec.For[T]()
	if err != nil {
		panic(fmt.Sprintf("bossworker: %s: the %s type %s: %v", call, what, reflect.TypeFor[T](), err))
	}
	return c
}

// OnWorkerStart has fn run once in each worker, before its first job and outside
// any job's timeout. It is given [Config].Setup, or a zero T if that is nil. If it
// fails, so does the worker's start. Call it before [Main].
func OnWorkerStart[T any](fn func(context.Context, T) error) {
	mustPrecedeMain("OnWorkerStart")
	c := mustCodec[T]("OnWorkerStart", "setup")
	startHooks = append(startHooks, func(ctx context.Context, encoded []byte) error {
		var setup T
		if len(encoded) > 0 {
			if err := c.Decode(new(codec.Decoder), encoded, &setup); err != nil {
				return fmt.Errorf("the Setup is not the %s that OnWorkerStart takes: %w", reflect.TypeFor[T](), err)
			}
		}
		return fn(ctx, setup)
	})
}

func runStartHooks(ctx context.Context, setup []byte) error {
	for _, hook := range startHooks {
		if err := hook(ctx, setup); err != nil {
			return err
		}
	}
	return nil
}

// RegisterErrors names sentinel errors for [errors.Is] to match across processes.
// Of any other error, only the text arrives. Call it before [Main].
func RegisterErrors(errs ...error) {
	mustPrecedeMain("RegisterErrors")
	for _, err := range errs {
		if err == nil {
			panic("bossworker: RegisterErrors was given a nil error; make sure that it is initialised first")
		}
		// The text is the name, so that another program can use it too.
		name := err.Error()
		for sentinels[name] != nil {
			name += "'"
		}
		sentinels[name] = err
	}
}
