package driver

import (
	"fmt"
	"strings"
	"time"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// The summary fits a screen however many jobs failed.
const (
	maxReasons  = 10
	maxExamples = 5
)

// failures folds failed jobs by reason, in bounded memory.
type failures struct {
	reasons []*reason
	others  int
}

type reason struct {
	status, message string
	count           int
	inputs          []string
}

func (f *failures) add(job *Job) {
	message, _, _ := strings.Cut(job.Error, "\n")
	var found *reason
	for _, r := range f.reasons {
		if r.status == job.Status && r.message == message {
			found = r
		}
	}
	if found == nil {
		if len(f.reasons) == maxReasons {
			f.others++
			return
		}
		found = &reason{status: job.Status, message: message}
		f.reasons = append(f.reasons, found)
	}
	found.count++
	if len(found.inputs) < maxExamples {
		found.inputs = append(found.inputs, brief(job.Input))
	}
}

func brief(s string) string { return text.Line(text.Clip(s, 200)) }

// palette colours statuses, or leaves them plain if false.
type palette bool

func (p palette) paint(status, s string) string {
	if !p {
		return s
	}
	code := "31"
	switch status {
	case OK:
		code = "32"
	case Cancelled, Skipped:
		code = "33"
	}
	return "\x1b[" + code + "m" + s + "\x1b[0m"
}

func (o *Outcome) summary(colors palette) string {
	var b strings.Builder
	if o.failures != nil {
		for _, r := range o.failures.reasons {
			fmt.Fprintf(&b, "%s: %s\n", colors.paint(r.status, r.status), brief(r.message))
			for _, input := range r.inputs {
				fmt.Fprintf(&b, "  %s\n", input)
			}
			if more := r.count - len(r.inputs); more > 0 {
				fmt.Fprintf(&b, "  and %d more\n", more)
			}
		}
		if o.failures.others > 0 {
			fmt.Fprintf(&b, "and %d for other reasons; --json or --report lists them all\n", o.failures.others)
		}
	}
	// A fault is the command's error, and is shown as that.
	if _, fault := ExitCode(o.Stopped); !fault && o.whyStopped() != "" {
		fmt.Fprintf(&b, "stopped: %s\n", o.whyStopped())
	}
	fmt.Fprintf(&b, "%s in %s", text.Count(o.Total, o.noun), rounded(o.Elapsed))
	separator := ": "
	for _, count := range o.summaryCounts() {
		if count.N > 0 {
			b.WriteString(separator + colors.paint(count.Status, fmt.Sprint(count.N, " ", count.Label)))
			separator = ", "
		}
	}
	for _, note := range o.Notes {
		b.WriteString("; " + note)
	}
	if o.inputCut {
		b.WriteString("; the input was not read to its end")
	}
	return b.String() + "\n"
}

func (o *Outcome) summaryCounts() []Count {
	if o.SummaryCounts != nil {
		return o.SummaryCounts
	}
	var counts []Count
	for _, status := range []string{OK, Failed, Timeout, Crashed, Cancelled, Skipped} {
		counts = append(counts, Count{N: o.Counts[status], Label: status, Status: status})
	}
	return counts
}

func (o *Outcome) whyStopped() string {
	switch {
	case o.Stopped != nil:
		return o.Stopped.Error()
	case o.halted != "":
		return o.halted
	case o.failFast && o.Cause != nil:
		return fmt.Sprintf("--fail-fast, after %s: %s", brief(o.Cause.Input), brief(o.Cause.Error))
	}
	return ""
}

func rounded(d time.Duration) time.Duration {
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond)
	case d < time.Minute:
		return d.Round(10 * time.Millisecond)
	}
	return d.Round(time.Second)
}
