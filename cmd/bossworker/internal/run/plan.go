package run

import (
	"errors"
	"fmt"
	"iter"
	"os/exec"
	"path"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/input"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/joblog"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/template"
)

// CommandFlags say how a command is made from its inputs.
type CommandFlags struct {
	MaxArgs        int
	Replace, Shell string
}

// Register adds the flags to fs.
func (f *CommandFlags) Register(fs *pflag.FlagSet) {
	fs.IntVarP(&f.MaxArgs, "max-args", "n", 1, "give each command up to `N` inputs; with 0, append none")
	fs.StringVarP(&f.Replace, "replace", "I", "", "make `TEXT` the only placeholder, and leave braces alone")
	fs.StringVar(&f.Shell, "shell", "", "run commands with `SHELL`; bash serves exported functions")
}

func (f *CommandFlags) config() (template.Config, error) {
	config := template.Config{Shell: f.Shell, Replace: f.Replace, Rows: f.MaxArgs}
	switch {
	case f.MaxArgs < 0:
		return config, errors.New("-n cannot be negative")
	case f.Shell == "":
		return config, nil
	case !slices.Contains([]string{"sh", "bash", "dash", "ash", "mksh", "zsh"}, path.Base(f.Shell)):
		return config, fmt.Errorf("--shell %s: inputs can be passed safely only to sh, bash, dash, ash, mksh or zsh", f.Shell)
	}
	if _, err := exec.LookPath(f.Shell); err != nil {
		return config, fmt.Errorf("--shell %s: %w", f.Shell, errors.Unwrap(err))
	}
	return config, nil
}

// A Plan is a parsed command and its opened inputs.
type Plan struct {
	Command *template.Template
	Inputs  *Inputs
}

// NewPlan reads a command line: the command, and the lists after it.
func NewPlan(inputFlags *InputFlags, commandFlags *CommandFlags, args []string) (*Plan, error) {
	config, err := commandFlags.config()
	if err != nil {
		return nil, err
	}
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
	return joblog.Work{Command: p.Command.Words, Settings: append([]string{p.Command.Replace}, p.Command.Columns...)}
}

// A Batch is the input of one job.
type Batch struct {
	Seq  int // from 1
	Rows [][]string

	doubt string // if not empty, why it is not to run
	bytes int    // about what the rows take in memory
}

// Values returns the values of all rows.
func (b Batch) Values() []string { return slices.Concat(b.Rows...) }

func (b Batch) String() string { return strings.Join(b.Values(), " ") }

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

// valueOverhead is the header of a string, and its share of a slice's.
const valueOverhead = 32

// Batches groups the rows into jobs, without those that log, which may be nil, says to
// skip. A job's number comes from its place in the whole input, so it is the same in a
// resumed run.
func (p *Plan) Batches(log *joblog.Log) iter.Seq2[Batch, error] {
	return func(yield func(Batch, error) bool) {
		most := max(p.Command.Rows, 1)
		numbered := p.Work().Numbered
		var (
			next           Batch
			position, size int
		)
		flush := func() bool {
			full := next
			next, size = Batch{Seq: full.Seq}, 0
			return full.Rows == nil || numbered && log.SkipJob(full.Seq, full.Rows) || yield(full, nil)
		}
		for row, err := range p.rows() {
			if err != nil {
				if flush() {
					yield(Batch{}, err)
				}
				return
			}
			position++
			if !numbered && log.Skip(row.Values) {
				continue
			}
			rowSize := p.Command.Size(row.Values)
			if (row.Doubt != "" || size+rowSize > template.MaxSize) && !flush() {
				return
			}
			if next.Rows == nil {
				next.Seq = max(next.Seq, (position-1)/most) + 1
			}
			next.add(row)
			size += rowSize
			if (row.Doubt != "" || len(next.Rows) == most || next.bytes > maxAhead) && !flush() {
				return
			}
		}
		flush()
	}
}

func (b *Batch) add(row input.Row) {
	b.Rows, b.doubt = append(b.Rows, row.Values), row.Doubt
	for _, value := range row.Values {
		b.bytes += len(value) + valueOverhead
	}
}

func (p *Plan) rows() input.Rows {
	// Only a placeholder for all values uses a column past the last.
	usesAll := p.Command.Uses(p.Command.Width)
	return p.Inputs.rows(use{column: p.Command.Uses, anyWidth: usesAll && p.Command.Rows == 1})
}
