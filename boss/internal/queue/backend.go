// Package queue defines the life of a durable job, once for every kind of storage.
//
//	blocked (on other jobs) ─┐
//	scheduled (not before) ──┼─► ready ─► leased ─► done ─► ready (retried on request)
//	paused ──────────────────┘              └─► scheduled (back-off), or ready (released)
//
// The state machine is a [Table] of jobs to which an [Event] is applied. It reads no
// clock and does no I/O. A [Backend] stores tables and indexes them, and decides
// nothing about a job's fate. A [Service] answers clients' requests from a backend,
// and a [Consumer] is the boss that runs the jobs.
package queue

import (
	"context"
	"fmt"
	"time"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// What every queue keeps, unless it is told otherwise.
const (
	// DefaultKeep is how long a result stays after its job has ended.
	DefaultKeep = 7 * 24 * time.Hour
	// DefaultMaxOutput is how much of what a job wrote stays: the last bytes. Older
	// pieces are dropped whole.
	DefaultMaxOutput = 16 << 20
)

// A Backend keeps jobs from their submission until their results expire. It changes
// an unfinished job only through [Table.Apply], and a finished one only through
// [Reopen]. Besides the events that it is given, it applies these by itself:
//
//   - [Lease], to ready jobs, as far as the boss's [Demand] goes;
//   - [Release], to the jobs of a boss that has died, stopped or lost its lease;
//   - [Tick], when the due time of scheduled jobs has come;
//   - [Resolve], at least once, for each dependency of a blocked job that has ended
//     or is gone, be that before or after the job became blocked.
//
// Its methods may be called from many goroutines at once. The text of an error
// reaches the user. Where a method takes ids, it leaves out those that it does not know.
type Backend interface {
	// Put stores all of a submission's jobs or none, and returns once they would
	// survive a kill. Their ids are consecutive, from 1 to below 1<<52, and never
	// used again. While any jobs with the submission's key are kept, it returns
	// those instead.
	Put(context.Context, *Submission) (*pb.EnqueueResponse, error)

	// Scan visits jobs as they are now, each once and in the order of their ids.
	// Visit may block for ever, which must hold up nothing else. An error from it
	// ends the scan, and is returned as it is.
	Scan(ctx context.Context, query Query, visit func(Page) error) error

	// Follow visits each job once it has ended, in any order, and returns when none
	// is left. Ids that had not been given out when it was called are not waited
	// for, nor are those of jobs that are deleted meanwhile. Visit is as for Scan.
	Follow(ctx context.Context, ids span.Set, detail Detail, visit func(Page) error) error

	// Update applies an event to unfinished jobs, and returns those that it changed.
	// It calls [Transition.Notify] on the boss that holds any of them. After [Pause],
	// it returns only once none of them can start: each is running, or not leased.
	Update(ctx context.Context, ids span.Set, event Event) (span.Set, error)

	// Retry replaces the results of finished jobs by what [Reopen] makes of them,
	// lowest id first, and deletes their output. It returns the jobs that it changed.
	Retry(ctx context.Context, ids span.Set, retry Retry) (span.Set, error)

	// Delete removes finished jobs with their output, and returns those that it
	// removed. A key goes with the last job of its submission.
	Delete(ctx context.Context, ids span.Set) (span.Set, error)

	// SetPaused stores whether the queue is paused. While it is, no boss leases jobs
	// other than attached ones. Those already leased are recalled, as by Update.
	SetPaused(ctx context.Context, paused bool) error

	// Summary counts the jobs, in a time that does not grow with their number.
	Summary(context.Context) (*pb.Summary, error)

	// Want replaces the boss's demand, which the backend meets through
	// [Consumer.Lease]. It is called by the scheduler's goroutine, and must not block.
	Want(Demand)

	// Record stores the changes' output, and applies their [Changes.Events]. There is
	// one call at a time. After an error the boss calls it again with the same
	// changes, and starts nothing meanwhile. A mark that may not stand, because the
	// job has passed to another boss, is no error: the backend calls
	// [Consumer.Revoke] before Record returns.
	Record(context.Context, *Changes) error

	// Close is called last, when no job of this boss is running any more.
	Close() error
}

// A SharedBackend is one that several bosses work on. The jobs of connected clients
// go through it too, so that they reach the others.
type SharedBackend interface {
	Backend
	// Join is called once, before all else, with the number of this boss's workers
	// and how long a revoked job may go on.
	Join(workers int, grace time.Duration) error
	// Attach is Put for jobs that end with this boss, and are in no list. Once it
	// has called stored, it visits them as Follow does, with every detail. If it
	// returns without having called stored, the jobs will not run.
	Attach(ctx context.Context, jobs *Submission, stored func(span.Span), visit func(Page) error) error
}

// A Query says which jobs to scan.
type Query struct {
	IDs span.Set
	// Filter lets the backend leave out jobs that do not match. It need not.
	Filter Filter
	// Descending puts the page with the highest ids first.
	Descending bool
	Detail     Detail
}

// Detail is what to read of jobs besides their spec, attributes and state.
type Detail struct {
	// Values asks for inputs, unless they are private, and outputs.
	Values bool
	// Output asks for a page's Writers.
	Output bool
	// Live, for Follow, asks for unfinished jobs among the Writers too, whenever
	// they have written more.
	Live bool
}

// A Page is a bounded part of the jobs that were asked for. It belongs to the
// visitor until that returns, and the visitor changes nothing in it.
type Page struct {
	// Runs are in the order of their ids, and each has its spec.
	Runs []*pb.Run
	// Writers are the jobs that have output, in order.
	Writers []uint64
	// Output reads what one of the Writers wrote.
	Output OutputReader
}

// An OutputReader visits, in order, the pieces of a job's output that end after an
// offset. If the end of the output was dropped, the last piece is an empty one at
// the job's final offset.
type OutputReader func(ctx context.Context, id, offset uint64, visit func(*pb.Piece) error) error

// A BackendOpener opens a backend in the boss's process, before any worker is
// started. The settings come from the application, through a pipe.
type BackendOpener func(settings []byte, consumer Consumer) (Backend, error)

var backends = map[string]BackendOpener{}

// RegisterBackend makes a kind of backend known. Call it from an init function.
func RegisterBackend(name string, open BackendOpener) { backends[name] = open }

// OpenBackend opens a backend of a registered kind.
func OpenBackend(name string, settings []byte, consumer Consumer) (Backend, error) {
	open := backends[name]
	if open == nil {
		return nil, fmt.Errorf("this program has no queue called %q", name)
	}
	return open(settings, consumer)
}
