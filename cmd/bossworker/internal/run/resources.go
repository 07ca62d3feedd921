package run

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/pflag"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/template"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// ResourceFlags say what each job needs, and which jobs limit each other. The strings
// may have placeholders.
type ResourceFlags struct {
	CPUs, Memory, GPUs string
	KeyBy              string
	PerKey             int
	StallTimeout       time.Duration
}

// Register adds the flags to fs.
func (f *ResourceFlags) Register(fs *pflag.FlagSet) {
	fs.StringVar(&f.CPUs, "cpus", "", "count each job as `N` of -j; N may be a placeholder, as may the next two")
	fs.StringVar(&f.Memory, "memory", "", "start a job only when `SIZE` of memory is free for it")
	fs.StringVar(&f.GPUs, "gpus", "", "give each job `N` devices of its own, in CUDA_VISIBLE_DEVICES")
	fs.StringVar(&f.KeyBy, "key-by", "", "give each job the key `TEXT`, with placeholders, for --per-key")
	fs.IntVar(&f.PerKey, "per-key", 0, "run at most `N` jobs with the same key at once")
	fs.Var(driver.Duration(&f.StallTimeout), "stall-timeout", "stop a job that has written nothing for this `TIME`")
}

// Resources are ResourceFlags that have been parsed.
type Resources struct {
	flags *ResourceFlags
	key   *template.Text // nil without --key-by
	needs []need         // those that were given
}

// A need is one of the flags that fill client.Needs.
type need struct {
	flag string
	text *template.Text
	set  func(needs *client.Needs, value string) error
}

// Parse reads the flags' placeholders. Of config, only what describes the inputs matters.
func (f *ResourceFlags) Parse(config template.Config) (*Resources, error) {
	if f.PerKey < 0 || (f.KeyBy == "") != (f.PerKey == 0) {
		return nil, errors.New("--key-by TEXT and --per-key N go together, and N must be 1 or more")
	}
	r := &Resources{flags: f}
	var err error
	if f.KeyBy != "" {
		r.key, err = parseFlagText(config, "--key-by", f.KeyBy)
		if err != nil {
			return nil, err
		}
	}
	sources := []string{f.CPUs, f.Memory, f.GPUs}
	for i, n := range []need{{flag: "--cpus", set: setCPUs}, {flag: "--memory", set: setMemory}, {flag: "--gpus", set: setGPUs}} {
		if sources[i] == "" {
			continue
		}
		n.text, err = parseFlagText(config, n.flag, sources[i])
		if err == nil && n.isConstant(sources[i], config) {
			err = n.apply(new(client.Needs), sources[i]) // one message, and not one for each job
		}
		if err != nil {
			return nil, err
		}
		r.needs = append(r.needs, n)
	}
	return r, nil
}

func parseFlagText(config template.Config, flag, source string) (*template.Text, error) {
	if strings.Contains(source, "{%}") {
		return nil, fmt.Errorf("%s: a job has no slot before it starts, so {%%} cannot be used", flag)
	}
	parsed, err := config.ParseText(source)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return parsed, nil
}

// isConstant reports whether expanding leaves the flag's text as it is.
func (n need) isConstant(source string, config template.Config) bool {
	var rows [][]string
	if config.Width > 0 {
		rows = [][]string{make([]string, config.Width)}
	}
	return n.text.Expand(1, rows) == source
}

func (n need) apply(needs *client.Needs, value string) error {
	err := n.set(needs, strings.TrimSpace(value))
	if err != nil {
		return fmt.Errorf("%s %q: %w", n.flag, text.Clip(value, 100), err)
	}
	return nil
}

func setCPUs(needs *client.Needs, value string) error {
	n, err := strconv.ParseUint(value, 10, 20)
	if err != nil || n == 0 {
		return errors.New("want a whole number, 1 or more")
	}
	needs.CPUs = int(n)
	return nil
}

func setMemory(needs *client.Needs, value string) error {
	size, err := units.RAMInBytes(value)
	if err != nil || size < 0 {
		return errors.New("want a size such as 500M or 2G")
	}
	// Some schedulers read a bare number as megabytes, and here it would reserve nothing.
	if size > 0 && size < 1<<20 && strings.Trim(value, "0123456789.") == "" {
		return errors.New("a bare number is bytes; give a unit, as in 500M or 2G")
	}
	needs.Memory = size
	return nil
}

func setGPUs(needs *client.Needs, value string) error {
	n, err := strconv.ParseUint(value, 10, 20)
	if err != nil {
		return errors.New("want a whole number")
	}
	needs.GPUs = int(n)
	return nil
}

// Of returns the key and the needs of one job, or why it must fail without running.
func (r *Resources) Of(seq int, rows [][]string) (key string, needs client.Needs, err error) {
	if r.key != nil {
		// To the pool an empty key is none, which no limit holds.
		key = cmp.Or(r.key.Expand(seq, rows), "\x00")
	}
	for _, n := range r.needs {
		err = n.apply(&needs, n.text.Expand(seq, rows))
		if err != nil {
			return key, client.Needs{}, err
		}
	}
	return key, needs, nil
}

// FitJobs lowers -j to the number of inputs, unless --cpus lets a job count as several.
func (r *Resources) FitJobs(flags *driver.Flags, inputs *Inputs) {
	flags.Weighted = r.flags.CPUs != ""
	if !flags.Weighted {
		flags.Jobs = inputs.atMost(flags.Jobs)
	}
}

// WithResources returns the task with the flags' limits. attributes must return what Of gave for a job.
func WithResources[In, Out any](task client.Task[In, Out], r *Resources, attributes func(In) (string, client.Needs)) client.Task[In, Out] {
	task = task.With(client.Options{ConcurrencyPerKey: r.flags.PerKey, StallTimeout: r.flags.StallTimeout})
	if r.key != nil {
		task = task.KeyBy(func(in In) string {
			key, _ := attributes(in)
			return key
		})
	}
	if r.needs != nil {
		task = task.NeedsBy(func(in In) client.Needs {
			_, needs := attributes(in)
			return needs
		})
	}
	return task
}
