package cli

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/command"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// A jobView is one of the daemon's jobs as the user sees it.
type jobView struct {
	ID    client.JobID `json:"id"`
	Task  string       `json:"task"`
	Input string       `json:"input"` // a command line, or JSON
	Key   string       `json:"key,omitempty"`
	// Status is "queued", "running", or how the job ended.
	Status     string          `json:"status"`
	Error      string          `json:"error"`
	Attempts   int             `json:"attempts"`
	Submitted  time.Time       `json:"submitted"`
	Started    time.Time       `json:"started,omitzero"`
	DurationMS float64         `json:"duration_ms"`
	ExitCode   *int            `json:"exit_code,omitempty"`
	Signal     *string         `json:"signal,omitempty"`
	Output     json.RawMessage `json:"output,omitempty"`
}

// anyTask decodes the values of every task.
var anyTask = client.Remote[any, any]("any")

// view needs a record with its values.
func view(r client.Record) *jobView {
	v := &jobView{
		ID: r.ID, Task: r.Task, Input: r.Label, Key: r.Key, Status: r.State.String(), Attempts: r.Attempts,
		Submitted: r.Submitted, Started: r.Start, DurationMS: text.Milliseconds(r.Duration),
	}
	result := anyTask.Result(r)
	if v.Input == "" && !r.Private {
		v.Input = string(toJSON(result.In))
	}
	if r.State != client.Ended {
		return v
	}
	v.Status = result.Status().String()
	if errors.Is(result.Err, context.Canceled) {
		v.Error = "cancelled on request"
	} else if failure, ok := errors.AsType[*client.JobError](result.Err); ok {
		v.Error = failure.Message
	}
	if r.Task == commandTask {
		v.ExitCode, v.Signal = command.Task.Result(r).Out.Status()
	} else if result.Err == nil || result.Out != nil {
		v.Output = toJSON(result.Out)
	}
	return v
}
