package client

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/bossworker/bossworker/boss"
	"github.com/bossworker/bossworker/internal/codec"
	"github.com/bossworker/bossworker/internal/process"
	"github.com/bossworker/bossworker/worker"
)

// A program is what the workers of a pool run. It is written while packages are
// initialised, and only read afterwards. Each declaration has the path of the package
// that made it, by which a private pool finds its own.
type program struct {
	name       string // empty for the application's; else the package that called PrivateMain
	tasks      map[string]declared[worker.Task]
	locals     map[string]declared[anyLocal]
	startHooks []declared[startHook]
	stopHooks  []declared[stopHook]
	middleware []declared[Middleware]
}

type declared[T any] struct {
	value T
	pkg   string
}

var (
	application = &program{tasks: map[string]declared[worker.Task]{}, locals: map[string]declared[anyLocal]{}}
	mainCalled  atomic.Bool
	private     = map[string]bool{} // the packages that have called PrivateMain
)

// Main must be the first line of main, and of TestMain. In the application it
// returns at once. In the boss and the workers it never returns.
func Main() {
	mainCalled.Store(true)
	if name := process.Program(); name != "" {
		process.Exit(fmt.Errorf("package %s did not call client.PrivateMain in this process; call it from init, whatever the arguments", name))
	}
	application.enter()
}

// enter has this process play its role, if that is not the application.
func (p *program) enter() {
	switch process.Self() {
	case process.Boss:
		boss.Main()
	case process.Worker:
		tasks := map[string]worker.Task{}
		for name, task := range p.tasks {
			tasks[name] = task.value
		}
		running = &workerState{program: p}
		worker.Main(worker.Program{Tasks: tasks, Start: running.start, Stop: running.stop, Identify: identify})
	case process.Application:
	}
}

// A Private starts the pools of a package that keeps its use of bossworker to itself.
type Private struct{ program *program }

// PrivateMain is [Main] for a library, whose importers then need not change main or
// TestMain. Call it from init, after the package's other declarations. It returns,
// except in the boss and the workers of the package's own pools.
//
// The package's tasks, locals, hooks and middleware then belong to those pools alone,
// and no other package's hooks or middleware run in them.
func PrivateMain() Private {
	pkg := declarer("PrivateMain")
	private[pkg] = true
	all := application
	own := &program{name: pkg, tasks: takeNamed(all.tasks, pkg), locals: takeNamed(all.locals, pkg)}
	own.startHooks, own.stopHooks = takeListed(&all.startHooks, pkg), takeListed(&all.stopHooks, pkg)
	own.middleware = takeListed(&all.middleware, pkg)
	if process.Program() == pkg {
		own.enter()
	}
	return Private{own}
}

// takeNamed removes a package's declarations. It returns them together with all the
// others, which the package may have imported in order to use.
func takeNamed[T any](all map[string]declared[T], pkg string) map[string]declared[T] {
	taken := maps.Clone(all)
	maps.DeleteFunc(all, func(_ string, d declared[T]) bool { return d.pkg == pkg })
	return taken
}

// takeListed removes a package's declarations, and returns them.
func takeListed[T any](all *[]declared[T], pkg string) []declared[T] {
	taken := slices.DeleteFunc(slices.Clone(*all), func(d declared[T]) bool { return d.pkg != pkg })
	*all = slices.DeleteFunc(*all, func(d declared[T]) bool { return d.pkg == pkg })
	return taken
}

// Start is [Start] for one of the package's own pools.
func (p Private) Start(config Config) (*Pool, error) {
	if p.program == nil {
		return nil, errors.New("starting the pool: the Private is zero; set it from client.PrivateMain, in init")
	}
	config.private = p.program
	return Start(config)
}

// program returns what the workers of a pool with this configuration run.
func (c *Config) program() *program {
	if c.private != nil {
		return c.private
	}
	return application
}

// checkEntry returns why a pool's processes would not find their way into Main, or nil.
func (c *Config) checkEntry() error {
	if c.private != nil || mainCalled.Load() {
		return nil
	}
	if process.Self() != process.Application {
		// Left to go on, this would run the application's code a second time.
		process.Exit(errors.New("client.Start was reached before client.Main"))
	}
	return errors.New("client.Main has not been called; make it the first line of main, or of TestMain")
}

// declarer returns the package that has called the exported function which calls it.
// It panics if that declaration comes too late.
func declarer(call string) string {
	const skip = 3 // Callers, declarer and the exported function
	var caller [1]uintptr
	runtime.Callers(skip, caller[:])
	frame, _ := runtime.CallersFrames(caller[:]).Next()
	// In a function's name, the package's path ends at the first dot after its last slash.
	slash := strings.LastIndexByte(frame.Function, '/') + 1
	last, _, _ := strings.Cut(frame.Function[slash:], ".")
	pkg := frame.Function[:slash] + last
	switch {
	case mainCalled.Load():
		panic(fmt.Sprintf("bossworker: %s comes after client.Main, where no worker would see it; move it to a package-level variable or an init function", call))
	case private[pkg]:
		panic(fmt.Sprintf("bossworker: %s comes after client.PrivateMain, where no worker would see it; call PrivateMain last", call))
	}
	return pkg
}

func mustCodec[T any](call, what string) codec.Codec[T] {
	c, err := codec.For[T]()
	if err != nil {
		panic(fmt.Sprintf("bossworker: %s: the %s type %s: %v", call, what, reflect.TypeFor[T](), err))
	}
	return c
}

// RegisterCodec has values of type T travel as the bytes that encode makes of them,
// wherever they stand. It is for interfaces, and for types with unexported fields that
// you cannot change. Neither function is called for a nil T.
//
// It must come before any declaration that uses T. Package-level variables are
// initialised before init runs, so it returns a value: write
//
//	var _ = client.RegisterCodec(encode, decode)
//
// above the tasks, in the same file or in a package that theirs imports.
func RegisterCodec[T any](encode func(T) ([]byte, error), decode func([]byte) (T, error)) struct{} {
	call := fmt.Sprintf("RegisterCodec[%s]", reflect.TypeFor[T]())
	declarer(call)
	if encode == nil || decode == nil {
		panic("bossworker: " + call + " needs both functions")
	}
	if err := codec.Register(encode, decode); err != nil {
		panic(fmt.Sprintf("bossworker: %s: %v; call it once, above the declarations that use the type", call, err))
	}
	return struct{}{}
}
