package mapper

import (
	"bytes"
	"encoding/json"
	"errors"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/client/script"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// String is the input as messages and tags show it.
func (j job) String() string {
	if j.Values != nil {
		return strings.Join(j.Values, " ")
	}
	return j.Line
}

// receive takes all that a job prints for stderr, since stdout holds the answers.
func (e *engine) receive(_ job, piece client.Output) {
	piece.Stderr = true
	if err := e.outputs.Receive(piece); err != nil {
		e.session.Fail(err)
	}
}

func (e *engine) describe(r result, j *driver.Job) {
	e.result, e.output = r, e.outputs.Finished(r.Index, r.Attempts)
	j.Seq, j.Input = r.In.Seq, r.In.String()
	if r.In.Values != nil {
		j.Rows = [][]string{r.In.Values}
	}
	switch {
	case e.output.Lost != nil:
		j.Status, j.Error = driver.Failed, "its output was lost"
	case r.Err != nil:
		e.describeFailure(r, j)
	case e.log != nil:
		j.Process = strconv.Itoa(r.Out.PID)
		if r.Start.After(e.lastAnswers[r.Slot].start) {
			e.lastAnswers[r.Slot] = lastAnswer{r.Out.PID, r.Start}
		}
	}
	if e.options.Shared.JSON {
		j.Fields = []driver.Field{{Name: "output", Value: outputField(r, j)}, {Name: "stderr", Value: &e.output.Stderr}}
		if r.In.Values != nil {
			j.Fields = append(j.Fields, driver.Field{Name: "values", Value: r.In.Values})
		}
		j.Fields = append(j.Fields, j.UsageFields()...)
	}
}

func outputField(r result, j *driver.Job) any {
	switch {
	case j.Status != driver.OK:
		return nil
	case r.Out.IsJSON:
		return json.RawMessage(r.Out.Text)
	}
	return driver.String(r.Out.Text)
}

// A fault is why no job of a run can succeed.
type fault struct {
	message string
	kind    error
}

func (f *fault) Error() string { return f.message }
func (f *fault) Unwrap() error { return f.kind }

func (e *engine) describeFailure(r result, j *driver.Job) {
	j.Detail = e.output.Stderr.Tail(3000) // which has the traceback too
	if failure, ok := errors.AsType[*client.JobError](r.Err); ok && failure.Signal != 0 {
		j.Signal = new(unix.SignalName(failure.Signal))
	}
	for _, kind := range []error{script.ErrStart, script.ErrSurplus, script.ErrNoFlush} {
		if !errors.Is(r.Err, kind) {
			continue
		}
		// The cause is shown once, as the error of the run.
		e.session.Fail(&fault{j.Error, kind})
		j.Status, j.Error = driver.Cancelled, kind.Error()
		if errors.Is(kind, script.ErrStart) || r.Out.PID == 0 { // no program got it
			j.Status, j.Attempts = driver.Skipped, 0
		}
	}
}

// print keeps line n of the output beside line n of the input, if they are in order.
func (e *engine) print(j *driver.Job) error {
	if err := e.outputs.Print(e.output); err != nil {
		return err
	}
	ordered := e.options.Shared.KeepOrder
	if ordered {
		e.owed += e.result.In.EmptyBefore
	}
	switch {
	case j.Status == driver.OK:
		return e.printAnswer(e.result.Out.Text)
	case !ordered:
		return nil
	case j.Status == driver.Cancelled || j.Status == driver.Skipped:
		e.owed++ // a run that was stopped does not end in thousands of empty lines
		return nil
	}
	return e.printAnswer("")
}

func (e *engine) printAnswer(answer string) error {
	line := e.line[:0]
	for ; e.owed > 0; e.owed-- {
		line = append(line, '\n')
	}
	answer = strings.TrimSuffix(answer, "\n")
	if e.options.Tag {
		tag := text.Line(e.result.In.String()) + "\t"
		answer = tag + strings.ReplaceAll(answer, "\n", "\n"+tag)
	}
	line = append(append(line, answer...), '\n')
	if cap(line) <= 1<<20 {
		e.line = line
	}
	_, err := e.session.Stdout().Write(line)
	return err
}

func (e *engine) printLastEmptyLines() error {
	shared := e.options.Shared
	if !shared.KeepOrder || shared.JSON || e.owed > 0 {
		return nil
	}
	_, err := e.session.Stdout().Write(bytes.Repeat([]byte("\n"), int(e.emptyAtEnd.Load())))
	return err
}
