// Package mapper is the engine of `bossworker map`, which gives each input to a
// program that stays running. Package script looks after the programs.
package mapper

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/client/script"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/joblog"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/output"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/template"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// Options are what the flags of `bossworker map` say.
type Options struct {
	Shared    driver.Flags
	Input     run.InputFlags
	Log       joblog.Flags
	Resources run.ResourceFlags
	// Program lacks its Command, which comes from the arguments.
	Program script.Config

	JSONInput, Tag bool
}

// killTime is what a worker may need to kill a program, beyond that program's own limits.
const killTime = 2 * time.Second

// An engine is one run under way.
type engine struct {
	options    *Options
	inputs     *run.Inputs
	resources  *run.Resources
	skipsEmpty bool
	emptyAtEnd atomic.Int64 // lines after the last input, once all have been read
	log        *joblog.Log
	session    *driver.Session
	outputs    *output.Collector

	// lastAnswers holds, for each slot, the process that answered there last.
	lastAnswers map[int]lastAnswer
	// owed is how many empty lines must precede the next line of stdout.
	owed int
	line []byte // scratch space

	// The job in hand, from describe to done.
	result result
	output *output.Job
}

type result = client.Result[job, answer]

type lastAnswer struct {
	pid   int
	start time.Time
}

// Run maps the inputs that args name. Its error is for driver.ExitCode.
func Run(o *Options, args []string) (err error) {
	e := &engine{options: o, lastAnswers: map[int]lastAnswer{}}
	if err := e.openInputs(args); err != nil {
		return err
	}
	config, err := e.workerConfig()
	if err != nil {
		return err
	}
	e.resources, err = o.Resources.Parse(template.Config{Rows: 1, Width: e.inputs.Width, Columns: e.inputs.Columns})
	if err != nil {
		return err
	}
	e.log, err = o.Log.Open(e.work())
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(e.log.Close(), err) }()

	e.resources.FitJobs(&o.Shared, e.inputs)
	// Each copy has a worker to itself, since only then can its job's clock be stopped.
	e.session, err = driver.Open(&o.Shared, driver.PoolConfig{
		Workers: o.Shared.Jobs, Grace: killTime, StopTimeout: o.Program.StopTimeout + killTime,
		Locals: []client.LocalConfig{state.With(config)},
	})
	if err != nil {
		return err
	}
	defer e.session.Close()
	return e.run()
}

func (e *engine) openInputs(args []string) (err error) {
	o := e.options
	flags := o.Input
	// A line passes as it is. The rules for a table's rows stay those of run.
	if !flags.CSV && flags.ColumnSeparator == "" {
		flags.Verbatim = true
	}
	e.inputs, err = flags.Open(args)
	if err != nil {
		return err
	}
	e.skipsEmpty = !o.Input.Verbatim && !e.inputs.Listed
	return nil
}

func (e *engine) workerConfig() (config workerConfig, err error) {
	o, words := e.options, e.inputs.Words
	config = workerConfig{Program: o.Program, Input: script.Text}
	calls := o.Program.Function != ""
	switch {
	case calls && len(words) > 0:
		return config, fmt.Errorf("--call takes the place of a command, so %s is one too many", text.Quote(words[0]))
	case !calls && len(words) == 0:
		return config, errors.New("give a command, or --call FILE:FUNCTION; see bossworker map --help")
	case !calls && (o.JSONInput || o.Program.Interpreter != nil):
		return config, errors.New("--json-input and --interpreter need --call")
	case slices.Contains(words, "{}") && path.Base(words[0]) != "jq":
		return config, errors.New("map has no {}: the command reads each input as a line on its stdin; to pass inputs as arguments, use bossworker run")
	case o.JSONInput && e.isTable():
		return config, errors.New("--json-input does not go with columns or several lists, whose rows are already values")
	case o.Shared.JSON && o.Tag:
		return config, errors.New("--json does not go with --tag")
	case o.Shared.Jobs > client.MaxWorkers:
		return config, fmt.Errorf("map keeps at most %d copies of a program", client.MaxWorkers)
	case calls && (o.JSONInput || e.isTable()):
		config.Input = script.JSON
	case !calls:
		config.Program.Command, err = template.Literal(words, "")
	}
	if duplicate := repeatedName(e.inputs.Columns); calls && duplicate != "" {
		return config, fmt.Errorf("two columns are called %s, and the function would get only one", duplicate)
	}
	if err == nil {
		_, err = script.New(config.Program)
	}
	return config, err
}

func repeatedName(columns []string) string {
	seen := map[string]bool{}
	for _, name := range columns {
		if seen[name] {
			return strconv.Quote(name)
		}
		seen[name] = true
	}
	return ""
}

// command is the work as it was typed.
func (e *engine) command() []string {
	if function := e.options.Program.Function; function != "" {
		return []string{"--call", function}
	}
	return e.inputs.Words
}

func (e *engine) work() joblog.Work {
	settings := []string{"map", strconv.FormatBool(e.options.JSONInput), template.Join(e.options.Program.Interpreter)}
	work := joblog.Work{Command: e.command(), Settings: append(settings, e.inputs.Columns...)}
	if words := e.inputs.Words; len(words) == 1 {
		work.Variables = template.VariablesOf(words[0])
	}
	return work
}

func (e *engine) run() error {
	o, session := e.options, e.session
	session.BufferStdout()
	var mode output.Mode
	if o.Tag {
		mode.Tag = func(int) string { return text.Line(e.result.In.String()) }
	}
	e.outputs = output.New(session.Stdout(), session.Stderr(), mode)
	defer e.outputs.Close()

	spec := driver.Spec[job, answer]{
		Title:    "bossworker map " + text.Clip(template.Join(e.command()), 500),
		Task:     run.WithResources(task.With(session.Options("")), e.resources, job.attributes).OnOutput(e.receive),
		Stream:   e.jobs,
		Short:    e.inputs.Listed,
		Name:     func(_ int, j job) string { return j.String() },
		Describe: e.describe,
		Print:    e.print,
		Done:     func(*driver.Job) error { return cmp.Or(e.output.Lost, e.outputs.Release(e.output)) },
		Log:      e.log,
	}
	outcome := driver.Do(session, spec)
	if outcome.Stopped == nil {
		outcome.Stopped = e.printLastEmptyLines()
	}
	e.stopPrograms(outcome)
	outcome.Notes = append(outcome.Notes, e.inputs.Notes()...)
	session.Summarize(outcome)
	return outcome.Err()
}

// stopPrograms ends the pool, which is the last chance to find a surplus line.
func (e *engine) stopPrograms(outcome *driver.Outcome) {
	err := e.session.Shutdown()
	if !errors.Is(err, script.ErrSurplus) && !errors.Is(outcome.Stopped, script.ErrSurplus) {
		return
	}
	if !errors.Is(outcome.Stopped, script.ErrSurplus) {
		outcome.Stopped = surplusIn(err)
	}
	// The other copies are the same program, and those that were killed when the run
	// stopped could not be checked for a surplus line.
	for _, last := range e.lastAnswers {
		if err := e.log.Void(strconv.Itoa(last.pid)); err != nil {
			outcome.Stopped = fmt.Errorf("%w; %w", outcome.Stopped, err)
			return
		}
	}
}

// surplusIn returns the first surplus among the errors of all workers.
func surplusIn(err error) error {
	_, detail, _ := strings.Cut(err.Error(), script.ErrSurplus.Error())
	detail, _, _ = strings.Cut(detail, "\n")
	return fmt.Errorf("%w%s", script.ErrSurplus, detail)
}
