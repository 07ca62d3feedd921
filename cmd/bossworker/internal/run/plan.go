package run

import (
	"errors"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/input"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/joblog"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/template"
)

// Fill says whether a command takes as many inputs as fit, and how a word such as old/{} gets them.
type Fill int

// Without -m or -X, a word is repeated for each input, as under -X.
const (
	FillNone      Fill = iota
	FillRepeating      // -X: old/a old/b
	FillOnce           // -m: old/a b
)

// unlimitedRows is more than any command line can hold.
const unlimitedRows = 1 << 20

// CommandFlags say how a command is made from its inputs.
type CommandFlags struct {
	MaxArgs        int
	MaxArgsGiven   bool
	Fill           Fill
	Replace, Shell string
	PassOperators  bool
}

// Register adds the flags to fs.
func (f *CommandFlags) Register(fs *pflag.FlagSet) {
	fill := func(how Fill) func(string) error {
		return func(string) error {
			f.Fill = how
			return nil
		}
	}
	fs.FuncP("max-args", "n", "give each command up to `N` inputs (default 1); with 0, append none", f.setMaxArgs)
	fs.FuncP("max-replace-args", "N", "", f.setMaxArgs)
	fs.BoolFuncP("fill", "X", "give each command as many inputs as fit", fill(FillRepeating))
	fs.BoolFuncP("fill-once", "m", "", fill(FillOnce))
	fs.StringVarP(&f.Replace, "replace", "I", "", "make `TEXT` the only placeholder, and leave braces alone")
	fs.StringVar(&f.Shell, "shell", "", "run every command with `SHELL`")
	fs.BoolVar(&f.PassOperators, "pass-operators", false, "give words such as && and | to the program as arguments")
	fs.Lookup("max-replace-args").Hidden = true
	fs.Lookup("fill-once").Hidden = true
}

func (f *CommandFlags) setMaxArgs(s string) error {
	n, err := strconv.Atoi(s)
	if err != nil || n < 0 {
		return errors.New("want a whole number, 0 or more")
	}
	f.MaxArgs, f.MaxArgsGiven = min(n, 1<<30), true
	return nil
}

func (f *CommandFlags) config() template.Config {
	config := template.Config{Shell: f.Shell, Replace: f.Replace, Rows: 1, NoContext: f.Fill == FillOnce, PassOperators: f.PassOperators}
	if f.MaxArgsGiven {
		config.Rows = f.MaxArgs
	} else if f.Fill != FillNone {
		config.Rows = unlimitedRows
	}
	return config
}

// A Plan is a parsed command and its opened inputs.
type Plan struct {
	Command *template.Template
	Inputs  *Inputs

	pipe  *pipe // nil without --pipe
	slots int   // among how many jobs the last rows are divided; 0 for one
}

// NewPlan reads a command line: the command, and the lists after it.
func NewPlan(inputFlags *InputFlags, commandFlags *CommandFlags, args []string) (*Plan, error) {
	config := commandFlags.config()
	inputs, err := inputFlags.open(args, &config)
	if err != nil {
		return nil, err
	}
	command, err := template.Parse(config)
	if err != nil {
		return nil, err
	}
	return &Plan{Command: command, Inputs: inputs}, nil
}

// Notes are remarks on what has been read, for the summary.
func (p *Plan) Notes() []string { return p.Inputs.Notes() }

// Work identifies the plan in a job log.
func (p *Plan) Work() joblog.Work {
	settings := append([]string{p.Command.Replace}, p.Command.Columns...)
	if p.pipe != nil {
		settings = append(settings, "--pipe")
	}
	return joblog.Work{Command: p.Command.Words, Settings: settings, Variables: p.Command.Variables(), Numbered: p.Command.UsesNumber()}
}

// Argv returns a job's argument vector, or why the job must fail without running.
func (p *Plan) Argv(b Batch) ([]string, error) {
	if b.doubt != "" {
		return nil, errors.New(b.doubt)
	}
	return p.Command.Argv(b.Seq, b.Rows)
}

// Show is Argv as a line that a shell would run to the same effect.
func (p *Plan) Show(b Batch) (string, error) {
	if b.doubt != "" {
		return "", errors.New(b.doubt)
	}
	return p.Command.Show(b.Seq, b.Rows)
}

func (p *Plan) inputsAreCommands() bool { return len(p.Command.Words) == 0 }

func (p *Plan) rows() input.Rows {
	// Only a placeholder for all values uses a column past the last.
	usesAll := p.Command.Uses(p.Command.Width)
	fromEnd := p.Command.CountsFromEnd()
	return p.Inputs.rows(use{column: p.Command.Uses, anyWidth: (usesAll || fromEnd) && p.Command.Rows == 1, fromEnd: fromEnd})
}
