package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// An index finds jobs by their ids, through the subjects of their records.
//
// Bosses move jobs meanwhile, but only one way: from a wide pending batch to another or
// to a narrow one, from there to another narrow one, and then to a result batch. Reading
// in that order misses none. A retry moves a job back, and leaves a trace in its result
// batch, at which the reading begins again. A listing may see part of an atomic batch,
// so each transaction writes a job's new record before it changes the old one.
type index struct {
	conn   *connection
	writer *writer
	leases *leases
}

// members returns a new cache, for telling whether the holders of batches are alive.
func (x *index) members() *memberCache { return &memberCache{conn: x.conn, leases: x.leases} }

// located is a run of jobs, with the one record that has it.
type located struct {
	run     *pb.Run
	pending *batch
	results *resultBatch
}

type walkOptions struct {
	results    bool // are read too
	descending bool
}

// errEnough ends a walk early, and without an error.
var errEnough = errors.New("enough")

// walk visits the jobs among ids, each once, at most a block at a time and in order within it.
func (x *index) walk(ctx context.Context, ids span.Set, how walkOptions, visit func([]located) error) error {
	ids, err := x.bounded(ctx, ids)
	if err != nil || len(ids) == 0 {
		return err
	}
	wide, listing, err := x.pendingUnder(ctx, x.conn.subjects.prefix+pendingKind+"."+wideToken+".>", ids)
	if err != nil {
		return err
	}
	// Listing all records may be less work than asking about each block.
	const subjectsPerRequest = 200
	if blocks := blocksIn(ids.Minus(wide.ids)); blocks >= 4 && blocks >= listing.AllSubjects/subjectsPerRequest {
		ids, err = x.known(ctx, ids, wide, how)
		if err != nil {
			return err
		}
	}
	// Whoever asks for the newest jobs mostly wants few.
	for step := uint64(32); len(ids) > 0; step = min(8*step, blockSize) {
		window := blockOf(ids[0].From)
		if top := queue.Hull(ids).To; how.descending {
			window = span.Span{From: max(blockOf(top-1).From, top-min(top, step)), To: top}
		}
		jobs, err := x.block(ctx, ids.Within(window), wide, how.results)
		if err == nil && len(jobs) > 0 {
			err = visit(jobs)
		}
		if errors.Is(err, errEnough) {
			return nil
		} else if err != nil {
			return err
		}
		ids.Remove(window)
	}
	return nil
}

func blocksIn(ids span.Set) (blocks uint64) {
	next := uint64(0)
	for _, s := range ids {
		first, end := max(s.From/blockSize, next), (s.To-1)/blockSize+1
		blocks, next = blocks+end-min(first, end), end
	}
	return blocks
}

// bounded returns a copy of ids. An open end stands for the enqueued jobs that exist now.
func (x *index) bounded(ctx context.Context, ids span.Set) (span.Set, error) {
	if len(ids) == 0 || queue.Hull(ids).To <= 2*firstOwnedID {
		return slices.Clone(ids), nil
	}
	last, err := x.conn.ids.Counter(ctx, x.conn.subjects.counters+enqueuedCounter)
	return ids.Within(span.Span{From: 1, To: last + 1}), err
}

// known leaves out the ids that no record is about.
func (x *index) known(ctx context.Context, ids span.Set, wide pendingJobs, how walkOptions) (span.Set, error) {
	known := slices.Clone(wide.ids)
	kinds := []string{pendingKind}
	if how.results {
		kinds = append(kinds, resultKind)
	}
	for _, kind := range kinds {
		listing, err := x.conn.jobs.List(ctx, x.conn.subjects.all(kind))
		if err != nil {
			return nil, err
		}
		for _, subject := range listing.Subjects {
			if tokenFromEnd(subject, 2) != wideToken {
				known = append(known, spanIn(subject))
			}
		}
	}
	return ids.And(span.Collect(known)), nil
}

