package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
)

type logsOptions struct {
	socket       socket
	selection    selection
	follow, json bool
	lines        int // negative for all
}

func newLogsCommand() *cobra.Command {
	o := new(logsOptions)
	cmd := &cobra.Command{
		Use:   "logs [flags] ID...",
		Short: "Print what the daemon's jobs have written",
		Long: `Print what jobs have written, in all their attempts, each stream to its own. Unless one
job is named, a heading shows whose output follows.` + selectionHelp,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := o.selection.require(args, "show"); err != nil {
				return err
			}
			if o.lines < 0 {
				return errors.New("-n cannot be negative")
			}
			if !cmd.Flags().Changed("lines") {
				o.lines = -1
			}
			return o.socket.use(func(pool *client.Pool) error { return o.print(cmd.Context(), pool) })
		},
	}
	fs := cmd.Flags()
	o.selection.register(fs)
	fs.BoolVarP(&o.follow, "follow", "f", false, "go on until the jobs have ended")
	fs.IntVarP(&o.lines, "lines", "n", 0, "begin with the last `N` lines of each job")
	fs.BoolVar(&o.json, "json", false, "print one JSON object a line for every piece of output")
	o.socket.register(cmd)
	return cmd
}

// A logPrinter prints the pieces of jobs' output.
type logPrinter struct {
	json     *driver.JSONWriter // nil for text
	headings bool
	printed  map[client.JobID]int64 // for each job, the offset up to which it is dealt with
	latest   client.JobID
	dropped  bool
	err      error
	stop     context.CancelFunc // ends the reading after a failed write
}

func (o *logsOptions) print(ctx context.Context, pool *client.Pool) error {
	if err := o.selection.checkLabels(ctx, pool); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	p := &logPrinter{headings: !o.selection.exact() || len(o.selection.ids) > 1, printed: map[client.JobID]int64{}, stop: stop}
	if o.json {
		p.json = driver.NewJSONWriter(os.Stdout)
	}
	query := o.selection.query()
	var err error
	if o.lines >= 0 {
		err = p.printTails(ctx, pool, query, o.lines)
	}
	if err == nil && (o.lines < 0 || o.follow) {
		query.Wait, query.Live, query.OnOutput = o.follow, o.follow, p.print
		err = eachRecord(ctx, pool, query, func(r client.Record) error {
			delete(p.printed, r.ID)
			return nil
		})
	}
	err = cmp.Or(p.err, err)
	if err == nil && p.dropped {
		return errIncomplete
	}
	return err
}

// printTails prints the last lines that each job has written so far.
func (p *logPrinter) printTails(ctx context.Context, pool *client.Pool, query client.Query, lines int) error {
	t := &logTail{lines: lines}
	query.OnOutput = t.add
	return eachRecord(ctx, pool, query, func(r client.Record) error {
		if len(t.pieces) == 0 {
			return nil
		}
		p.printed[r.ID] = t.start()
		for _, piece := range t.pieces {
			p.print(piece)
		}
		*t = logTail{lines: lines}
		return nil
	})
}

// A logTail holds the latest pieces of one job: as few as hold a number of lines.
type logTail struct {
	lines    int
	pieces   []client.Piece
	newlines int // in the pieces
}

var newline = []byte("\n")

func (t *logTail) add(piece client.Piece) {
	t.pieces = append(t.pieces, piece)
	t.newlines += bytes.Count(piece.Data, newline)
	for {
		inFirst := bytes.Count(t.pieces[0].Data, newline)
		if t.newlines-inFirst <= t.lines {
			return
		}
		t.pieces, t.newlines = t.pieces[1:], t.newlines-inFirst
	}
}

// start returns the offset at which the last lines begin.
func (t *logTail) start() int64 {
	last := t.pieces[len(t.pieces)-1]
	if t.lines == 0 {
		return last.Offset + int64(len(last.Data))
	}
	surplus := t.newlines - t.lines
	if !bytes.HasSuffix(last.Data, newline) {
		surplus++ // an unfinished line counts too
	}
	for _, piece := range t.pieces {
		for at := 0; surplus > 0; {
			length := bytes.IndexByte(piece.Data[at:], '\n') + 1
			if length == 0 {
				break
			}
			at += length
			surplus--
			if surplus == 0 {
				return piece.Offset + int64(at)
			}
		}
	}
	return 0
}

// print writes what is new in a piece, and says if output is missing before it.
func (p *logPrinter) print(piece client.Piece) {
	from, end := p.printed[piece.ID], piece.Offset+int64(len(piece.Data))
	if end <= from || p.err != nil {
		return
	}
	p.printed[piece.ID] = end
	if p.headings && p.json == nil && piece.ID != p.latest {
		_, p.err = fmt.Printf("==> job %d <==\n", piece.ID)
		p.latest = piece.ID
	}
	if piece.Offset > from {
		p.dropped = true
		remarkDropped(os.Stderr, piece.ID, piece.Offset-from)
	} else {
		piece.Data, piece.Offset = piece.Data[from-piece.Offset:], from
	}
	if len(piece.Data) > 0 {
		p.err = cmp.Or(p.err, p.write(piece))
	}
	if p.err != nil {
		p.stop()
	}
}

func (p *logPrinter) write(piece client.Piece) error {
	stream, name := os.Stdout, "stdout"
	if piece.Stderr {
		stream, name = os.Stderr, "stderr"
	}
	if p.json == nil {
		_, err := stream.Write(piece.Data)
		return err
	}
	return p.json.Object(
		driver.Field{Name: "id", Value: piece.ID}, driver.Field{Name: "attempt", Value: piece.Attempt},
		driver.Field{Name: "stream", Value: name}, driver.Field{Name: "offset", Value: piece.Offset},
		driver.Field{Name: "data", Value: driver.String(piece.Data)})
}

func remarkDropped(w io.Writer, id client.JobID, size int64) {
	fmt.Fprintf(w, "bossworker: %d bytes of job %d's output were dropped, to keep to the daemon's --max-output or for lack of space\n", size, id)
}
