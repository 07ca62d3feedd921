package cli

import (
	"errors"
	"fmt"
	"os/exec"
	"path"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
)

type runOptions struct {
	driver.Flags
	env                      passedNames
	files                    []string
	nul, csv, trim, verbatim bool
	perJob                   int
	replace, shell           string
	tag, lineBuffer, dryRun  bool
	grace                    time.Duration
	maxMemory                int64
	joblog                   string
	resume                   bool
	socket                   socket
	onDaemon                 bool

	notes notes
}

// notes are remarks on the input, for the summary. The input's reader may still be
// adding one when the run ends.
type notes struct {
	mu   sync.Mutex
	list []string
}

func (n *notes) add(format string, args ...any) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.list = append(n.list, fmt.Sprintf(format, args...))
}

func (n *notes) all() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.list)
}

func newRunCommand() *cobra.Command {
	o := &runOptions{Flags: driver.Flags{Jobs: runtime.GOMAXPROCS(0)}, grace: time.Second}
	cmd := &cobra.Command{
		Use:   "run [flags] [COMMAND...] [::: INPUT...]",
		Short: "Run a command for each input",
		Long: `Run a command for each input, several at once.

Inputs are the lines of stdin or of -a FILE, or the words after ":::". Several
lists give every combination. With no command, each input is one.

Several command words meet no shell; a single word is a line for /bin/sh. Either
way an input arrives as text and is never run. Flags end at the first command word.

  {}   the input (appended if there is no placeholder)
  {.}  without its extension    {/}  its base name    {/.}  both    {//}  its directory
  {2}  the second value         {name}  a --csv column; both also as {2.} or {name/}
  {#}  the job's number         {%}  its slot, from 1 to -j`,
		Example: `  bossworker run gzip -k {} ::: *.log
  find . -name '*.wav' -print0 | bossworker run -0 --timeout 5m flac -o {.}.flac {}
  bossworker run -k --tag 'grep -c ERROR {} || true' ::: *.log
  bossworker run ./train --size {1} --seed {2} ::: small large ::: 1 2 3
  bossworker run --csv -a sites.csv --joblog log --resume curl -fsSo {name}.html {url}`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args)+len(o.files) == 0 && term.IsTerminal(syscall.Stdin) {
				return errors.New("give a command or some inputs; " + advice(cmd, "", nil))
			}
			if err := o.check(); err != nil {
				return err
			}
			if o.onDaemon = cmd.Flags().Changed("socket"); o.onDaemon && !cmd.Flags().Changed("jobs") && !cmd.Flags().Changed("max-procs") {
				o.Jobs = 0
			}
			return o.run(args)
		},
	}
	fs := cmd.Flags()
	fs.SetInterspersed(false)
	fs.SortFlags = false
	o.Register(fs)
	fs.StringArrayVarP(&o.files, "arg-file", "a", nil, "read inputs from `FILE` (- is stdin)")
	fs.BoolVarP(&o.nul, "null", "0", false, "inputs end in NUL bytes, as from find -print0")
	fs.BoolVar(&o.csv, "csv", false, "inputs are rows of CSV, whose header names the columns")
	fs.BoolVar(&o.trim, "trim", false, "drop spaces at the ends of each line or cell of input")
	fs.BoolVar(&o.verbatim, "verbatim", false, "also run a line that ends in a space, or a row like one of totals or units")
	fs.IntVarP(&o.perJob, "max-args", "n", 1, "give each command up to `N` inputs; with 0, append none")
	fs.StringVarP(&o.replace, "replace", "I", "", "make `TEXT` the only placeholder, and leave braces alone")
	fs.StringVar(&o.shell, "shell", "", "run commands with `SHELL`; bash serves exported functions")
	fs.BoolVar(&o.tag, "tag", false, "start each line of output with its input")
	fs.BoolVar(&o.lineBuffer, "line-buffer", false, "print lines as they come, not when the job ends")
	fs.BoolVar(&o.dryRun, "dry-run", false, "print the commands and run nothing")
	fs.Var(driver.Duration(&o.grace), "grace", "`TIME` from SIGTERM to SIGKILL when a job is stopped")
	fs.Func("max-memory", "kill a job that with its children holds over `SIZE`: 500M, 2G",
		sizeFlag(&o.maxMemory, 1<<20, "a size of 1M or more, as in 500M or 2G"))
	fs.StringVar(&o.joblog, "joblog", "", "record each finished job in `FILE`")
	fs.BoolVar(&o.resume, "resume", false, "skip inputs that succeeded according to --joblog")
	o.env.register(fs)
	fs.StringVar((*string)(&o.socket), "socket", "", "run the jobs on the daemon at `PATH`; --socket= is the usual one")
	for name, aliases := range map[string][]string{
		"attempts": {"retries"}, "fail-fast": {"halt", "halt-on-error"}, "rate": {"delay"}, "csv": {"colsep", "header"},
		"resume": {"resume-failed", "retry-failed"}, "line-buffer": {"lb", "ungroup"}, "tag": {"tagstring"},
	} {
		_ = fs.SetAnnotation(name, elsewhere, aliases)
	}
	_ = cmd.RegisterFlagCompletionFunc("shell", cobra.FixedCompletions([]string{"sh", "bash", "zsh"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (o *runOptions) check() error {
	switch {
	case o.perJob < 0:
		return errors.New("-n cannot be negative")
	case o.resume && o.joblog == "":
		return errors.New("--resume needs --joblog FILE")
	case o.JSON && (o.tag || o.lineBuffer || o.dryRun):
		return errors.New("--json does not go with --tag, --line-buffer or --dry-run")
	case o.shell == "":
		return nil
	case !slices.Contains([]string{"sh", "bash", "dash", "ash", "mksh", "zsh"}, path.Base(o.shell)):
		return fmt.Errorf("--shell %s: inputs can be passed safely only to sh, bash, dash, ash, mksh or zsh", o.shell)
	}
	if _, err := exec.LookPath(o.shell); err != nil {
		return fmt.Errorf("--shell %s: %w", o.shell, errors.Unwrap(err))
	}
	return nil
}
