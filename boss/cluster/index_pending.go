package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
)

// pendingJobs are unfinished jobs, in order, and their ids.
type pendingJobs struct {
	jobs []located
	ids  span.Set
}

func (p pendingJobs) within(ids span.Set) (jobs []located) {
	whole := queue.Hull(ids)
	first, _ := slices.BinarySearchFunc(p.jobs, whole.From+1, func(job located, id uint64) int { return cmp.Compare(span.Of(job.run).To, id) })
	for _, job := range p.jobs[first:] {
		if job.run.Id >= whole.To {
			break
		}
		for _, s := range ids.Within(span.Of(job.run)) {
			jobs = append(jobs, located{run: span.Cut(job.run, s), pending: job.pending})
		}
	}
	return jobs
}

// pendingUnder returns the jobs among ids that are in batches under a filter, with its
// first listing. Any other of the ids is not there, and will not be without a retry.
func (x *index) pendingUnder(ctx context.Context, filter string, ids span.Set) (found pendingJobs, first stream.Listing, err error) {
	var batches []*batch
	missing, read := ids, map[string]bool{}
	// A batch may be divided between the listing and the reading.
	for len(missing) > 0 {
		subjects, listing, err := x.subjectsAbout(ctx, filter, missing)
		if err != nil {
			return found, first, err
		}
		if first.Now.IsZero() {
			first = listing
		}
		subjects = slices.DeleteFunc(subjects, func(subject string) bool { return read[subject] })
		for _, subject := range subjects {
			read[subject] = true
		}
		var seen []span.Span
		changed := false
		err = x.conn.jobs.ReadAll(ctx, subjects, func(record *stream.Record) error {
			changed = changed || record == nil || record.Seq > listing.LastSeq
			if !x.holdsData(record) {
				return nil
			}
			more, err := batchesIn(record)
			for _, b := range more {
				batches, seen = append(batches, b), append(seen, b.ids()...)
			}
			return err
		})
		if err != nil {
			return found, first, err
		}
		if !changed {
			break
		}
		missing = missing.Minus(span.Collect(seen))
	}
	return latest(batches, ids), first, nil
}

// latest returns the jobs among ids. One that was read twice as it moved is where it was last written.
func latest(batches []*batch, ids span.Set) (found pendingJobs) {
	slices.SortFunc(batches, func(a, b *batch) int { return cmp.Compare(b.seq, a.seq) })
	missing := slices.Clone(ids)
	for _, b := range batches {
		found.jobs = append(found.jobs, takeJobs(&missing, b.data.Runs, located{pending: b})...)
	}
	slices.SortFunc(found.jobs, byID)
	found.ids = ids.Minus(missing)
	return found
}

// read returns the batch that a work item or a timer names, or nil if it is certain that
// its jobs have all ended or moved.
func (x *index) read(ctx context.Context, subject string) (*batch, error) {
	if !strings.HasPrefix(subject, x.conn.subjects.prefix+pendingKind+".") || strings.ContainsAny(subject, "*> \t\r\n") {
		return nil, nil
	}
	for {
		record, err := x.conn.jobs.Last(ctx, subject)
		if err != nil {
			return nil, err
		}
		if x.holdsData(record) {
			batches, err := batchesIn(record)
			if err != nil {
				return nil, err
			}
			return batches[0], nil
		}
		if record != nil {
			return nil, nil
		}
		// The answer may have come from a server that has just ceased to be the leader.
		var t transaction
		t.delete(subject, 0, tombstoneTTL)
		if err := x.writer.commit(ctx, &t); !errors.Is(err, stream.ErrConflict) {
			return nil, err
		}
	}
}
