package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// A daemonView is the daemon as --json shows it.
type daemonView struct {
	PID     int            `json:"pid"`
	Started time.Time      `json:"started"`
	Tasks   []string       `json:"tasks"`
	Queued  int            `json:"queued"`
	Running int            `json:"running"`
	Results map[string]int `json:"results"`
	// These three are among the queued.
	Blocked     int          `json:"blocked"`
	Scheduled   int          `json:"scheduled"`
	Paused      int          `json:"paused"`
	QueuePaused bool         `json:"queue_paused"`
	Clients     int          `json:"clients"` // other than this one
	Attached    int          `json:"attached"`
	Trouble     string       `json:"trouble,omitempty"`
	Workers     []workerView `json:"workers"`
	Bosses      []bossView   `json:"bosses,omitempty"`
	Labels      []labelView  `json:"labels"`
	LabelsFrom  client.JobID `json:"labels_from,omitempty"` // the labels count no earlier job
	Jobs        []*jobView   `json:"jobs"`
}

type workerView struct {
	PID     int `json:"pid"`
	Slot    int `json:"slot"`
	Running int `json:"running"`
}

type labelView struct {
	Label      string         `json:"label"`
	Unfinished int            `json:"unfinished"`
	Results    map[string]int `json:"results"`
}

func viewDaemon(s *client.DaemonStatus) *daemonView {
	d := &daemonView{
		PID: s.PID, Started: s.Started, Tasks: s.Tasks, Queued: s.Queued, Running: s.Running, Results: byStatusName(s.Kept),
		Blocked: s.Blocked, Scheduled: s.Scheduled, Paused: s.Paused, QueuePaused: s.QueuePaused,
		Clients: s.Clients - 1, Attached: s.Attached, Trouble: s.Trouble, Bosses: viewBosses(s.Bosses),
		LabelsFrom: s.LabelsFrom, Workers: []workerView{}, Labels: []labelView{}, Jobs: []*jobView{},
	}
	for _, w := range s.Workers {
		d.Workers = append(d.Workers, workerView{w.PID, w.Slot, w.Running})
	}
	for _, l := range s.Labels {
		d.Labels = append(d.Labels, labelView{l.Label, l.Unfinished, byStatusName(l.Kept)})
	}
	return d
}

func byStatusName(counts map[client.Status]int) map[string]int {
	named := map[string]int{}
	for _, status := range allStatuses {
		named[status.String()] = counts[status]
	}
	return named
}

func (o *statusOptions) writeDaemon(ctx context.Context, pool *client.Pool, page io.Writer) error {
	s, err := pool.Status(ctx)
	if err != nil {
		return err
	}
	d := viewDaemon(&s)
	if o.last > 0 {
		err = eachRecord(ctx, pool, client.Query{Newest: o.last, Values: true}, func(r client.Record) error {
			d.Jobs = append(d.Jobs, o.view(r))
			return nil
		})
	}
	if err == nil && len(s.InHand) > 0 {
		// A filter would do, but status must work on a daemon of the first release too.
		err = eachRecord(ctx, pool, client.Query{IDs: s.InHand, Unfinished: true, Values: true}, func(r client.Record) error {
			if r.State == client.Running {
				d.Jobs = append(d.Jobs, o.view(r))
			}
			return nil
		})
	}
	if err != nil && !errors.Is(err, client.ErrUnknownJob) { // one may have ended and expired meanwhile
		return err
	}
	slices.SortStableFunc(d.Jobs, func(a, b *jobView) int { return cmp.Compare(a.ID, b.ID) })
	d.Jobs = slices.CompactFunc(d.Jobs, func(a, b *jobView) bool { return a.ID == b.ID })
	if o.json {
		return driver.NewJSONWriter(page).Value(d)
	}
	if err := d.writeSummary(page, busyWorkers(&s)); err != nil || len(d.Jobs) == 0 {
		return err
	}
	fmt.Fprintln(page)
	table := newJobTable(page)
	table.rows = d.Jobs
	return table.flush()
}

func newTable(w io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(w, 0, 0, 2, ' ', 0) }

