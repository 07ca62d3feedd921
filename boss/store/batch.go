package store

import (
	"slices"

	"go.etcd.io/bbolt"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A batch is the unfinished jobs of a record in the jobs bucket, as the writer works on them.
type batch struct {
	ids   span.Span
	table queue.Table
	// time is the virtual time of the batch's first job.
	time uint64
	// stored describes the batch's pending record as it is in the file.
	stored footprint
	// dirty is set if the record must be written again.
	dirty bool
	// erased are jobs with private inputs that have ended since then.
	erased []span.Span
}

// A footprint is what a pending record implies for the other buckets and for recovery.
type footprint struct {
	due    int64 // the earliest; 0 for none
	states [pb.State_STATE_DONE]bool
	leases bool
}

func footprintOf(runs []*pb.Run) (f footprint) {
	for _, r := range runs {
		if due := r.Schedule.GetDueNs(); due != 0 && (f.due == 0 || due < f.due) {
			f.due = due
		}
		f.states[queue.StateOf(r)] = true
		f.leases = f.leases || r.Leased
	}
	return f
}

// entry returns the place in the ready index of some of the batch's jobs.
func (b *batch) entry(r *pb.Run) taskEntry {
	first := b.table.Spec.Steps[0]
	return taskEntry{first.Task, entry{queue.Priority(r, first.Priority), b.time + r.Id - b.ids.From, span.Of(r)}}
}

func (b *batch) record(clock uint64) *pb.Pending {
	spec := b.table.Spec
	return &pb.Pending{
		Task: spec.Steps[0].Task, Priority: spec.Steps[0].Priority, Private: spec.Private,
		Turn: b.time, Clock: clock, Runs: b.table.Runs,
	}
}

// A batchCache holds batches as of the last commit, and belongs to the writer.
//
// To lease jobs writes nothing, since after a kill a job that was only leased is as
// good as one that was not. So the cache is the only record of some leases, and always
// keeps the batches that have any. Of the others it keeps a few, to save parsing.
type batchCache struct {
	file           *file
	leased, recent map[span.Span]*batch
}

func newBatchCache(f *file) batchCache {
	return batchCache{file: f, leased: map[span.Span]*batch{}, recent: map[span.Span]*batch{}}
}

// load returns a copy of a batch that the caller may change, given its pending record.
func (c batchCache) load(tx *bbolt.Tx, ids span.Span, record []byte) (*batch, error) {
	for _, cached := range []*batch{c.leased[ids], c.recent[ids]} {
		if cached != nil {
			b := *cached
			b.table.Runs = slices.Clone(b.table.Runs)
			return &b, nil
		}
	}
	var pending pb.Pending
	if err := parse(record, &pending); err != nil {
		return nil, err
	}
	jobs, err := c.file.readRun(tx.Bucket(jobsBucket), ids, false)
	if err != nil {
		return nil, err
	}
	return &batch{ids: ids, table: queue.Table{Spec: jobs.Spec, Runs: pending.Runs}, time: pending.Turn, stored: footprintOf(pending.Runs)}, nil
}

// keep replaces a batch by its newer copy.
func (c batchCache) keep(b *batch) {
	const mostRecent = 16
	delete(c.leased, b.ids)
	delete(c.recent, b.ids)
	switch {
	case slices.ContainsFunc(b.table.Runs, (*pb.Run).GetLeased):
		c.leased[b.ids] = b
	case len(b.table.Runs) > 0:
		for arbitrary := range c.recent {
			if len(c.recent) < mostRecent {
				break
			}
			delete(c.recent, arbitrary)
		}
		c.recent[b.ids] = b
	}
}
