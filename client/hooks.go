package client

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"

	"github.com/bossworker/bossworker/internal/codec"
	"github.com/bossworker/bossworker/internal/shm"
	pb "github.com/bossworker/bossworker/proto"
	"github.com/bossworker/bossworker/worker"
)

type startHook struct {
	takes reflect.Type
	// bind decodes a Setup, and returns the hook's call with it.
	bind func(setup []byte) (func(context.Context) error, error)
}

type stopHook func(context.Context) error

// OnWorkerStart has fn run once in each worker, before its first job and outside
// any job's timeout. It is given [Config].Setup, or a zero T if that is nil. If it
// fails, so does the worker's start. Call it before [Main].
//
// Where hooks take different types, a pool runs those that take its Setup. For state
// that has settings of its own, or must be closed, see [DefineLocal].
func OnWorkerStart[T any](fn func(context.Context, T) error) {
	pkg := declarer("OnWorkerStart")
	c := mustCodec[T]("OnWorkerStart", "setup")
	hook := startHook{takes: reflect.TypeFor[T](), bind: func(encoded []byte) (func(context.Context) error, error) {
		setup, err := decodeSetting(c, encoded)
		return func(ctx context.Context) error { return fn(ctx, setup) }, err
	}}
	application.startHooks = append(application.startHooks, declared[startHook]{hook, pkg})
}

// OnWorkerStop has fn run once in each worker that ends in good order: at
// [Pool.Shutdown], when the pool shrinks, and when the worker is replaced. It does not
// run in one that crashes or is killed, as by [Pool.Close]. Hooks run in the reverse
// of their order, and together have [Config].StopTimeout. Their errors are logged, and
// Shutdown returns those that come during it. Call it before [Main].
func OnWorkerStop(fn func(context.Context) error) {
	pkg := declarer("OnWorkerStop")
	application.stopHooks = append(application.stopHooks, declared[stopHook]{fn, pkg})
}

// workerSettings are the parts of a Config that only this package reads. They travel
// as pb.Config.Program.
type workerSettings struct {
	SetupType string
	Locals    []localSetting
	LogLevel  int
}

// encodeSetting adds the value to shared if it goes through shared memory, where it
// stays until that is closed. With a nil shared, the value is always copied.
func encodeSetting[T any](value T, shared *shm.Loans) ([]byte, error) {
	c, err := codec.For[T]()
	if err != nil {
		return nil, err
	}
	var e codec.Encoder
	if shared != nil {
		arena, _ := shm.Own() // without one, the value is copied
		defer arena.Close()
		e.Arena = arena.Packer()
	}
	encoded, err := c.Append(&e, nil, &value)
	shared.Add(encoded)
	return encoded, err
}

// decodeSetting returns a zero T if there is no setting.
func decodeSetting[T any](c codec.Codec[T], encoded []byte) (T, error) {
	var setting T
	if len(encoded) == 0 {
		return setting, nil
	}
	err := c.Decode(new(codec.Decoder), encoded, &setting)
	return setting, err
}

// declaredName returns the full name of a type, or of what it points to. It is empty
// for a type that no package has declared, such as int or any.
func declaredName(t reflect.Type) string {
	for t.Kind() == reflect.Pointer && t.Name() == "" {
		t = t.Elem()
	}
	if t.PkgPath() == "" {
		return ""
	}
	return t.PkgPath() + "." + t.Name()
}

// A workerState is what the declarations of a program have come to in this process.
type workerState struct {
	program *program
	locals  openLocals
	// started says, for each package that has start hooks, whether any of them ran.
	started map[string]bool
}

// running is set before any hook or handler runs in a worker. In the application it
// holds the locals of Task.Call.
var running = &workerState{program: application}

func (w *workerState) start(ctx context.Context, setup *pb.Setup) error {
	settings, err := decodeSetting(mustCodec[workerSettings]("Main", "settings"), setup.Program)
	if err != nil {
		return fmt.Errorf("the worker and the application have different versions of bossworker: %w", err)
	}
	worker.ForwardLogs(slog.Level(settings.LogLevel))
	err = w.openListedLocals(ctx, settings.Locals)
	if err == nil {
		err = w.runStartHooks(ctx, setup.Value, settings.SetupType)
	}
	if err != nil {
		return errors.Join(err, w.locals.close(ctx))
	}
	return nil
}

func (w *workerState) runStartHooks(ctx context.Context, setup []byte, setupType string) error {
	// If a hook takes the Setup's very type, it is not meant for hooks that name another.
	claimed := setupType != "" && slices.ContainsFunc(w.program.startHooks, func(h declared[startHook]) bool {
		return declaredName(h.value.takes) == setupType
	})
	w.started = map[string]bool{}
	for _, h := range w.program.startHooks {
		takes, given := h.value.takes, setup
		if takes.Size() == 0 {
			given = nil
		}
		call, err := h.value.bind(given)
		name := declaredName(takes)
		forOthers := claimed && given != nil && name != setupType && (name != "" || err != nil)
		w.started[h.pkg] = w.started[h.pkg] || !forOthers
		if forOthers {
			continue
		}
		if err != nil {
			return fmt.Errorf("the Setup is not the %s that OnWorkerStart takes: %w", takes, err)
		}
		if err := call(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (w *workerState) stop(ctx context.Context) error {
	var errs []error
	for _, h := range slices.Backward(w.program.stopHooks) {
		// A package whose start hooks were left out has nothing to stop.
		if ran, has := w.started[h.pkg]; ran || !has {
			errs = append(errs, h.value.call(ctx))
		}
	}
	return errors.Join(append(errs, w.locals.close(ctx))...)
}

// call turns a panic into an error, so that the other hooks still run.
func (h stopHook) call(ctx context.Context) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v", r)
		}
	}()
	return h(ctx)
}
