package driver

import (
	"errors"
	"strconv"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver/report"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// The statuses of a job, as client.Status spells them.
const (
	OK        = "ok"
	Failed    = "failed"
	Timeout   = "timeout"
	Crashed   = "crashed"
	Cancelled = "cancelled"
	Skipped   = "skipped"
)

// Job is one result as the user sees it.
type Job struct {
	Seq            int // from 1
	Input          string
	Status         string
	Error          string
	Attempts, Slot int
	Start          time.Time
	Duration       time.Duration
	CPU            time.Duration
	PeakMemory     int64
	Earlier        []client.Attempt // the attempts before the last
	Fields         []Field          // members of its JSON object, after the shared ones
	Detail         string           // more text for the report
	Steps          []report.Cell    // its row in the report's grid

	// For the job log.
	Rows     [][]string // what was passed to Skip; by default, one row that holds Input
	ExitCode *int
	Signal   *string
	Process  string // see joblog.Entry
	Results  string // likewise

	unsatisfiable bool // it was skipped because it can never fit, which the summary must say
}

// UsageFields are the members of a job's JSON object that say what it took.
func (j *Job) UsageFields() []Field {
	return []Field{{"cpu_ms", text.Milliseconds(j.CPU)}, {"peak_memory", j.PeakMemory}}
}

// isFailure tells a job that went wrong from one that was stopped from outside.
func isFailure(status string) bool {
	return status == Failed || status == Timeout || status == Crashed
}

func (j *Job) end() time.Time { return j.Start.Add(j.Duration) }

// ExitError ends the program with a status and no further message.
type ExitError struct {
	Code   int
	Reason string
}

func (e *ExitError) Error() string {
	if e.Reason == "" {
		return "exit status " + strconv.Itoa(e.Code)
	}
	return e.Reason
}

// ErrDeadline is why a run stopped at --deadline.
var ErrDeadline = &ExitError{Code: 124, Reason: "the deadline passed"}

var errStdoutClosed = &ExitError{Code: 141, Reason: "stdout was closed"}

// ExitCode returns the exit status for a command's error, and whether that
// error has yet to be shown.
func ExitCode(err error) (code int, show bool) {
	if err == nil {
		return 0, false
	}
	if exit, ok := errors.AsType[*ExitError](err); ok {
		return exit.Code, false
	}
	return 2, true
}

// Outcome is how a run went.
type Outcome struct {
	Total   int
	Counts  map[string]int // by status
	Elapsed time.Duration
	// Cause is the failure that ended first, if there was one.
	Cause *Job
	// Stopped is why the run was cut short, other than by --fail-fast:
	// ErrDeadline, an *ExitError for a signal or a closed stdout, or a fault
	// of the program or its input.
	Stopped error
	// Notes are what the command adds to the summary's last line.
	Notes []string
	// SummaryCounts, if not nil, replace the summary's counts by status.
	SummaryCounts []Count

	noun     string
	failFast bool
	inputCut bool
	halted   string    // why --halt stopped the run, if it did
	goalMet  bool      // it did so because enough jobs had succeeded
	failures *failures // nil if the command lists them itself
}

// A Count is one of the numbers in the summary's last line.
type Count struct {
	N     int
	Label string
	// Status gives it its colour.
	Status string
}

// Err is what the command should return, for ExitCode to read.
func (o *Outcome) Err() error {
	switch {
	case o.Stopped != nil:
		return o.Stopped
	case o.goalMet:
		return nil
	case o.Counts[OK] != o.Total || o.inputCut:
		return &ExitError{Code: 1}
	}
	return nil
}

func (o *Outcome) add(job *Job) {
	o.Total++
	o.Counts[job.Status]++
	if job.unsatisfiable && o.failures != nil {
		o.failures.add(job)
	}
	if !isFailure(job.Status) {
		return
	}
	if o.Cause == nil || !job.Start.IsZero() && job.end().Before(o.Cause.end()) {
		o.Cause = job
	}
	if o.failures != nil {
		o.failures.add(job)
	}
}
