// Package driver is what the commands that run many jobs share: their flags, the
// pool, signals, progress, JSON lines, the summary, the report and exit statuses.
package driver

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// Flags are the shared flags. What a command puts here before Register are its
// defaults.
type Flags struct {
	Jobs, Attempts                   int
	Timeout, Deadline                time.Duration
	Rate                             PerStep[float64]
	FailFast, KeepOrder, JSON, Quiet bool
	Report                           string

	// Register adds no flags for these.
	Halt Halt
	Pool PoolFlags
	// Weighted says that a job may count as several of Jobs.
	Weighted bool
}

// maxJobs bounds -j, so that a slip of the finger does not swamp the machine.
const maxJobs = 10_000

// Register adds the flags to fs. With steps, --rate also takes STEP=N.
func (f *Flags) Register(fs *pflag.FlagSet, steps ...string) {
	f.Attempts = max(f.Attempts, 1)
	jobs := (*jobCount)(&f.Jobs)
	fs.VarP(jobs, "jobs", "j", "run `N` at once; 200% is two for each CPU")
	fs.VarP(jobs, "max-procs", "P", "")
	fs.Lookup("max-procs").Hidden = true
	fs.Var(Duration(&f.Timeout), "timeout", "stop a job after this `TIME`: 1.5 (seconds) or 1m30s")
	fs.Var(Duration(&f.Deadline), "deadline", "stop the whole run after this `TIME`, and exit 124")
	fs.Var(&count{&f.Attempts, math.MaxInt32}, "attempts", "try a job up to `N` times")
	rate := "start at most `N` jobs a second"
	if len(steps) > 0 {
		rate = "at most N starts a second, as `[STEP=]N`, for " + strings.Join(steps, ", ")
	}
	fs.Var(f.Rate.Flag(steps...), "rate", rate)
	fs.BoolVar(&f.FailFast, "fail-fast", f.FailFast, "stop everything at the first failure")
	fs.BoolVarP(&f.KeepOrder, "keep-order", "k", f.KeepOrder, "print results in the order of the input")
	fs.BoolVar(&f.JSON, "json", f.JSON, "print one JSON object a line for every job")
	fs.StringVar(&f.Report, "report", f.Report, "write a report of the run to `FILE.html`")
	fs.BoolVarP(&f.Quiet, "quiet", "q", f.Quiet, "no progress bar, and no summary unless something failed")
}

// jobsForZero is what -j0 gives, which other tools read as "as many as possible".
const jobsForZero = 250

// jobCount is -j. Besides a number, it takes a share of the CPUs (200%) or a
// difference from their number (+1, -1).
type jobCount int

func (j *jobCount) Type() string   { return "N" }
func (j *jobCount) String() string { return strconv.Itoa(int(*j)) }

func (j *jobCount) Set(s string) error {
	number, share := strings.CutSuffix(s, "%")
	parsed, err := strconv.ParseInt(number, 10, 20)
	n, cpus := int(parsed), runtime.GOMAXPROCS(0)
	switch {
	case err != nil:
	case share && n > 0:
		n = max(1, cpus*n/100)
	case !share && strings.ContainsAny(number, "+-"):
		n = max(1, cpus+n)
	case !share && n == 0:
		n = max(jobsForZero, cpus)
	}
	if err != nil || n < 1 || n > maxJobs {
		return fmt.Errorf("want a whole number up to %d, or a share of the CPUs such as 200%%", maxJobs)
	}
	*j = jobCount(n)
	return nil
}

type count struct {
	n    *int
	most int
}

func (c *count) Type() string   { return "N" }
func (c *count) String() string { return strconv.Itoa(*c.n) }

func (c *count) Set(s string) error {
	n, err := strconv.Atoi(s)
	if err != nil || n < 1 || n > c.most {
		return fmt.Errorf("want a whole number from 1 to %d", c.most)
	}
	*c.n = n
	return nil
}

// Duration is a flag for d that takes seconds ("1.5") or units ("1m30s").
func Duration(d *time.Duration) pflag.Value { return (*duration)(d) }

type duration time.Duration

func (d *duration) Type() string { return "TIME" }

func (d *duration) String() string {
	if *d == 0 {
		return "0" // which pflag leaves out of the help
	}
	return time.Duration(*d).String()
}

func (d *duration) Set(s string) error {
	if strings.Trim(s, "0123456789.") == "" {
		s += "s"
	}
	parsed, err := time.ParseDuration(s)
	if err != nil || parsed < 0 {
		return errors.New("want seconds, as in 1.5, or a time with units, as in 1m30s")
	}
	*d = duration(parsed)
	return nil
}

// PerStep is a limit that steps of a chain may have their own value of. Zero
// is no limit.
type PerStep[T int | float64] struct {
	All   T
	Steps map[string]T
}

// For returns the limit of one step.
func (p *PerStep[T]) For(step string) T {
	if limit, ok := p.Steps[step]; ok {
		return limit
	}
	return p.All
}

// Flag is a flag for p that takes N, or STEP=N for one of steps, repeated or
// separated by commas. A bare N replaces the defaults that p holds now, but
// not a STEP=N of the user's, wherever that stands.
func (p *PerStep[T]) Flag(steps ...string) pflag.Value {
	p.Steps = maps.Collect(maps.All(p.Steps))
	return &perStepFlag[T]{limits: p, steps: steps, given: map[string]T{}}
}

type perStepFlag[T int | float64] struct {
	limits *PerStep[T]
	steps  []string
	given  map[string]T
}

func (f *perStepFlag[T]) Type() string { return "N" }

func (f *perStepFlag[T]) String() string {
	var parts []string
	if f.limits.All != 0 {
		parts = append(parts, fmt.Sprint(f.limits.All))
	}
	for _, step := range f.steps {
		if limit, ok := f.limits.Steps[step]; ok {
			parts = append(parts, fmt.Sprint(step, "=", limit))
		}
	}
	return strings.Join(parts, ",")
}

func (f *perStepFlag[T]) Set(s string) error {
	parts := []string{s}
	if len(f.steps) > 0 {
		parts = strings.Split(s, ",")
	}
	for _, part := range parts {
		step, number, named := strings.Cut(strings.TrimSpace(part), "=")
		if !named {
			number = step
		}
		value, err := strconv.ParseFloat(number, 64)
		limit := T(value)
		switch {
		case err != nil || value < 0 || value > math.MaxInt32 || float64(limit) != value || named && len(f.steps) == 0:
			return errors.New("want a number such as 20, or 0 for no limit")
		case !named:
			f.limits.All, f.limits.Steps = limit, maps.Clone(f.given)
		case slices.Contains(f.steps, step):
			f.given[step], f.limits.Steps[step] = limit, limit
		default:
			return fmt.Errorf("%q is not one of the steps %s", step, strings.Join(f.steps, ", "))
		}
	}
	return nil
}
