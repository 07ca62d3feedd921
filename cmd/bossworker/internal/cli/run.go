package cli

import (
	"errors"
	"runtime"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run"
)

func newRunCommand() *cobra.Command {
	o := &run.Options{Shared: driver.Flags{Jobs: runtime.GOMAXPROCS(0)}, Grace: defaultGrace}
	var daemon socket
	cmd := &cobra.Command{
		Use:   "run [flags] [COMMAND...] [::: INPUT...]",
		Short: "Run a command for each input",
		Long: `Run a command for each input, several at once.

Inputs are the lines of stdin or of -a FILE, or the words after ":::". Several
lists give every combination, and ":::+" pairs a list with the one before. With
no command, each input is one.

Several command words meet no shell; a single word is a line for /bin/sh, or for
bash if it needs that. Either way an input arrives as text and is never run. Flags
end at the first command word.

  {}   the input (appended if there is no placeholder)
  {.}  without its extension    {/}  its base name    {/.}  both    {//}  its directory
  {2}  the second value         {name}  a --csv column; both also as {2.} or {name/}
  {#}  the job's number         {%}  its slot, from 1 to -j`,
		Example: `  bossworker run gzip -k {} ::: *.log
  find . -name '*.wav' -print0 | bossworker run -0 --timeout 5m flac -o {.}.flac {}
  bossworker run -k --tag 'grep -c ERROR {} || true' ::: *.log
  bossworker run ./train --size {1} --seed {2} ::: small large ::: 1 2 3
  bossworker run --csv -a sites.csv --joblog log --resume curl -fsSo {name}.html {url}
  bossworker run --pipe -k --block 10M gzip < big > big.gz`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args)+len(o.Input.Files) == 0 && term.IsTerminal(syscall.Stdin) {
				return errors.New("give a command or some inputs; " + advice(cmd, "", nil))
			}
			err := checkTrimValue(cmd, args)
			if err != nil {
				return err
			}
			if fs := cmd.Flags(); fs.Changed("socket") {
				o.Dial = daemon.dial
				if !fs.Changed("jobs") && !fs.Changed("max-procs") {
					o.Shared.Jobs = 0
				}
			}
			return run.Run(o, args)
		},
	}
	fs := cmd.Flags()
	fs.SetInterspersed(false)
	fs.SortFlags = false
	driver.Group(fs, "Inputs", func() { o.Input.Register(fs) })
	driver.Group(fs, "The command", func() {
		o.Command.Register(fs)
		fs.BoolVar(&o.DryRun, "dry-run", false, "print the commands and run nothing")
	})
	driver.Group(fs, "Jobs", func() {
		o.Shared.Register(fs)
		fs.Var(driver.Duration(&o.Grace), "grace", "`TIME` from SIGTERM to SIGKILL when a job is stopped")
		o.Shared.Halt.Register(fs)
		o.Log.Register(fs)
	})
	driver.Group(fs, "Output", func() { o.Output.Register(fs) })
	driver.Group(fs, "Blocks for stdin", func() { o.Pipe.Register(fs) })
	driver.Regroup(fs, "Output", "keep-order", "json", "report", "quiet")
	driver.Group(fs, "Resources", func() {
		o.Resources.Register(fs)
		o.Shared.Pool.Register(fs)
		fs.Func("max-memory", "kill a job that with its children holds over `SIZE`: 500M, 2G", memoryFlag(&o.MaxMemory))
	})
	driver.Group(fs, "On a daemon", func() {
		fs.StringVar((*string)(&daemon), "socket", "", "run the jobs on the daemon at `PATH`; --socket= is the usual one")
		fs.StringSliceVar(&o.Env, "env", nil, "in a cluster, pass on the variable `NAME`; no others travel")
	})
	acceptOtherSpellings(fs, &o.Shared)
	_ = cmd.RegisterFlagCompletionFunc("shell", cobra.FixedCompletions([]string{"sh", "bash", "zsh"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}
