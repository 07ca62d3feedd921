package client

import (
	"context"
	"errors"
	"io"
	"iter"
	"time"

	"github.com/bossworker/bossworker/internal/codec"
	idspan "github.com/bossworker/bossworker/internal/span"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// State says how far an enqueued job has come.
type State int

// A job is Running from when it is given to a worker, also between attempts.
const (
	Queued State = iota
	Running
	Ended
)

// String returns "queued", "running" or "ended".
func (s State) String() string { return [...]string{"queued", "running", "ended"}[s] }

// A Record is what a daemon knows of an enqueued job.
type Record struct {
	ID JobID
	// Task is the task's name; for a chain, that of its first step.
	Task string
	Filing
	Submitted time.Time
	State     State
	// Err is nil, or the [*JobError] of a job that has ended and was not ok.
	Err error
	// Start, Duration and Slot describe the last attempt of a job that has ended.
	Start    time.Time
	Duration time.Duration
	Slot     int
	Attempts int

	input, output []byte
}

// A Query selects enqueued jobs. Its zero value selects all that are kept.
type Query struct {
	// IDs, unless empty, are the only jobs to look at. An unknown one is an error.
	IDs []JobID
	// Unfinished leaves out the jobs that have ended by now.
	Unfinished bool
	// Newest, unless 0, keeps only that many, those with the highest ids.
	Newest int
	// Wait yields each job when it has ended, instead of at once in the order of ids.
	Wait bool
	// Values fetches inputs and outputs too, for [Task.Result].
	Values bool
	// OnOutput, if set, is given what each job wrote, just before its record.
	OnOutput func(Piece)
	// Live, with Wait, has OnOutput called as jobs write instead.
	Live bool
}

// A Piece is some of what an enqueued job wrote.
type Piece struct {
	ID JobID
	// Offset counts the bytes that the job wrote before, on both streams and in all
	// attempts. There is a gap where the daemon has dropped output to keep to its cap.
	Offset  int64
	Attempt int
	Stderr  bool
	Data    []byte
}

// Find yields the enqueued jobs that a query selects. An error ends it.
func (p *Pool) Find(ctx context.Context, q Query) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		if err := p.find(ctx, &q, func(r Record) bool { return yield(r, nil) }); err != nil {
			yield(Record{}, err)
		}
	}
}

// Await waits until an enqueued job has ended, and returns its result. The error
// is about the waiting; the job's own is in the result.
func (t Task[In, Out]) Await(ctx context.Context, p *Pool, id JobID) (result Result[In, Out], err error) {
	err = ErrUnknownJob // if it expires at this moment
	for record, findErr := range p.Find(ctx, Query{IDs: []JobID{id}, Wait: true, Values: true}) {
		if err = findErr; err == nil {
			result = t.Result(record)
		}
	}
	return result, err
}

// Result decodes the record of one of the task's jobs, which must have been found
// with [Query].Values. In is zero if the input is private, and Index always.
func (t Task[In, Out]) Result(r Record) Result[In, Out] {
	result := Result[In, Out]{Err: r.Err, Start: r.Start, Duration: r.Duration, Slot: r.Slot, Attempts: r.Attempts}
	var dec codec.Decoder
	if t.in.Decode(&dec, r.input, &result.In) != nil {
		take(&result.In)
	}
	if r.State == Ended {
		result.Err = decode(t.out, t.plan, &dec, r.output, r.Err, &result.Out)
	}
	return result
}

func (p *Pool) find(ctx context.Context, q *Query, yield func(Record) bool) error {
	if p.queue == nil {
		return ErrNoQueue
	}
	streaming, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := p.queue.Find(streaming, &pb.FindRequest{
		Ids: spansOf(q.IDs), Unfinished: q.Unfinished, Newest: count(q.Newest),
		Wait: q.Wait, Values: q.Values, Output: q.OnOutput != nil, Live: q.Live,
	})
	for err == nil {
		var found *pb.FindResponse
		if found, err = stream.Recv(); errors.Is(err, io.EOF) {
			return nil
		}
		for _, piece := range found.GetPieces() {
			q.OnOutput(Piece{JobID(piece.Id), int64(piece.Offset), int(piece.Attempt), piece.Stderr, piece.Data})
		}
		for _, run := range found.GetRuns() {
			if !idspan.Valid(run) || int(run.Step) >= len(run.Spec.GetSteps()) {
				return wire.ErrMalformed
			}
			if !eachRecord(run, yield) {
				return nil
			}
		}
	}
	return queueError(ctx, err)
}

var storedCauses = map[pb.Cause]error{
	pb.Cause_CAUSE_CANCEL: context.Canceled, pb.Cause_CAUSE_DEADLINE: context.DeadlineExceeded,
	pb.Cause_CAUSE_FAIL_FAST: ErrFailFast, pb.Cause_CAUSE_CLOSED: ErrClosed, pb.Cause_CAUSE_UNKNOWN_TASK: ErrUnknownTask,
}

func eachRecord(run *pb.Run, yield func(Record) bool) bool {
	spec, o := run.Spec, run.Outcome
	r := Record{
		Task: spec.Steps[0].Task, Filing: Filing{string(spec.Key), string(spec.Label), spec.Private},
		Submitted: time.Unix(0, spec.SubmittedNs), Slot: int(o.GetSlot()), Attempts: int(run.Starts),
	}
	inputs := wire.Batch{Sizes: run.Inputs.GetSizes(), Data: run.Inputs.GetData()}
	outputs := wire.Batch{Sizes: o.GetOutputs().GetSizes(), Data: o.GetOutputs().GetData()}
	if o != nil {
		r.State = Ended
	} else if run.Running {
		r.State = Running
	}
	if f := o.GetFailure(); f != nil {
		r.Err = remoteError(f, spec.Steps[run.Step].Task, r.Attempts, storedCauses[f.Cause])
		if int(run.Step) < len(spec.Steps)-1 {
			outputs = wire.Batch{} // those of an earlier step
		}
	}
	for i := range int(run.Count) {
		if r.ID = JobID(run.Id) + JobID(i); inputs.Len() > 0 {
			r.input = inputs.Pop()
		}
		if outputs.Len() > 0 {
			r.output = outputs.Pop()
		}
		if len(o.GetStartsNs()) > 0 {
			r.Start, r.Duration = time.Unix(0, o.StartsNs[i]), time.Duration(o.DurationsNs[i])
		}
		if !yield(r) {
			return false
		}
	}
	return true
}
