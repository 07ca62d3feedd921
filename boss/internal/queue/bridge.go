package queue

// This file lets the boss and the backends move to [Backend] and [Consumer] one at a time.

import (
	"context"
	"log/slog"
	"time"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A Queue keeps a daemon's jobs from their submission until their results expire.
// It stores and hands over, and decides only their order. What a mark means after
// a death, timeouts, retries and limits are all the boss's business.
//
// A job is queued, held by one boss, or ended. A held job that gets no result
// (its boss died, closed the queue, lost its lease or returned it) is queued again
// with its latest mark.
//
// Its methods may be called from many goroutines at once. The text of an error
// reaches the user.
type Queue interface {
	// Put stores all of a submission's jobs or none, and returns once they would
	// survive a kill. Their ids are consecutive, from 1 to below 1<<52, and never
	// used again. The boss has checked the request and set its submitted_ns.
	Put(context.Context, *pb.EnqueueRequest) (*pb.EnqueueResponse, error)

	// Find passes the selected jobs to send, each once, with their spec, mark or
	// outcome, and what else was asked for. Ids that it does not know are left out.
	// Send may block for ever, which must hold up nothing else.
	Find(ctx context.Context, request *pb.FindRequest, send func(*pb.FindResponse) error) error

	// Cancel ends the queued jobs among ids with the outcome that [Stopped] gives,
	// and has the [Holder] of each held one told. It need not wait for those.
	Cancel(ctx context.Context, ids span.Set, cause pb.Cause) error

	// Summary counts the jobs, in a time that does not grow with their number.
	Summary(context.Context) (*pb.Summary, error)

	// Want replaces the boss's demand, which the queue meets through [Holder.Hold].
	// It is called by the scheduler's goroutine, and must not block.
	Want(Demand)

	// Record makes changes to held jobs durable. There is one call at a time. After
	// an error the boss calls it again with the same changes, and starts nothing
	// meanwhile. A mark that may not stand, because the job has passed to another
	// boss, is no error: the queue calls [Holder.Revoke] before Record returns.
	Record(context.Context, *Changes) error

	// Close is called last, when no job of this boss is running any more.
	Close() error
}

// A SharedQueue is one that several bosses work on. The jobs of connected clients
// go through it too, so that they reach the others.
type SharedQueue interface {
	Queue
	// Join is called once, before all else, with the number of this boss's workers
	// and how long a revoked job may go on.
	Join(workers int, grace time.Duration) error
	// Attach is Put for jobs that end with this boss, and are in no list. Once it
	// has called stored, it passes send their output as it comes, and their results.
	// If it returns without having called stored, the jobs will not run.
	Attach(ctx context.Context, request *pb.EnqueueRequest, stored func(span.Span), send func(*pb.FindResponse) error) error
}

// A Holder is the boss, as its queue sees it. Calls take effect in the order in
// which they are made. They may block for a moment, but never wait for the queue.
type Holder interface {
	// Hold hands over jobs (id, count, spec, inputs, step, starts), which must all
	// come from one submission. Each later mark or result lies within one such run.
	Hold(*pb.Run)
	// Cancel ends the held jobs among ids, whose results then come as usual. Jobs
	// that are returned instead remain for the queue to cancel.
	Cancel(ids span.Span, cause pb.Cause)
	// Revoke stops the held jobs among ids, and records nothing more about them.
	// Their handlers get the pool's grace before they are killed.
	Revoke(ids span.Span)
	// Log writes to the daemon's log.
	Log(level slog.Level, event, detail string)
}

// An Opener opens a queue in the boss's process, before any worker is started.
// The settings come from the application, through a pipe.
type Opener func(settings []byte, holder Holder) (Queue, error)

var openers = map[string]Opener{}

// Register makes a kind of queue known. Call it from an init function.
func Register(name string, open Opener) { openers[name] = open }

// Stopped returns the result of queued jobs that are cancelled, given their mark.
func Stopped(marked *pb.Run, cause pb.Cause) *pb.Run {
	failure := &pb.Failure{Status: pb.Status_STATUS_SKIPPED, Cause: cause}
	if marked.Starts > 0 || marked.Step > 0 {
		failure.Status = pb.Status_STATUS_CANCELLED
	}
	return &pb.Run{Id: marked.Id, Count: marked.Count, Step: marked.Step, Starts: marked.Starts, Outcome: &pb.Outcome{Failure: failure}}
}

// Open opens a queue of a registered kind.
func Open(name string, settings []byte, holder Holder) (Queue, error) {
	if open := openers[name]; open != nil {
		return open(settings, holder)
	}
	backend, err := OpenBackend(name, settings, holderConsumer{holder})
	if err != nil {
		return nil, err
	}
	q := backendQueue{backend, NewService(backend, func(*pb.Section) error { return nil })}
	if shared, ok := backend.(SharedBackend); ok {
		return sharedQueue{q, shared}, nil
	}
	return q, nil
}

type holderConsumer struct{ Holder }

func (c holderConsumer) Lease(r *pb.Run) { c.Hold(r) }
func (holderConsumer) Recall(span.Span)  {}

type backendQueue struct {
	Backend
	service *Service
}

func (q backendQueue) Put(ctx context.Context, request *pb.EnqueueRequest) (*pb.EnqueueResponse, error) {
	return q.service.Enqueue(ctx, request)
}

func (q backendQueue) Find(ctx context.Context, request *pb.FindRequest, send func(*pb.FindResponse) error) error {
	return q.service.Find(ctx, request, send)
}

func (q backendQueue) Cancel(ctx context.Context, ids span.Set, cause pb.Cause) error {
	_, err := q.Update(ctx, ids, Cancel{cause})
	return err
}

// ServiceOf returns the service behind a queue that Open made of a backend, or nil.
func ServiceOf(q Queue) *Service {
	switch q := q.(type) {
	case backendQueue:
		return q.service
	case sharedQueue:
		return q.service
	}
	return nil
}

type sharedQueue struct {
	backendQueue
	shared SharedBackend
}

func (q sharedQueue) Join(workers int, grace time.Duration) error {
	return q.shared.Join(workers, grace)
}

func (q sharedQueue) Attach(ctx context.Context, request *pb.EnqueueRequest, stored func(span.Span), send func(*pb.FindResponse) error) error {
	return q.service.Attach(ctx, request, stored, send)
}
