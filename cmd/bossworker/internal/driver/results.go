package driver

import (
	"io"
	"time"
)

// Results writes the results of jobs that ran elsewhere, as Do writes its own.
type Results struct {
	console *console
	json    *jsonLines // nil for text
	quiet   bool
	start   time.Time
	outcome Outcome
}

// NewResults writes JSON lines, or else leaves stdout to its caller.
func NewResults(asJSON, quiet bool) *Results {
	r := &Results{console: newConsole(func(error) {}), quiet: quiet, start: time.Now()}
	r.outcome = Outcome{Counts: map[string]int{}, noun: "job", failures: &failures{}}
	if asJSON {
		r.json = newJSONLines(r.Stdout())
	}
	return r
}

// Stdout is for a job's output.
func (r *Results) Stdout() io.Writer { return &r.console.stdout }

// Stderr is like Stdout.
func (r *Results) Stderr() io.Writer { return &r.console.stderr }

// Add numbers and counts a job, and writes its JSON. The summary calls it by name.
func (r *Results) Add(job *Job, name string) error {
	job.Seq = r.outcome.Total + 1
	named := *job
	named.Input = name
	if r.outcome.add(&named); r.json == nil {
		return nil
	}
	return r.json.write(job)
}

// Finish writes the summary, and returns what the command should. Stopped is nil,
// or why not all results came.
func (r *Results) Finish(stopped error) error {
	r.outcome.Stopped, r.outcome.Elapsed = stopped, time.Since(r.start)
	r.console.summarize(&r.outcome, r.quiet)
	return r.outcome.Err()
}
