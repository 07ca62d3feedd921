package script

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/client/script/internal/resident"
)

// These match with [errors.Is], also in a job's error.
var (
	// ErrStart means that the program could not be started, so the job did not run.
	ErrStart = errors.New("the program did not start")
	// ErrSurplus means that a [Config].Command printed a line that was no answer.
	// Earlier answers of that process may belong to other jobs.
	ErrSurplus = errors.New("the program's answers are out of step")
	// ErrNoFlush means that a [Config].Command keeps its answers in a buffer.
	ErrNoFlush = errors.New("the program does not flush its output")
)

func init() { client.RegisterErrors(ErrStart, ErrSurplus, ErrNoFlush) }

// The limits of a Config that sets none.
const (
	DefaultStartTimeout = 30 * time.Second
	DefaultStopTimeout  = 5 * time.Second
)

// Config describes a program that stays running between jobs. It has either a
// Function or a Command.
type Config struct {
	// Function is "FILE:FUNCTION", in a Python, Perl or JavaScript file.
	Function string
	// Interpreter runs that file. By default it is python3, perl or node on PATH.
	Interpreter []string

	// Command is a program that answers each line on its stdin with one line on its
	// stdout. Unlike a Function, it can get out of step; see [ErrSurplus].
	Command []string

	// StartTimeout limits the program's start-up, which is outside a job's Timeout.
	StartTimeout time.Duration
	// StopTimeout is how long it has to finish after its input has ended.
	StopTimeout time.Duration
	// MaxJobs replaces the program after that many jobs.
	MaxJobs int
	// MaxMemory kills it when it and its descendants hold more than that many bytes.
	MaxMemory int64
}

// Kind says what the data of a [Value] is.
type Kind byte

// To a Command, all three kinds are a line.
const (
	Text  Kind = 't' // a string, which need not be UTF-8
	JSON  Kind = 'j' // the value that the data encodes
	Bytes Kind = 'b' // bytes in Python, a Buffer in JavaScript
)

// A Value is what a program is given, or answers.
type Value struct {
	Kind Kind
	Data string
}

// A Program keeps copies of a program running, one for each call that is under way
// at once. Use it in a handler of your own where [Define] is not enough.
type Program struct {
	config   Config
	protocol protocol
	spec     resident.Spec

	mu    sync.Mutex
	idle  []*instance
	fault error // after ErrSurplus or ErrNoFlush, no answer can be trusted
}

// New checks a Config. The program starts with the first Call.
func New(config Config) (*Program, error) {
	config.StartTimeout = cmp.Or(config.StartTimeout, DefaultStartTimeout)
	config.StopTimeout = cmp.Or(config.StopTimeout, DefaultStopTimeout)
	// Python would otherwise hold back answers, and what it printed before a crash.
	spec := resident.Spec{Argv: config.Command, Env: []string{"PYTHONUNBUFFERED=1"}, MaxMemory: config.MaxMemory}
	switch {
	case config.StartTimeout < 0 || config.StopTimeout < 0 || config.MaxJobs < 0 || config.MaxMemory < 0:
		return nil, errors.New("none of a program's limits may be negative")
	case (config.Function == "") == (len(config.Command) == 0):
		return nil, errors.New("give either a function or a command")
	case config.Function == "":
		return &Program{config: config, protocol: lines{}, spec: spec}, nil
	}
	var err error
	spec.OwnChannel = true
	spec.Argv, err = adapterCommand(config.Function, config.Interpreter)
	if err != nil {
		return nil, err
	}
	return &Program{config: config, protocol: frames{}, spec: spec}, nil
}

// Call runs one job, and returns the answer and the id of the process that gave it.
// What the program prints meanwhile goes to the streams of [client.Job].
//
// If ctx ends first, the program is killed, and the next call starts another. An
// exception or a crash is a [*client.ProgramError].
func (p *Program) Call(ctx context.Context, in Value) (answer Value, pid int, err error) {
	if err := p.protocol.check(in); err != nil {
		return Value{}, 0, client.Permanent(err)
	}
	i, err := p.take()
	if err != nil {
		return Value{}, 0, err
	}
	answer, err = i.call(ctx, in)
	pid = i.pid
	p.release(i, err)
	return answer, pid, err
}

// Start starts a copy of a Function now, to learn whether it can.
func (p *Program) Start(ctx context.Context) error {
	i, err := p.take()
	if err != nil {
		return err
	}
	if i.process == nil && p.config.Function != "" {
		i.begin(ctx)
		err = i.start(ctx)
	}
	p.release(i, err)
	return err
}

func (p *Program) take() (*instance, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fault != nil {
		return nil, p.fault
	}
	if len(p.idle) == 0 {
		return newInstance(p), nil
	}
	i := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	return i, nil
}

func (p *Program) release(i *instance, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, i)
	if err != nil && (errors.Is(err, ErrSurplus) || errors.Is(err, ErrNoFlush)) {
		p.fault = err
	}
}

// Close gives the idle copies end of file, and kills those that have not finished
// after StopTimeout. What they still print goes to this process's stderr. It returns
// an [ErrSurplus] that it or any call has found.
func (p *Program) Close(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	errs := make([]error, len(p.idle))
	var stopping sync.WaitGroup
	for n, i := range p.idle {
		stopping.Go(func() { errs[n] = i.stop(ctx) })
	}
	stopping.Wait()
	p.idle = nil
	return cmp.Or(p.fault, cmp.Or(errs...))
}
