// Package report writes a run as one self-contained HTML page.
package report

import (
	"bufio"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

var (
	//go:embed page.html
	page string
	//go:embed page.css
	style string
	// The page has one script: these files, in this order.
	//go:embed data.js
	dataScript string
	//go:embed timeline.js
	timelineScript string
	//go:embed memory.js
	memoryScript string
	//go:embed table.js
	tableScript string
	//go:embed page.js
	pageScript string
)

// Run is what a page shows.
type Run struct {
	Title   string
	Noun    string // what a row is called: "job", "host"
	Start   time.Time
	Elapsed time.Duration
	Stopped string   // why the run was cut short, if it was
	Steps   []string // the columns of the grid of rows by step; none for no grid

	memory memorySeries
	rows   []Row
	// Jobs that were ok have an allowance of their own, so that they crowd out no failure.
	ok, others allowance
	omitted    map[string]int // by status
}

// A page that a browser can open has at most this much of each allowance.
const (
	maxRows = 250_000
	maxText = 64 << 20
	// attemptSize is what an earlier attempt counts toward maxText.
	attemptSize = 128
)

type allowance struct{ rows, text int }

// Add lists a job or, once the page is full, only counts it.
func (r *Run) Add(row Row) {
	row.Input, row.Error, row.Detail = text.Clip(row.Input, 1000), text.Clip(row.Error, 1000), text.Clip(row.Detail, 8000)
	used := &r.others
	if row.Status == "ok" {
		used = &r.ok
	}
	if used.rows == maxRows || used.text >= maxText {
		if r.omitted == nil {
			r.omitted = map[string]int{}
		}
		r.omitted[row.Status]++
		return
	}
	used.rows++
	used.text += len(row.Input) + len(row.Error) + len(row.Detail)
	for _, cell := range row.Steps {
		used.text += len(cell.Status) + len(cell.Note)
	}
	used.text += len(row.Earlier) * attemptSize
	r.rows = append(r.rows, row)
}

// Row is one job.
type Row struct {
	Seq            int
	Input          string
	Status         string
	Error, Detail  string
	Attempts, Slot int
	// Start, Duration and Slot are those of the last attempt. Start is zero if there was none.
	Start    time.Time
	Duration time.Duration
	Earlier  []Attempt
	// CPU and PeakMemory, in bytes, are the last attempt's, and zero if they were not measured.
	CPU        time.Duration
	PeakMemory int64
	Steps      []Cell
}

// Attempt is a try that another followed.
type Attempt struct {
	Start    time.Time
	Duration time.Duration
	Slot     int
	Status   string
}

// Cell is how one step of a job went.
type Cell struct {
	// Status is a job's status, or "off" for a step left out on purpose. An
	// empty one, like "skipped", shows as not checked.
	Status string
	Note   string
}

// Write writes the page. All text from the run is data for the page's script,
// which shows it only as text nodes; encoding/json escapes every "<" in it.
func (r *Run) Write(w io.Writer) error {
	filled := strings.NewReplacer("/*STYLE*/", style, "/*SCRIPT*/", dataScript+timelineScript+memoryScript+tableScript+pageScript, "NONCE", rand.Text()).Replace(page)
	before, after, _ := strings.Cut(filled, "/*DATA*/")
	out := bufio.NewWriter(w) // remembers an error until Flush
	_, _ = out.WriteString(before)
	encoder := json.NewEncoder(out)
	err := encoder.Encode(map[string]any{
		"title": r.Title, "noun": r.Noun, "start": r.Start.UnixMilli(), "elapsed": text.Milliseconds(r.Elapsed),
		"stopped": r.Stopped, "steps": r.Steps, "omitted": r.omitted, "memory": r.memory.record(),
	})
	for _, row := range r.rows {
		_ = out.WriteByte(',')
		err = errors.Join(err, encoder.Encode(r.record(row)))
	}
	_, _ = out.WriteString(after)
	return errors.Join(err, out.Flush())
}

// record is a row as data.js reads it: an array, which takes half the room of an object.
func (r *Run) record(row Row) []any {
	all := row.Earlier
	if !row.Start.IsZero() {
		all = append(slices.Clip(all), Attempt{Start: row.Start, Duration: row.Duration, Slot: row.Slot, Status: row.Status})
	}
	attempts := make([][4]any, len(all))
	for i, a := range all {
		attempts[i] = [4]any{a.Status, a.Slot, max(0, text.Milliseconds(a.Start.Sub(r.Start))), text.Milliseconds(a.Duration)}
	}
	cells := make([][2]string, len(row.Steps))
	for i, cell := range row.Steps {
		cells[i] = [2]string{cell.Status, cell.Note}
	}
	return []any{row.Seq, row.Input, row.Status, row.Error, row.Detail, row.Attempts, attempts, cells, text.Milliseconds(row.CPU), row.PeakMemory}
}
