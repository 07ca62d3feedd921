package run

import (
	"errors"
	"time"

	"github.com/spf13/pflag"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/joblog"
)

// Options are what the flags of `bossworker run` say.
type Options struct {
	Shared    driver.Flags
	Input     InputFlags
	Command   CommandFlags
	Pipe      PipeFlags
	Output    OutputFlags
	Resources ResourceFlags
	Log       joblog.Flags

	DryRun    bool
	Grace     time.Duration
	MaxMemory int64

	// Dial, if not nil, gives a pool on a daemon.
	Dial func() (*client.Pool, error)
	// Env names the variables that travel to a cluster.
	Env []string
}

// OutputFlags say what becomes of the commands' output.
type OutputFlags struct {
	Tag                          bool
	TagText                      string
	LineBuffer, Ungroup, Verbose bool
	ResultsDir                   string
}

// Register adds the flags to fs.
func (f *OutputFlags) Register(fs *pflag.FlagSet) {
	fs.BoolVar(&f.Tag, "tag", false, "start each line of output with its input")
	fs.Func("tagstring", "start each line of output with `TEXT`, which may have placeholders", escapedFlag(&f.TagText))
	fs.BoolVar(&f.LineBuffer, "line-buffer", false, "print lines as they come, not when the job ends")
	fs.BoolVarP(&f.Ungroup, "ungroup", "u", false, "print output as it comes, even half a line")
	fs.StringVar(&f.ResultsDir, "results", "", "save each job's output in files under `DIR`")
	fs.BoolVarP(&f.Verbose, "verbose", "t", false, "print each command on stderr as it starts")
}

func (f *OutputFlags) live() bool { return f.LineBuffer || f.Ungroup }

func (f *OutputFlags) tagged() bool { return f.Tag || f.TagText != "" }

func (o *Options) check() error {
	shaped := o.Output.tagged() || o.Output.live()
	switch pipe := &o.Pipe; {
	case o.Shared.JSON && (shaped || o.DryRun):
		return errors.New("--json does not go with --tag, --tagstring, --line-buffer, -u or --dry-run")
	case o.Output.ResultsDir != "" && o.Output.live():
		return errors.New("--results does not go with --line-buffer or -u")
	case !pipe.enabled() && (pipe.BlockSize != 0 || pipe.RecordStart != nil || pipe.RecordEnd != nil):
		return errors.New("--block, --recstart and --recend need --pipe or --pipepart")
	}
	return errors.Join(o.Log.Check(), checkResultsPath(o.Output.ResultsDir))
}

func (o *Options) plan(args []string) (*Plan, error) {
	if o.Pipe.enabled() {
		return o.newPipePlan(args)
	}
	plan, err := NewPlan(&o.Input, &o.Command, args)
	if err == nil && o.Command.Fill != FillNone && !o.Command.MaxArgsGiven {
		plan.slots = o.Shared.Jobs
	}
	return plan, err
}
