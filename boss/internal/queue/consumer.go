package queue

import (
	"iter"
	"log/slog"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A Consumer is the boss, as its backend sees it. Calls take effect in the order in
// which they are made. They may block for a moment, but never wait for the backend.
type Consumer interface {
	// Lease hands over jobs, as [Runnable] makes them. They go on at the step that
	// [FirstStep] gives, whose inputs they carry, with [Charged] attempts used up.
	// Each later change lies within one such run, and names its generation.
	Lease(*pb.Run)
	// Cancel ends the leased jobs among ids, whose results then come as usual.
	Cancel(ids span.Span, cause pb.Cause)
	// Recall starts no further attempt of the jobs among ids that are leased now.
	// The boss returns or defers each as soon as it is not running.
	Recall(ids span.Span)
	// Revoke stops the leased jobs among ids, and records nothing more about them.
	// Their handlers get the pool's grace before they are killed.
	Revoke(ids span.Span)
	// Log writes to the daemon's log.
	Log(level slog.Level, event, detail string)
}

// A Demand is what a boss can start soon. Its numbers count from the opening of
// the backend, so that they hold whatever is on its way at the moment.
type Demand struct {
	// The backend leases jobs while fewer than Jobs, and fewer than Bytes bytes of
	// input, have been leased in all. Either may go down again. See [Fitting].
	Jobs, Bytes uint64
	// Only jobs whose first step is one of these tasks are wanted just now.
	Tasks []string
	// Jobs that these do not suffice for are left to another boss; see [Feasible].
	// Nil suffices for all. The boss passes the same pointer until they change.
	Abilities *pb.Abilities
}

// Changes is what has happened to leased jobs, to be applied in the order of its fields.
type Changes struct {
	// Marks, made by [NewMark], replace the jobs' earlier ones. A job is sent to a
	// worker only after its mark is recorded. A mark may be lowered again, when the
	// worker is known not to have started the job.
	Marks []*pb.Run
	// Output is what the jobs wrote, without offsets.
	Output []*pb.Piece
	// Results (id, count, generation, step, starts, outcome) end jobs.
	Results []*pb.Run
	// Deferred jobs are no longer leased, and wait for their next attempt.
	Deferred []Defer
	// Returned jobs are no longer leased, and keep their place in the queue.
	Returned []span.Span
}

// Events yields the changes as events, in order, each with the ids that it is for.
func (c *Changes) Events() iter.Seq2[span.Span, Event] {
	return func(yield func(span.Span, Event) bool) {
		for _, mark := range c.Marks {
			if !yield(span.Of(mark), Mark{mark}) {
				return
			}
		}
		for _, result := range c.Results {
			if !yield(span.Of(result), End{result}) {
				return
			}
		}
		for _, deferred := range c.Deferred {
			if !yield(span.One(deferred.ID), deferred) {
				return
			}
		}
		for _, ids := range c.Returned {
			if !yield(ids, Release{}) {
				return
			}
		}
	}
}
