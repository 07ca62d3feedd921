package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/command"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/template"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// A jobView is one of the daemon's jobs as the user sees it.
type jobView struct {
	ID    client.JobID `json:"id"`
	Task  string       `json:"task"`
	Input string       `json:"input"` // a command line, or JSON
	Key   string       `json:"key,omitempty"`
	Label string       `json:"label,omitempty"`
	Name  string       `json:"name,omitempty"` // in its graph
	Dir   string       `json:"dir,omitempty"`
	// Status is the state of an unfinished job, or how the job ended.
	Status     string          `json:"status"`
	Error      string          `json:"error"`
	Stack      string          `json:"stack,omitempty"` // or the beginning of a crash report
	Attempts   int             `json:"attempts"`
	Retries    int             `json:"retries,omitempty"`
	Priority   int             `json:"priority"`
	WaitsFor   []client.JobID  `json:"waits_for,omitempty"`
	NotBefore  time.Time       `json:"not_before,omitzero"`
	Obstacle   string          `json:"obstacle,omitempty"`
	Submitted  time.Time       `json:"submitted"`
	Started    time.Time       `json:"started,omitzero"`
	DurationMS float64         `json:"duration_ms"`
	CPUMS      float64         `json:"cpu_ms"`
	PeakMemory int64           `json:"peak_memory"`
	ExitCode   *int            `json:"exit_code,omitempty"`
	Signal     *string         `json:"signal,omitempty"`
	Output     json.RawMessage `json:"output,omitempty"`

	earlier []client.Attempt
}

// anyTask decodes the values of every task.
var anyTask = client.Remote[any, any]("any")

func statusName(r client.Record) string {
	if r.State == client.Ended {
		return client.StatusOf(r.Err).String()
	}
	return r.State.String()
}

// view needs a record with its values.
func view(r client.Record) *jobView {
	v := &jobView{
		ID: r.ID, Task: r.Task, Key: r.Key, Label: r.Label, Status: r.State.String(), Attempts: r.Attempts, Retries: r.Retries,
		Priority: r.Priority, WaitsFor: r.Awaited, NotBefore: r.NotBefore, Obstacle: r.Obstacle,
		Submitted: r.Submitted, Started: r.Start, DurationMS: text.Milliseconds(r.Duration),
		CPUMS: text.Milliseconds(r.CPU), PeakMemory: r.PeakMemory,
	}
	if r.State == client.Running && !r.Start.IsZero() {
		v.DurationMS = text.Milliseconds(max(time.Since(r.Start), 0)) // another machine's clock may be ahead
	}
	var err error
	if r.Task == command.TaskName {
		err = v.addCommand(r)
	} else {
		err = v.addValues(r)
	}
	if r.Private {
		v.Input = r.Label // the first release kept a command's line there
	}
	if r.State == client.Ended {
		v.addOutcome(err)
	}
	return v
}

// addCommand returns the job's error.
func (v *jobView) addCommand(r client.Record) error {
	result := command.Task.Result(r)
	v.Dir, v.earlier = result.In.Dir, result.Earlier()
	if origin := result.In.Origin; origin != nil {
		v.Input, v.Name = origin.Line, origin.Name
	}
	v.Input = cmp.Or(v.Input, template.Join(result.In.Argv))
	v.ExitCode, v.Signal = result.Out.Status()
	return result.Err
}

// addValues returns the job's error.
func (v *jobView) addValues(r client.Record) error {
	result := anyTask.Result(r)
	v.Input, v.earlier = string(toJSON(result.In)), result.Earlier()
	if r.State == client.Ended && (result.Err == nil || result.Out != nil) {
		v.Output = toJSON(result.Out)
	}
	return result.Err
}

func (v *jobView) addOutcome(err error) {
	v.Status = client.StatusOf(err).String()
	if failure, ok := errors.AsType[*client.JobError](err); ok {
		v.Error, v.Stack = failure.Message, failure.Report
	}
	if errors.Is(err, context.Canceled) && (v.Status == client.StatusCancelled.String() || v.Status == client.StatusSkipped.String()) {
		v.Error = "cancelled on request"
	}
}

// title is what lists call the job.
func (v *jobView) title() string {
	title := v.Input
	if v.Task != command.TaskName || title == "" {
		title = v.Task + " " + title
	}
	if v.Name != "" {
		title = v.Name + ": " + title
	}
	return title
}

func (v *jobView) took() string {
	if v.Started.IsZero() || v.DurationMS == 0 && v.Status == client.Running.String() {
		return ""
	}
	took := time.Duration(v.DurationMS * float64(time.Millisecond))
	if took >= time.Minute || v.Status == client.Running.String() {
		return took.Round(time.Second).String()
	}
	return took.Round(time.Millisecond).String()
}

// used returns what is known of the job's use of the machine.
func (v *jobView) used() string {
	var parts []string
	if v.CPUMS > 0 {
		parts = append(parts, fmt.Sprint(time.Duration(v.CPUMS*float64(time.Millisecond)).Round(time.Millisecond), " of CPU"))
	}
	if v.PeakMemory > 0 {
		parts = append(parts, units.BytesSize(float64(v.PeakMemory))+" of memory at the peak")
	}
	return strings.Join(parts, ", ")
}

// waitsFor says what keeps an unfinished job from starting, besides a pause or busy workers.
func (v *jobView) waitsFor() string {
	switch {
	case len(v.WaitsFor) > 0:
		return nameJobs(v.WaitsFor)
	case !v.NotBefore.IsZero():
		return timestamp(v.NotBefore)
	default:
		return v.Obstacle
	}
}

func timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Format(time.DateTime)
}