func (d *daemonView) writeSummary(page io.Writer, busy int) error {
	var pids []string
	for _, w := range d.Workers {
		pids = append(pids, fmt.Sprint(w.PID))
	}
	table := newTable(page)
	fmt.Fprintf(table, "boss\tpid %d, since %s\n", d.PID, timestamp(d.Started))
	fmt.Fprintf(table, "workers\t%d busy of %d (%s)\n", busy, len(d.Workers), text.Clip(cmp.Or(strings.Join(pids, " "), "none"), 100))
	fmt.Fprintf(table, "tasks\t%s\n", text.Line(strings.Join(d.Tasks, " ")))
	fmt.Fprintf(table, "queue\t%s\n", d.describeQueue())
	results, _ := describeResults(d.Results)
	fmt.Fprintf(table, "results\t%s\n", cmp.Or(results, "none"))
	heading := "labels"
	for _, l := range d.Labels {
		results, ended := describeResults(l.Results)
		if ended > 0 {
			results = " (" + results + ")"
		}
		fmt.Fprintf(table, "%s\t%s: %d of %d done%s\n", heading, text.Line(text.Clip(l.Label, 60)), ended, ended+l.Unfinished, results)
		heading = ""
	}
	if d.LabelsFrom > 0 && len(d.Labels) > 0 {
		fmt.Fprintf(table, "\tcounted among the jobs from %d on\n", d.LabelsFrom)
	}
	writeBosses(table, d.Bosses)
	if d.Clients > 0 {
		fmt.Fprintf(table, "clients\t%d, with %s of their own\n", d.Clients, text.Count(d.Attached, "job"))
	}
	if d.QueuePaused {
		fmt.Fprint(table, "PAUSED\tno job starts until `bossworker resume`\n")
	}
	if d.Trouble != "" {
		fmt.Fprintf(table, "STALLED\t%s\n", text.Line(d.Trouble))
	}
	return table.Flush()
}

// describeQueue counts each job under the status that the list gives it.
func (d *daemonView) describeQueue() string {
	line := fmt.Sprintf("%d queued, %d running", d.Queued-d.Blocked-d.Scheduled-d.Paused, d.Running)
	for state, n := range []int{client.Blocked: d.Blocked, client.Scheduled: d.Scheduled, client.Paused: d.Paused} {
		if n > 0 {
			line += fmt.Sprint(", ", n, " ", client.State(state))
		}
	}
	return line
}

// describeResults returns a text such as "3 ok, 1 failed", and the sum.
func describeResults(counts map[string]int) (description string, sum int) {
	var parts []string
	for _, status := range allStatuses {
		if n := counts[status.String()]; n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", status))
			sum += n
		}
	}
	return strings.Join(parts, ", "), sum
}

// A jobTable lists jobs. A long list is aligned a part at a time, so that it needs
// little memory, and each part leaves out the columns that are empty in it.
type jobTable struct {
	page io.Writer
	rows []*jobView
}

var jobColumns = []struct {
	heading string
	cell    func(*jobView) string
}{
	{"ID", func(v *jobView) string { return fmt.Sprint(v.ID) }},
	{"STATUS", func(v *jobView) string { return v.Status }},
	{"WAITS FOR", (*jobView).waitsFor},
	{"PRIORITY", func(v *jobView) string { return fmt.Sprint(v.Priority) }},
	{"SUBMITTED", func(v *jobView) string { return timestamp(v.Submitted) }},
	{"TOOK", (*jobView).took},
	{"LABEL", func(v *jobView) string { return text.Clip(v.Label, 20) }},
	{"DIRECTORY", func(v *jobView) string { return shortDirectory(v.Dir) }},
	{"JOB", (*jobView).title},
}

func newJobTable(page io.Writer) *jobTable { return &jobTable{page: page} }

func (t *jobTable) add(v *jobView) error {
	const partSize = 1000
	v.Input, v.Output = text.Clip(v.Input, 100), nil
	t.rows = append(t.rows, v)
	if len(t.rows) == partSize {
		return t.flush()
	}
	return nil
}

func (t *jobTable) flush() error {
	if len(t.rows) == 0 {
		return nil
	}
	lines := make([][]string, 1+len(t.rows))
	for _, column := range jobColumns {
		if !slices.ContainsFunc(t.rows, func(v *jobView) bool { return column.cell(v) != "" }) {
			continue
		}
		lines[0] = append(lines[0], column.heading)
		for i, v := range t.rows {
			lines[1+i] = append(lines[1+i], text.Line(text.Clip(column.cell(v), 80)))
		}
	}
	t.rows = nil
	table := newTable(t.page)
	for _, cells := range lines {
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// shortDirectory keeps the end of a path, which tells it from others.
func shortDirectory(dir string) string {
	const most = 30
	if home, _ := os.UserHomeDir(); len(home) > 1 && strings.HasPrefix(dir+"/", home+"/") {
		dir = "~" + dir[len(home):]
	}
	if characters := []rune(dir); len(characters) > most {
		return "…" + string(characters[len(characters)-most+1:])
	}
	return dir
}
