package mapper

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/run"
)

// jobs yields a job for each input that an earlier run has not done. It runs on
// the pool's reading goroutine.
func (e *engine) jobs(yield func(job, error) bool) {
	seq, empty := 0, 0
	for row, err := range e.inputs.Rows() {
		if err != nil {
			yield(job{}, err)
			return
		}
		if e.isEmptyLine(row.Values) {
			empty++
			continue
		}
		seq++
		j := e.newJob(row.Values)
		j.Seq, j.EmptyBefore = seq, empty
		empty = 0
		j.Refusal = cmp.Or(row.Doubt, j.Refusal)
		e.setLimits(&j, row.Values)
		if !e.log.Skip(row.Values) && !yield(j, nil) {
			return
		}
	}
	e.emptyAtEnd.Store(int64(empty))
}

func (e *engine) setLimits(j *job, values []string) {
	if e.options.Resources == (run.ResourceFlags{}) {
		return
	}
	key, needs, err := e.resources.Of(j.Seq, [][]string{values})
	j.Limits = &limits{key, needs}
	if err != nil {
		j.Refusal = err.Error()
	}
}

// isEmptyLine finds the lines that are no input, and only keep their place in the output.
func (e *engine) isEmptyLine(values []string) bool {
	if !e.skipsEmpty || len(values) > 1 {
		return false
	}
	return values[0] == "" || e.options.JSONInput && strings.TrimSpace(values[0]) == ""
}

// isTable reports whether an input is a row of several values, or of named ones.
func (e *engine) isTable() bool { return e.inputs.Width > 1 || e.inputs.Columns != nil }

// newJob gives a command a row with tabs between its values, and a function a list
// or, if the columns have names, an object.
func (e *engine) newJob(values []string) job {
	if !e.isTable() && len(values) == 1 {
		return job{Line: values[0]}
	}
	j := job{Line: strings.Join(values, "\t"), Values: values}
	if e.options.Program.Function == "" {
		if slices.ContainsFunc(values, func(value string) bool { return strings.Contains(value, "\t") }) {
			j.Refusal = "a value holds a tab, which separates the values in a line"
		}
		return j
	}
	if !e.isTable() { // --colsep, and a row that is longer than the first
		j.Refusal = "this row has several values, and the first had one"
		return j
	}
	if !utf8.ValidString(j.Line) {
		j.Refusal = "a row goes to the function as JSON, and this one is not UTF-8"
		return j
	}
	j.Line = rowAsJSON(e.inputs.Columns, values)
	return j
}

func rowAsJSON(columns, values []string) string {
	quote := func(s string) string {
		quoted, _ := json.Marshal(s) // a string cannot fail
		return string(quoted)
	}
	members := make([]string, len(values))
	for i, value := range values {
		members[i] = quote(value)
		if columns != nil {
			members[i] = quote(columns[i]) + ":" + members[i]
		}
	}
	if columns == nil {
		return "[" + strings.Join(members, ",") + "]"
	}
	return "{" + strings.Join(members, ",") + "}"
}
