package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/spool"
)

type waitOptions struct {
	socket
	json, quiet           bool
	keepOrder, unfinished bool
	deadline              time.Duration
}

func (o *waitOptions) register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&o.json, "json", false, "print one JSON object a line for every job")
	cmd.Flags().BoolVarP(&o.quiet, "quiet", "q", false, "no summary unless something failed")
	o.socket.register(cmd)
}

func newWaitCommand() *cobra.Command {
	o := new(waitOptions)
	cmd := &cobra.Command{
		Use:   "wait [flags] [ID...]",
		Short: "Wait for the daemon's jobs, and print their results",
		Long: `Wait for the daemon's jobs, and print each one's result when it has ended.

An ID may be a range, such as 5-9. With none, it is every job that the daemon keeps.
Exit status: 0 all were ok; 1 some were not; 124 the deadline passed.
To stop waiting does not stop the jobs.`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			ids, err := parseIDs(args)
			if err != nil {
				return err
			}
			return o.use(func(pool *client.Pool) error { return o.await(cmd.Context(), pool, ids) })
		},
	}
	fs := cmd.Flags()
	fs.SortFlags = false
	fs.BoolVar(&o.unfinished, "unfinished", false, "leave out the jobs that have ended already")
	fs.Var(driver.Duration(&o.deadline), "deadline", "stop waiting after this `TIME`, and exit 124")
	fs.BoolVarP(&o.keepOrder, "keep-order", "k", false, "wait for all, and then print them in the order of their ids")
	_ = fs.SetAnnotation("deadline", elsewhere, []string{"timeout"})
	o.register(cmd)
	return cmd
}

func (o *waitOptions) await(ctx context.Context, pool *client.Pool, ids []client.JobID) error {
	waiting := ctx
	if o.deadline > 0 {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, o.deadline)
		defer cancel()
	}
	p := &resultPrinter{Results: driver.NewResults(o.json, o.quiet), json: o.json}
	p.streams = [2]spool.Buffer{p.spool.Buffer(), p.spool.Buffer()}
	defer p.spool.Close()

	query := client.Query{IDs: ids, Unfinished: o.unfinished, Wait: true}
	var stopped error
	if !o.keepOrder {
		stopped = p.printAll(waiting, pool, query)
	} else {
		var ended []client.JobID
		stopped = eachRecord(waiting, pool, query, func(r client.Record) error {
			ended = append(ended, r.ID)
			return nil
		})
		if len(ended) > 0 {
			stopped = cmp.Or(p.printAll(ctx, pool, client.Query{IDs: ended}), stopped)
		}
	}
	if errors.Is(stopped, context.DeadlineExceeded) {
		stopped = driver.ErrDeadline
	}
	return p.Finish(stopped)
}

func eachRecord(ctx context.Context, pool *client.Pool, query client.Query, fn func(client.Record) error) error {
	for record, err := range pool.Find(ctx, query) {
		if err == nil {
			err = fn(record)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// A resultPrinter prints each job with the output of its last attempt, as run does.
type resultPrinter struct {
	*driver.Results
	json  bool
	spool spool.Spool

	// Of the job whose record comes next.
	streams [2]spool.Buffer
	attempt int
	dropped int64
	err     error
}

func (p *resultPrinter) printAll(ctx context.Context, pool *client.Pool, query client.Query) error {
	query.Values, query.OnOutput = true, p.collect
	return eachRecord(ctx, pool, query, func(r client.Record) error {
		if r.Attempts != p.attempt {
			p.reset()
		}
		defer p.reset()
		return cmp.Or(p.err, p.print(r))
	})
}

func (p *resultPrinter) collect(piece client.Piece) {
	if first := p.attempt == 0; piece.Attempt != p.attempt {
		if p.reset(); first {
			p.dropped = piece.Offset
		}
		p.attempt = piece.Attempt
	}
	stream := &p.streams[0]
	if piece.Stderr {
		stream = &p.streams[1]
	}
	_, err := stream.Write(piece.Data)
	p.err = cmp.Or(p.err, err)
}

func (p *resultPrinter) reset() {
	p.streams[0].Reset()
	p.streams[1].Reset()
	p.attempt, p.dropped = 0, 0
}

func (p *resultPrinter) print(r client.Record) error {
	v := view(r)
	job := &driver.Job{Input: v.Input, Status: v.Status, Error: v.Error, Attempts: r.Attempts, Start: r.Start, Duration: r.Duration}
	if p.json {
		job.Fields = []driver.Field{{Name: "id", Value: r.ID}, {Name: "task", Value: r.Task}}
		if r.Task == commandTask {
			job.Fields = append(job.Fields, driver.Field{Name: "exit_code", Value: v.ExitCode}, driver.Field{Name: "signal", Value: v.Signal})
		} else {
			job.Fields = append(job.Fields, driver.Field{Name: "output", Value: v.Output})
		}
		job.Fields = append(job.Fields, driver.Field{Name: "stdout", Value: &p.streams[0]}, driver.Field{Name: "stderr", Value: &p.streams[1]})
		if p.dropped > 0 {
			job.Fields = append(job.Fields, driver.Field{Name: "dropped_bytes", Value: p.dropped})
		}
	} else if err := p.printText(r.ID, v); err != nil {
		return err
	}
	return p.Add(job, fmt.Sprint("job ", r.ID, ": ", v.Input))
}

func (p *resultPrinter) printText(id client.JobID, v *jobView) error {
	if p.dropped > 0 {
		noteDropped(p.Stderr(), id, p.dropped)
	}
	for i, to := range []io.Writer{p.Stdout(), p.Stderr()} {
		if _, err := io.Copy(to, p.streams[i].Reader()); err != nil {
			return err
		}
	}
	if v.Output == nil || v.Status != driver.OK {
		return nil
	}
	_, err := p.Stdout().Write(append(v.Output, '\n'))
	return err
}

func noteDropped(w io.Writer, id client.JobID, bytes int64) {
	fmt.Fprintf(w, "bossworker: %d bytes of job %d's output were dropped here, to keep to the daemon's --max-output\n", bytes, id)
}
