package driver

import (
	"cmp"
	"fmt"
	"time"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver/report"
)

// A recorder counts a run's jobs for its progress bar, its summary and its report.
type recorder struct {
	outcome    *Outcome
	progress   progress
	page       report.Run
	reportPath string // empty if there is to be no report
}

func newRecorder(noun string) *recorder {
	noun = cmp.Or(noun, "job")
	return &recorder{
		outcome: &Outcome{Counts: map[string]int{}, noun: noun, failures: &failures{}},
		page:    report.Run{Noun: noun, Start: time.Now()},
	}
}

func (r *recorder) add(job *Job) {
	r.outcome.add(job)
	r.progress.done.Add(1)
	if isFailure(job.Status) {
		r.progress.failed.Add(1)
	}
	if r.reportPath == "" {
		return
	}
	row := report.Row{
		Seq: job.Seq, Input: job.Input, Status: job.Status, Error: job.Error,
		Detail: job.Detail, Attempts: job.Attempts, Slot: job.Slot,
		Start: job.Start, Duration: job.Duration, Steps: job.Steps, CPU: job.CPU, PeakMemory: job.PeakMemory,
	}
	for _, a := range job.Earlier {
		row.Earlier = append(row.Earlier, report.Attempt{Start: a.Start, Duration: a.Duration, Slot: a.Slot, Status: a.Status.String()})
	}
	r.page.Add(row)
}

// finish writes the report, and returns the outcome. stopped is as in Outcome.
func (r *recorder) finish(stopped error) *Outcome {
	o := r.outcome
	o.Stopped, o.Elapsed = stopped, time.Since(r.page.Start)
	if r.reportPath == "" {
		return o
	}
	r.page.Elapsed, r.page.Stopped = o.Elapsed, o.whyStopped()
	err := r.page.Save(r.reportPath)
	_, fault := ExitCode(stopped)
	if err != nil && fault {
		o.Stopped = fmt.Errorf("%w; %w", stopped, err)
	} else if err != nil {
		o.Stopped = err
	}
	return o
}
