package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

const watchInterval = 500 * time.Millisecond

type statusOptions struct {
	socket
	json, watch bool
	last        int
}

func newStatusCommand() *cobra.Command {
	o := new(statusOptions)
	cmd := &cobra.Command{
		Use:                   "status [flags] [ID...]",
		Short:                 "Show the daemon's queue, workers and jobs",
		Long:                  "Show the daemon's queue and workers, with its running and latest jobs; or all about some jobs.",
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			ids, err := parseIDs(args)
			if err == nil && o.last < 0 {
				err = errors.New("-n cannot be negative")
			}
			if err != nil {
				return err
			}
			return o.use(func(pool *client.Pool) error { return o.show(cmd.Context(), pool, ids) })
		},
	}
	fs := cmd.Flags()
	fs.IntVarP(&o.last, "last", "n", 20, "list the latest `N` jobs")
	fs.BoolVarP(&o.watch, "watch", "w", false, "keep it up to date, until the jobs named have ended")
	fs.BoolVar(&o.json, "json", false, "print one JSON object for the daemon, or one a line for every job named")
	o.register(cmd)
	return cmd
}

// show prints the status; under --watch again whenever it has changed.
func (o *statusOptions) show(ctx context.Context, pool *client.Pool, ids []client.JobID) error {
	var shown []byte
	for {
		var page bytes.Buffer
		if o.watch && !o.json && term.IsTerminal(syscall.Stdout) {
			page.WriteString("\x1b[H\x1b[2J")
		}
		var ended bool
		var err error
		if len(ids) > 0 {
			ended, err = o.writeJobs(ctx, pool, ids, &page)
		} else {
			err = o.writeDaemon(ctx, pool, &page)
		}
		if err == nil && !bytes.Equal(page.Bytes(), shown) {
			shown = page.Bytes()
			_, err = os.Stdout.Write(shown)
		}
		if err != nil || ended || !o.watch {
			return err
		}
		time.Sleep(watchInterval)
	}
}

func jsonEncoder(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder
}

func newTable(w io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(w, 0, 0, 2, ' ', 0) }

func (o *statusOptions) writeJobs(ctx context.Context, pool *client.Pool, ids []client.JobID, page *bytes.Buffer) (ended bool, err error) {
	ended, gap := true, ""
	err = eachRecord(ctx, pool, client.Query{IDs: ids, Values: true}, func(r client.Record) error {
		v := view(r)
		if ended = ended && r.State == client.Ended; o.json {
			return jsonEncoder(page).Encode(v)
		}
		page.WriteString(gap)
		gap = "\n"
		for _, row := range [][2]string{
			{"job", fmt.Sprint(v.ID)}, {"task", v.Task}, {"input", v.Input}, {"key", v.Key}, {"status", v.Status}, {"error", v.Error},
			{"attempts", fmt.Sprint(v.Attempts)}, {"submitted", moment(v.Submitted)}, {"started", moment(v.Started)}, {"took", v.took()},
			{"output", string(v.Output)},
		} {
			if row[1] != "" {
				fmt.Fprintf(page, "%-10s %s\n", row[0], text.Line(text.Clip(row[1], 4000)))
			}
		}
		return nil
	})
	return ended, err
}

func moment(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Format(time.DateTime)
}

func (v *jobView) took() string {
	if v.Started.IsZero() {
		return ""
	}
	return time.Duration(v.DurationMS * float64(time.Millisecond)).Round(time.Millisecond).String()
}

// A daemonView is the daemon as --json shows it.
type daemonView struct {
	PID      int            `json:"pid"`
	Started  time.Time      `json:"started"`
	Tasks    []string       `json:"tasks"`
	Queued   int            `json:"queued"`
	Running  int            `json:"running"`
	Results  map[string]int `json:"results"`
	Clients  int            `json:"clients"` // other than this one
	Attached int            `json:"attached"`
	Trouble  string         `json:"trouble,omitempty"`
	Workers  []workerView   `json:"workers"`
	Bosses   []bossView     `json:"bosses,omitempty"`
	Jobs     []*jobView     `json:"jobs"`
}

