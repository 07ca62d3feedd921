package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

const watchInterval = 500 * time.Millisecond

type statusOptions struct {
	socket      socket
	selection   selection
	json, watch bool
	last        int
}

func newStatusCommand() *cobra.Command {
	o := new(statusOptions)
	cmd := &cobra.Command{
		Use:   "status [flags] [ID...]",
		Short: "Show the daemon's queue, workers and jobs",
		Long: `Show the daemon's queue, workers and labels, with its running and latest jobs; or
list the selected jobs; or, given only IDs, show all about them.` + selectionHelp,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := o.selection.parse(args); err != nil {
				return err
			}
			if o.last < 0 {
				return errors.New("-n cannot be negative")
			}
			// A script must not take the latest jobs for all of them.
			if !cmd.Flags().Changed("last") && (o.selection.all || o.json && o.selection.filtered()) {
				o.last = 0
			}
			return o.socket.use(func(pool *client.Pool) error { return o.show(cmd.Context(), pool) })
		},
	}
	fs := cmd.Flags()
	o.selection.register(fs)
	fs.IntVarP(&o.last, "last", "n", 20, "list the latest `N` jobs")
	fs.BoolVarP(&o.watch, "watch", "w", false, "keep it up to date, until the jobs named have ended")
	fs.BoolVar(&o.json, "json", false, "print one JSON object for the daemon, or one a line for every job selected")
	o.socket.register(cmd)
	return cmd
}

// redraws reports whether each page replaces the one before it on a terminal.
func (o *statusOptions) redraws() bool { return o.watch && !o.json && term.IsTerminal(syscall.Stdout) }

// show prints the status; under --watch again whenever it has changed.
func (o *statusOptions) show(ctx context.Context, pool *client.Pool) error {
	if err := o.selection.checkLabels(ctx, pool); err != nil {
		return err
	}
	if !o.watch {
		out := bufio.NewWriter(os.Stdout)
		_, err := o.write(ctx, pool, out)
		return cmp.Or(err, out.Flush())
	}
	var shown []byte
	for {
		var page bytes.Buffer
		if o.redraws() {
			page.WriteString("\x1b[H\x1b[2J")
		}
		ended, err := o.write(ctx, pool, &page)
		if err == nil && !bytes.Equal(page.Bytes(), shown) {
			shown = page.Bytes()
			_, err = os.Stdout.Write(shown)
		}
		if err != nil || ended {
			return err
		}
		time.Sleep(watchInterval)
	}
}

// view leaves out how long a job has been running where each change would add a page.
func (o *statusOptions) view(r client.Record) *jobView {
	v := view(r)
	if r.State == client.Running && o.watch && !o.redraws() {
		v.DurationMS = 0
	}
	return v
}

// write writes one page, and reports whether the jobs named have all ended.
func (o *statusOptions) write(ctx context.Context, pool *client.Pool, page io.Writer) (ended bool, err error) {
	if o.selection.empty() {
		return false, o.writeDaemon(ctx, pool, page)
	}
	query := o.selection.query()
	query.Values = true
	if !o.selection.exact() {
		query.Newest = o.last
	}
	asJSON, table := driver.NewJSONWriter(page), newJobTable(page)
	jobs, unfinished := 0, 0
	err = eachRecord(ctx, pool, query, func(r client.Record) error {
		jobs++
		if r.State != client.Ended {
			unfinished++
		}
		switch {
		case o.json:
			return asJSON.Value(o.view(r))
		case !o.selection.exact():
			return table.add(o.view(r))
		case jobs > 1:
			fmt.Fprintln(page)
		}
		writeDetails(page, o.view(r))
		return nil
	})
	err = cmp.Or(err, table.flush())
	if err == nil && !o.json && jobs == 0 {
		fmt.Fprintln(page, "no job matches")
	} else if err == nil && !o.json && jobs == query.Newest {
		fmt.Fprintf(page, "only the latest %s; --all lists every one that matches\n", text.Count(jobs, "job"))
	}
	return o.selection.exact() && unfinished == 0, err
}

func writeDetails(page io.Writer, v *jobView) {
	unlessZero := func(n int) string {
		if n == 0 {
			return ""
		}
		return fmt.Sprint(n)
	}
	for _, row := range [][2]string{
		{"job", fmt.Sprint(v.ID)}, {"name", v.Name}, {"task", v.Task}, {"input", v.Input}, {"directory", v.Dir},
		{"key", v.Key}, {"label", v.Label}, {"priority", fmt.Sprint(v.Priority)},
		{"status", v.Status}, {"waits for", v.waitsFor()}, {"error", v.Error},
		{"attempts", fmt.Sprint(v.Attempts)}, {"retries", unlessZero(v.Retries)},
		{"submitted", timestamp(v.Submitted)}, {"started", timestamp(v.Started)}, {"took", v.took()}, {"used", v.used()},
		{"output", string(v.Output)},
	} {
		if row[1] != "" {
			fmt.Fprintf(page, "%-10s %s\n", row[0], text.Line(text.Clip(row[1], 4000)))
		}
	}
	writeStack(page, v.Stack)
}

// writeStack writes a stack trace or a crash report, if there is one, indented.
func writeStack(w io.Writer, stack string) {
	for line := range strings.Lines(strings.ReplaceAll(stack, "\t", "    ")) {
		fmt.Fprintln(w, " ", text.Line(strings.TrimSuffix(line, "\n")))
	}
}
