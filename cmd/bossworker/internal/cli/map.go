package cli

import (
	"context"
	"errors"
	"os/exec"
	"runtime"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/bossworker/bossworker/client/script"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/mapper"
)

func newMapCommand() *cobra.Command {
	o := &mapper.Options{Shared: driver.Flags{Jobs: runtime.GOMAXPROCS(0)}}
	var unordered bool
	cmd := &cobra.Command{
		Use:   "map [flags] {COMMAND... | --call FILE:FUNCTION} [::: INPUT...]",
		Short: "Give each input to a program that stays running",
		Long: `Give each input to one of several copies of a program that stay running.

A COMMAND reads a line on its stdin, and prints and flushes one line in answer.
--call needs no such loop: it calls a function in a Python, Perl or JavaScript
file, and what the function prints cannot be taken for an answer.

Inputs are the lines of stdin or of -a FILE, or the words after ":::". Answers
come in the same order, with an empty line for a job that failed. A hang or a
crash costs that one job, and the program is replaced.`,
		Example: `  bossworker map --timeout 5 --call check.py:check < hosts > verdicts
  bossworker map --json-input --call resize.js:resize < jobs.jsonl
  bossworker map -j 4 --tag python3 check.py < hosts`,
		DisableFlagsInUseLine: true,
		RunE: func(_ *cobra.Command, args []string) error {
			if unordered && o.Shared.KeepOrder {
				return errors.New("-k does not go with --unordered")
			}
			o.Shared.KeepOrder = !unordered
			return mapper.Run(o, args)
		},
	}
	fs := cmd.Flags()
	fs.SetInterspersed(false)
	fs.SortFlags = false
	driver.Group(fs, "The program", func() {
		fs.StringVar(&o.Program.Function, "call", "", "call `FILE:FUNCTION` with each line")
		fs.BoolVar(&o.JSONInput, "json-input", false, "each line is JSON, and the function gets its value")
		registerProgramFlags(fs, &o.Program)
	})
	driver.Group(fs, "Inputs", func() { o.Input.Register(fs) })
	driver.Group(fs, "Jobs", func() {
		o.Shared.Register(fs)
		o.Shared.Halt.Register(fs)
		o.Log.Register(fs)
	})
	driver.Group(fs, "Resources", func() {
		o.Resources.Register(fs)
		o.Shared.Pool.Register(fs)
	})
	driver.Group(fs, "Output", func() {
		fs.BoolVar(&unordered, "unordered", false, "print answers as they come, and nothing for a failed job")
		fs.BoolVar(&o.Tag, "tag", false, "start each line of output with its input")
	})
	driver.Regroup(fs, "Output", "json", "report", "quiet")
	_ = fs.MarkHidden("keep-order") // the default
	acceptOtherSpellings(fs, &o.Shared)
	return cmd
}

// registerProgramFlags adds the flags that say how a program is kept running.
func registerProgramFlags(fs *pflag.FlagSet, config *script.Config) {
	config.StartTimeout, config.StopTimeout = script.DefaultStartTimeout, script.DefaultStopTimeout
	registerInterpreter(fs, config)
	fs.Var(driver.Duration(&config.StartTimeout), "start-timeout", "`TIME` for the program to start, outside --timeout")
	fs.Var(driver.Duration(&config.StopTimeout), "stop-timeout", "`TIME` for it to finish after the end of its input")
	fs.Func("max-jobs", "replace the program after `N` jobs", func(s string) (err error) {
		config.MaxJobs, err = strconv.Atoi(s)
		if err != nil || config.MaxJobs < 0 {
			return errors.New("want a whole number, or 0 for no limit")
		}
		return nil
	})
	fs.Func("max-memory", "kill a program that with its children holds over `SIZE`: 500M, 2G", memoryFlag(&config.MaxMemory))
}

func registerInterpreter(fs *pflag.FlagSet, config *script.Config) {
	fs.Func("interpreter", "run the file of --call with `COMMAND` (default python3, perl or node)", func(s string) error {
		config.Interpreter = strings.Fields(s)
		if _, err := exec.LookPath(s); err == nil { // a path may have spaces
			config.Interpreter = []string{s}
		}
		if len(config.Interpreter) == 0 {
			return errors.New("want a command, such as .venv/bin/python")
		}
		return nil
	})
}

// callFlags are --call and its companions, for serve.
type callFlags struct {
	functions []string
	config    script.Config
}

func (f *callFlags) register(fs *pflag.FlagSet) {
	fs.StringArrayVar(&f.functions, "call", nil, "add `FILE:FUNCTION`, in Python, Perl or JavaScript, as a task for submit --task")
	registerInterpreter(fs, &f.config)
	f.config.StartTimeout = script.DefaultStartTimeout
	fs.Var(driver.Duration(&f.config.StartTimeout), "start-timeout", "`TIME` for the file of --call to load")
}

// apply must precede client.Serve. A foreign worker is one that --worker names.
func (f *callFlags) apply(foreignWorker bool) error {
	if foreignWorker && len(f.functions) > 0 {
		return errors.New("--call does not go with --worker")
	}
	return mapper.Serve(context.Background(), f.functions, f.config)
}
