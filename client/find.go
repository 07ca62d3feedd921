package client

import (
	"context"
	"errors"
	"io"
	"iter"

	"github.com/bossworker/bossworker/internal/codec"
	idspan "github.com/bossworker/bossworker/internal/span"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// A Filter keeps the jobs that have one of the Labels, and one of the States or
// Statuses. With no labels any label will do, and with neither of the others any state.
type Filter struct {
	Labels []string
	States []State
	// Statuses select jobs that have ended.
	Statuses []Status
}

func (f *Filter) wire() *pb.Filter {
	if len(f.Labels)+len(f.States)+len(f.Statuses) == 0 {
		return nil
	}
	filter := new(pb.Filter)
	for _, label := range f.Labels {
		filter.Labels = append(filter.Labels, []byte(label))
	}
	for _, state := range f.States {
		filter.States = append(filter.States, states[state].wire)
	}
	for _, status := range f.Statuses {
		filter.Statuses = append(filter.Statuses, pb.Status(status))
	}
	return filter
}

// A Query selects enqueued jobs. Its zero value selects all that are kept.
type Query struct {
	// IDs, unless empty, are the only jobs to look at. An unknown one is an error.
	IDs []JobID
	// Filter applies to the jobs as they are when the query arrives.
	Filter Filter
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
	// attempts. There is a gap where the daemon has dropped output. If that was the
	// last, a piece with no Data follows the gap.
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
		err = findErr
		if err == nil {
			result = t.Result(record)
		}
	}
	return result, err
}

// Result decodes the record of one of the task's jobs, which must have been found
// with [Query].Values. In is zero if the input is private, and Index and Waited always.
func (t Task[In, Out]) Result(r Record) Result[In, Out] {
	result := Result[In, Out]{
		Err: r.Err, Start: r.Start, Duration: r.Duration, Slot: r.Slot, PID: r.PID, Attempts: r.Attempts,
		CPU: r.CPU, PeakMemory: r.PeakMemory, source: r.source,
	}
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
	filter := q.Filter.wire()
	if filter != nil && p.queue.outdated {
		return errOutdated
	}
	streaming, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := p.queue.service.Find(streaming, &pb.FindRequest{
		Ids: spansOf(q.IDs), Unfinished: q.Unfinished, Newest: count(q.Newest), Filter: filter,
		Wait: q.Wait, Values: q.Values, Output: q.OnOutput != nil, Live: q.Live,
	})
	for err == nil {
		var found *pb.FindResponse
		found, err = stream.Recv()
		if errors.Is(err, io.EOF) {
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