// block returns the jobs among some ids of one block.
func (x *index) block(ctx context.Context, ids span.Set, wide pendingJobs, withResults bool) ([]located, error) {
	block := blockOf(ids[0].From)
	jobs := wide.within(ids)
	ids = ids.Minus(wide.ids)
	for again := true; again && len(ids) > 0; {
		narrow, listing, err := x.pendingUnder(ctx, x.conn.subjects.block(pendingKind, block)+">", ids)
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, narrow.jobs...)
		ids = ids.Minus(narrow.ids)
		if !withResults || len(ids) == 0 {
			break
		}
		var ended []located
		ended, again, err = x.resultsIn(ctx, block, &ids, listing.LastSeq)
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, ended...)
	}
	slices.SortFunc(jobs, byID)
	return jobs, nil
}

func byID(a, b located) int { return cmp.Compare(a.run.Id, b.run.Id) }

// resultsIn returns the results among ids, and takes those out of the set. It also reports
// whether any jobs have been retried or removed since the write with a sequence number.
func (x *index) resultsIn(ctx context.Context, block span.Span, ids *span.Set, since uint64) (jobs []located, moved bool, err error) {
	const maxBytes = 8 << 20
	subjects, _, err := x.subjectsAbout(ctx, x.conn.subjects.block(resultKind, block)+">", *ids)
	if err != nil {
		return nil, false, err
	}
	bytes := 0
	err = x.conn.jobs.ReadAll(ctx, subjects, func(record *stream.Record) error {
		if !x.holdsData(record) {
			moved = moved || (record != nil && record.Seq > since)
			return nil
		}
		b, err := resultBatchIn(record)
		if err != nil {
			return err
		}
		moved = moved || (b.data.Rewritten && record.Seq > since)
		bytes += len(record.Data)
		if bytes > maxBytes {
			b.data, b.outline = outlineOf(b.data), true
		}
		jobs = append(jobs, takeJobs(ids, b.data.Runs, located{results: b})...)
		return nil
	})
	return jobs, moved, err
}

// takeJobs returns those of a record's runs that are among ids, and takes them out of the set.
func takeJobs(ids *span.Set, runs []*pb.Run, record located) (jobs []located) {
	for _, r := range runs {
		for _, s := range ids.Within(span.Of(r)) {
			record.run = span.Cut(r, s)
			jobs = append(jobs, record)
		}
		ids.Remove(span.Of(r))
	}
	return jobs
}

// subjectsAbout lists the subjects under a filter that name some of the ids.
func (x *index) subjectsAbout(ctx context.Context, filter string, ids span.Set) ([]string, stream.Listing, error) {
	listing, err := x.conn.jobs.List(ctx, filter)
	unrelated := func(subject string) bool { return !ids.Overlaps(spanIn(subject)) }
	return slices.DeleteFunc(listing.Subjects, unrelated), listing, err
}

// holdsData reports whether a record exists and is no tombstone.
func (x *index) holdsData(record *stream.Record) bool {
	if record != nil && len(record.Data) == 0 {
		x.sawTombstone(record)
	}
	return record != nil && len(record.Data) > 0
}

// sawTombstone lets a first tombstone expire, if its boss has evidently died before it could.
func (x *index) sawTombstone(record *stream.Record) {
	if record.TTL != 0 || time.Since(record.Time) <= x.conn.options.Lease {
		return
	}
	ttl := tombstoneTTL
	if isStaged(record.Subject) {
		ttl = stagedTombstoneTTL
	}
	x.writer.expirations.add(record.Subject, record.Seq, ttl)
}

// exist reports whether any of the jobs is unfinished or, with results, has one.
func (x *index) exist(ctx context.Context, ids span.Span, results bool) (exist bool, err error) {
	err = x.walk(ctx, span.Set{ids}, walkOptions{results: results, descending: true}, func([]located) error {
		exist = true
		return errEnough
	})
	return exist, err
}
