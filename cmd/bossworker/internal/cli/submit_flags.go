package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/command"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/when"
)

// defaultGrace is the time from SIGTERM to SIGKILL when a command is stopped.
const defaultGrace = time.Second

// jobFlags are the flags of submit that each line of a graph can set for itself.
type jobFlags struct {
	options   client.Options
	grace     *time.Duration // nil unless given
	maxMemory int64
	label     string
	notBefore time.Time
	resources run.ResourceFlags
}

func defaultJobFlags() jobFlags {
	return jobFlags{options: client.Options{Attempts: 1, Backoff: driver.FirstBackoff}}
}

// register leaves the present values as they are.
func (f *jobFlags) register(fs *pflag.FlagSet) {
	fs.Func("label", "select and count the jobs by this `LABEL`", func(label string) error {
		f.label = label
		if label == "" {
			return errors.New("the label is empty")
		}
		return nil
	})
	fs.Var(driver.Duration(&f.options.Timeout), "timeout", "stop a job after this `TIME`: 1.5 (seconds) or 1m30s")
	fs.Func("grace", "`TIME` from SIGTERM to SIGKILL when a command is stopped (default 1s)", func(value string) error {
		f.grace = new(time.Duration)
		return driver.Duration(f.grace).Set(value)
	})
	fs.Func("max-memory", "kill a command that with its children holds over `SIZE`: 500M, 2G", memoryFlag(&f.maxMemory))
	fs.IntVar(&f.options.Attempts, "attempts", f.options.Attempts, "try a job up to `N` times")
	fs.IntVar(&f.options.Priority, "priority", f.options.Priority, "start before waiting jobs with a lower `N`")
	fs.BoolVar(&f.options.Idempotent, "idempotent", f.options.Idempotent, "a job may run again if the daemon dies during it")
	fs.Func("at", "start no sooner than `WHEN`: 02:00, or '2031-04-30 02:00'", func(value string) (err error) {
		f.notBefore, err = when.Parse(value, time.Now())
		return err
	})
	fs.Func("in", "start no sooner than this `TIME` from now", func(value string) error {
		var delay time.Duration
		err := driver.Duration(&delay).Set(value)
		f.notBefore = time.Now().Add(delay)
		return err
	})
	resources := f.resources
	f.resources.Register(fs) // which clears them
	f.resources = resources
}

func (f *jobFlags) check() error {
	if f.options.Attempts < 1 {
		return errors.New("--attempts must be 1 or more")
	}
	return nil
}

// with returns the flags with the options of a graph's line set.
func (f jobFlags) with(options map[string]string) (jobFlags, error) {
	fs := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.register(fs)
	if options["at"] != "" && options["in"] != "" {
		return f, errors.New(`give either "at" or "in"`)
	}
	for _, name := range slices.Sorted(maps.Keys(options)) {
		flag := fs.Lookup(name)
		if flag == nil {
			known := []string{"name", "command", "after", "after_end"}
			fs.VisitAll(func(flag *pflag.Flag) { known = append(known, strings.ReplaceAll(flag.Name, "-", "_")) })
			return f, fmt.Errorf("a job has no member %.100q, only %s", name, strings.Join(known, ", "))
		}
		if err := flag.Value.Set(options[name]); err != nil {
			return f, fmt.Errorf("%q: %w", name, err)
		}
	}
	return f, f.check()
}

func (f *jobFlags) commandGrace() time.Duration {
	if f.grace == nil {
		return defaultGrace
	}
	return *f.grace
}

// commandOptions keep what a stopped command writes during its grace.
func (f *jobFlags) commandOptions() client.Options {
	options := f.options
	options.Grace, options.AwaitStop = command.PoolGrace(f.commandGrace()), true
	return options
}

// taskOptions leave the grace to the daemon, unless one was given.
func (f *jobFlags) taskOptions() client.Options {
	if f.grace == nil {
		return f.options
	}
	return f.commandOptions()
}

// remarkTime says which time was understood, if one was given.
func (f *jobFlags) remarkTime(subject string) {
	if !f.notBefore.IsZero() {
		remark("%sto start at %s, in %v", subject, f.notBefore.Format(when.Layout), time.Until(f.notBefore).Round(time.Second))
	}
}
