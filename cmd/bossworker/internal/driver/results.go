package driver

import (
	"cmp"
	"io"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver/report"
)

// Results writes the results of jobs that ran elsewhere, as Do writes its own.
type Results struct {
	console      *console
	json         *JSONWriter // nil for text
	quiet        bool
	recorder     *recorder
	stopProgress func()
}

// NewResults writes JSON lines, or else leaves stdout to its caller.
func NewResults(asJSON, quiet bool) *Results {
	r := &Results{console: newConsole(func(error) {}), quiet: quiet, recorder: newRecorder(""), stopProgress: func() {}}
	r.console.bufferStdout()
	if asJSON {
		r.json = NewJSONWriter(r.Stdout())
	}
	return r
}

// ReportTo has Finish write a report. It refuses a path that cannot take one.
func (r *Results) ReportTo(path, title string) error {
	r.recorder.reportPath, r.recorder.page.Title = path, title
	return report.Check(path)
}

// ShowProgress draws a bar until Finish, if stderr is a terminal. load is called for
// each frame, on another goroutine.
func (r *Results) ShowProgress(total int, load func() (running, queued int)) {
	if !r.console.interactive || r.quiet {
		return
	}
	progress := &r.recorder.progress
	progress.total.Store(int64(total))
	progress.read.Store(int64(total))
	r.stopProgress = progress.show(r.console, false, func() (stats client.Stats) {
		stats.Running, stats.Queued = load()
		return stats
	})
}

// Stdout is for a job's output.
func (r *Results) Stdout() io.Writer { return &r.console.stdout }

// Stderr is like Stdout.
func (r *Results) Stderr() io.Writer { return &r.console.stderr }

// Add numbers and counts a job, and writes its JSON. The summary and the report call it by name.
func (r *Results) Add(job *Job, name string) error {
	job.Seq = r.recorder.outcome.Total + 1
	page := &r.recorder.page
	if r.recorder.reportPath != "" && !job.Start.IsZero() && job.Start.Before(page.Start) {
		page.Start = job.Start // the timeline must reach back to jobs that began before the wait
	}
	named := *job
	named.Input = name
	r.recorder.add(&named)
	if r.json == nil {
		return nil
	}
	return r.json.job(job)
}

// Finish writes the report and the summary, and returns what the command should.
// Stopped is nil, or why not all results came.
func (r *Results) Finish(stopped error) error {
	stopped = cmp.Or(stopped, r.console.flush())
	r.stopProgress()
	outcome := r.recorder.finish(stopped)
	r.console.summarize(outcome, r.quiet)
	return outcome.Err()
}