type workerView struct {
	PID     int `json:"pid"`
	Slot    int `json:"slot"`
	Running int `json:"running"`
}

func (o *statusOptions) writeDaemon(ctx context.Context, pool *client.Pool, page io.Writer) error {
	s, err := pool.Status(ctx)
	if err != nil {
		return err
	}
	d := daemonView{
		PID: s.PID, Started: s.Started, Tasks: s.Tasks, Queued: s.Queued, Running: s.Running, Results: map[string]int{},
		Clients: s.Clients - 1, Attached: s.Attached, Trouble: s.Trouble, Workers: []workerView{}, Jobs: []*jobView{},
		Bosses: viewBosses(s.Bosses),
	}
	for _, status := range allStatuses {
		d.Results[status.String()] = s.Kept[status]
	}
	for _, w := range s.Workers {
		d.Workers = append(d.Workers, workerView(w))
	}
	add := func(r client.Record) error {
		d.Jobs = append(d.Jobs, view(r))
		return nil
	}
	if o.last > 0 {
		err = eachRecord(ctx, pool, client.Query{Newest: o.last, Values: true}, add)
	}
	if err == nil && len(s.InHand) > 0 {
		if err = eachRecord(ctx, pool, client.Query{IDs: s.InHand, Unfinished: true, Values: true}, add); errors.Is(err, client.ErrUnknownJob) {
			err = nil // one has ended and expired meanwhile
		}
	}
	slices.SortStableFunc(d.Jobs, func(a, b *jobView) int { return cmp.Compare(a.ID, b.ID) })
	d.Jobs = slices.CompactFunc(d.Jobs, func(a, b *jobView) bool { return a.ID == b.ID })
	switch {
	case err != nil:
		return err
	case o.json:
		return jsonEncoder(page).Encode(d)
	default:
		return d.write(page, busyWorkers(&s))
	}
}

func (d *daemonView) write(page io.Writer, busy int) error {
	var results, pids []string
	for _, status := range allStatuses {
		if n := d.Results[status.String()]; n > 0 {
			results = append(results, fmt.Sprint(n, " ", status))
		}
	}
	for _, w := range d.Workers {
		pids = append(pids, fmt.Sprint(w.PID))
	}
	table := newTable(page)
	fmt.Fprintf(table, "boss\tpid %d, since %s\n", d.PID, moment(d.Started))
	fmt.Fprintf(table, "workers\t%d busy of %d (%s)\n", busy, len(d.Workers), text.Clip(cmp.Or(strings.Join(pids, " "), "none"), 100))
	fmt.Fprintf(table, "tasks\t%s\n", text.Line(strings.Join(d.Tasks, " ")))
	fmt.Fprintf(table, "queue\t%d queued, %d running\n", d.Queued, d.Running)
	fmt.Fprintf(table, "results\t%s\n", cmp.Or(strings.Join(results, ", "), "none"))
	writeBosses(table, d.Bosses)
	if d.Clients > 0 {
		fmt.Fprintf(table, "clients\t%d, with %s of their own\n", d.Clients, text.Count(d.Attached, "job"))
	}
	if d.Trouble != "" {
		fmt.Fprintf(table, "STALLED\t%s\n", text.Line(d.Trouble))
	}
	if len(d.Jobs) > 0 {
		fmt.Fprint(table, "\nID\tSTATUS\tSUBMITTED\tTOOK\tJOB\n")
	}
	for _, v := range d.Jobs {
		job := v.Input
		if v.Task != commandTask || job == "" {
			job = v.Task + " " + job
		}
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%s\n", v.ID, v.Status, moment(v.Submitted), v.took(), text.Line(text.Clip(job, 80)))
	}
	return table.Flush()
}
