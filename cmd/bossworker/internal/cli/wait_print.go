package cli

import (
	"cmp"
	"fmt"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/command"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/output"
)

// A resultPrinter prints each job with the output of its last attempt, as run does.
// A job's pieces come in a row, just before its record, so it holds one job at a time.
type resultPrinter struct {
	flags      *waitFlags
	results    *driver.Results
	outputs    *output.Collector
	values     *driver.JSONWriter // for the results of tasks, without --json
	gaps       outputGaps         // of the job whose record comes next
	incomplete bool               // some job's output was not whole
}

// outputGaps finds how much of the output of a job's last attempt is missing. A gap
// counts toward the attempt that follows it, since its bytes may be that one's.
type outputGaps struct {
	end     int64 // of the latest piece
	attempt int
	before  int64 // bytes missing before the pieces of that attempt
	after   int64 // bytes missing after the last piece
}

func (g *outputGaps) add(piece client.Piece) {
	gap := piece.Offset - g.end
	g.end = piece.Offset + int64(len(piece.Data))
	switch {
	case len(piece.Data) == 0:
		g.after += gap
	case piece.Attempt != g.attempt:
		g.attempt, g.before = piece.Attempt, gap
	default:
		g.before += gap
	}
}

func (g *outputGaps) missing(lastAttempt int) int64 {
	if g.attempt < lastAttempt {
		return g.after
	}
	return g.before + g.after
}

func newResultPrinter(flags *waitFlags) (*resultPrinter, error) {
	results := driver.NewResults(flags.json, flags.quiet)
	if flags.report != "" {
		if err := results.ReportTo(flags.report, "bossworker wait"); err != nil {
			return nil, err
		}
	}
	outputs := output.New(results.Stdout(), results.Stderr(), output.Mode{})
	return &resultPrinter{flags: flags, results: results, outputs: outputs, values: driver.NewJSONWriter(results.Stdout())}, nil
}

func (p *resultPrinter) collect(piece client.Piece) {
	p.gaps.add(piece)
	if len(piece.Data) > 0 {
		// An error comes back as the job's Lost.
		_ = p.outputs.Receive(client.Output{Attempt: piece.Attempt, Stderr: piece.Stderr, Data: piece.Data})
	}
}

// discard forgets the pieces collected since the last record.
func (p *resultPrinter) discard() {
	_ = p.outputs.Release(p.outputs.Finished(0, 0)) // it fails only for live output
	p.gaps = outputGaps{}
}

func (p *resultPrinter) print(r client.Record) error {
	defer p.discard()
	written := p.outputs.Finished(0, r.Attempts)
	if written.Lost != nil {
		return written.Lost
	}
	v := view(r)
	job := &driver.Job{
		Input: v.Input, Status: v.Status, Error: v.Error, Attempts: r.Attempts, Slot: r.Slot, Start: r.Start, Duration: r.Duration,
		Earlier: v.earlier, CPU: r.CPU, PeakMemory: r.PeakMemory,
	}
	dropped := p.gaps.missing(r.Attempts)
	if dropped > 0 {
		p.incomplete = true
		remarkDropped(p.results.Stderr(), r.ID, dropped)
	}
	if p.flags.report != "" && v.Status != driver.OK {
		job.Detail = written.Tail() + v.Stack
	}
	if p.flags.json {
		job.Fields = append(resultFields(v, written, dropped), job.UsageFields()...)
	} else if err := p.printText(v, written); err != nil {
		return err
	}
	return p.results.Add(job, fmt.Sprint("job ", r.ID, ": ", cmp.Or(v.Name, v.Input)))
}

func resultFields(v *jobView, written *output.Job, dropped int64) []driver.Field {
	fields := []driver.Field{{Name: "id", Value: v.ID}, {Name: "task", Value: v.Task}}
	if v.Task == command.TaskName {
		fields = append(fields, driver.Field{Name: "exit_code", Value: v.ExitCode}, driver.Field{Name: "signal", Value: v.Signal})
	} else {
		fields = append(fields, driver.Field{Name: "output", Value: v.Output})
	}
	fields = append(fields, driver.Field{Name: "stdout", Value: &written.Stdout}, driver.Field{Name: "stderr", Value: &written.Stderr})
	for _, optional := range [][2]string{{"label", v.Label}, {"name", v.Name}, {"stack", v.Stack}} {
		if optional[1] != "" {
			fields = append(fields, driver.Field{Name: optional[0], Value: optional[1]})
		}
	}
	if dropped > 0 {
		fields = append(fields, driver.Field{Name: "dropped_bytes", Value: dropped})
	}
	return fields
}

func (p *resultPrinter) printText(v *jobView, written *output.Job) error {
	if err := p.outputs.Print(written); err != nil {
		return err
	}
	if v.Stack != "" {
		fmt.Fprintf(p.results.Stderr(), "job %d %s:\n", v.ID, v.Status)
		writeStack(p.results.Stderr(), v.Stack)
	}
	if v.Output == nil || v.Status != driver.OK {
		return nil
	}
	return p.values.Value(v.Output)
}

// finish writes the summary, and returns what the command should. Stopped is nil, or
// why not all results came.
func (p *resultPrinter) finish(stopped error) error {
	p.outputs.Close()
	err := p.results.Finish(stopped)
	if err == nil && p.incomplete {
		return errIncomplete
	}
	return err
}
