package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/bossworker/bossworker/internal/codec"
	"github.com/bossworker/bossworker/internal/shm"
)

// A Local is a value that each worker has one of, such as a model or a connection.
// Cfg is what it is opened with.
type Local[Cfg, T any] struct {
	name  string
	codec codec.Codec[Cfg]
	open  func(context.Context, Cfg) (T, error)
	close func(context.Context, T) error

	opening sync.Mutex
	config  []byte // from Config.Locals; set before any local is opened
	value   atomic.Pointer[T]
}

// anyLocal is a Local without its types.
type anyLocal interface {
	configure(encoded []byte)
	ensureOpen(ctx context.Context) error
}

// DefineLocal declares a value that each worker opens once, and closes when it ends in
// good order (see [OnWorkerStop]). Its name must be unique in the program, and it must
// be called before [Main]. The function to close may be nil.
//
// A pool that lists the local in [Config].Locals opens it before a worker's first job,
// outside any job's timeout, and does not start if that fails. Any other opens it at
// its first [Local.Get], with a zero Cfg. Locals are closed in the reverse of the order
// in which they were opened, so one may Get another to open or close itself.
func DefineLocal[Cfg, T any](name string, open func(context.Context, Cfg) (T, error), close func(context.Context, T) error) *Local[Cfg, T] { //nolint:revive // close is the word
	call := fmt.Sprintf("DefineLocal(%q)", name)
	pkg := declarer(call)
	if name == "" || open == nil {
		panic("bossworker: " + call + " needs a name, and a function to open it")
	}
	if _, twice := application.locals[name]; twice {
		panic("bossworker: " + call + " is called twice; give each local a name of its own")
	}
	l := &Local[Cfg, T]{name: name, codec: mustCodec[Cfg](call, "configuration"), open: open, close: close}
	application.locals[name] = declared[anyLocal]{l, pkg}
	return l
}

// A LocalConfig is a local with its configuration, for [Config].Locals.
type LocalConfig struct {
	name   string
	encode func(*shm.Loans) ([]byte, error) // the configuration
}

type localSetting struct {
	Name   string
	Config []byte
}

// With returns the entry for [Config].Locals that has the local opened with config.
func (l *Local[Cfg, T]) With(config Cfg) LocalConfig {
	return LocalConfig{l.name, func(shared *shm.Loans) ([]byte, error) { return encodeSetting(config, shared) }}
}

// Get returns this worker's value. Jobs that share a worker, under PerWorker, share it.
// If the local has yet to be opened and that fails, Get panics, which fails the job.
func (l *Local[Cfg, T]) Get(ctx context.Context) T {
	if hasStandIns.Load() {
		if standIn, ok := ctx.Value(l).(*T); ok {
			return *standIn
		}
	}
	if l.value.Load() == nil {
		// The value outlives this job, and so must the context that it is opened with.
		if err := l.ensureOpen(context.Background()); err != nil {
			panic(fmt.Errorf("%w (it is not in Config.Locals, so its configuration is zero)", err))
		}
	}
	return *l.value.Load()
}

// hasStandIns spares Get a search of its context, except in tests that use WithValue.
var hasStandIns atomic.Bool

// WithValue returns a context in which Get returns value. It is for tests that run a
// handler by [Task.Call].
func (l *Local[Cfg, T]) WithValue(ctx context.Context, value T) context.Context {
	hasStandIns.Store(true)
	return context.WithValue(ctx, l, &value)
}

func (l *Local[Cfg, T]) configure(encoded []byte) { l.config = encoded }

func (l *Local[Cfg, T]) ensureOpen(ctx context.Context) error {
	l.opening.Lock()
	defer l.opening.Unlock()
	if l.value.Load() != nil {
		return nil
	}
	config, err := decodeSetting(l.codec, l.config)
	if err != nil {
		return fmt.Errorf("decoding the configuration of %s: %w", l.name, err)
	}
	value, err := l.open(ctx, config)
	if err != nil {
		return fmt.Errorf("opening %s: %w", l.name, err)
	}
	l.config = nil
	l.value.Store(&value)
	if l.close != nil {
		running.locals.add(l.name, func(ctx context.Context) error { return l.close(ctx, value) })
	}
	return nil
}

// encodeLocals checks and encodes the entries of Config.Locals.
func encodeLocals(entries []LocalConfig, shared *shm.Loans) ([]localSetting, error) {
	var settings []localSetting
	for _, entry := range entries {
		switch {
		case entry.name == "":
			return nil, errors.New("an entry of Locals is zero; make each with a local's With method")
		case slices.ContainsFunc(settings, func(s localSetting) bool { return s.Name == entry.name }):
			return nil, fmt.Errorf("the local %s is in Locals twice; a worker has only one of each", entry.name)
		}
		config, err := entry.encode(shared)
		if err != nil {
			return nil, fmt.Errorf("encoding the configuration of %s: %w", entry.name, err)
		}
		settings = append(settings, localSetting{entry.name, config})
	}
	return settings, nil
}

func (w *workerState) openListedLocals(ctx context.Context, settings []localSetting) error {
	for _, s := range settings {
		local, ok := w.program.locals[s.Name]
		if !ok {
			return fmt.Errorf("the worker has no local %q; define it whatever the arguments, before client.Main", s.Name)
		}
		local.value.configure(s.Config)
	}
	for _, s := range settings {
		if err := w.program.locals[s.Name].value.ensureOpen(ctx); err != nil {
			return err
		}
	}
	return nil
}

// openLocals are those that need closing, in the order in which they were opened.
type openLocals struct {
	mu     sync.Mutex
	locals []openLocal
}

type openLocal struct {
	name  string
	close stopHook
}

func (o *openLocals) add(name string, closeLocal stopHook) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.locals = append(o.locals, openLocal{name, closeLocal})
}

func (o *openLocals) close(ctx context.Context) error {
	o.mu.Lock()
	locals := take(&o.locals)
	o.mu.Unlock()
	var errs []error
	for _, local := range slices.Backward(locals) {
		if err := local.close.call(ctx); err != nil {
			errs = append(errs, fmt.Errorf("closing %s: %w", local.name, err))
		}
	}
	return errors.Join(errs...)
}
