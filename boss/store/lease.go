package store

import (
	"fmt"
	"log/slog"

	"go.etcd.io/bbolt"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// leasing is what the writer needs to meet the boss's demand.
type leasing struct {
	// jobs and bytes have been leased since the start, and held are leased now.
	jobs, bytes uint64
	held        int64
	// parked are entries whose jobs this boss cannot run with its abilities. They go
	// back into the ready index when those change.
	parked    []taskEntry
	abilities *pb.Abilities
	// short is set while jobs wait for room on the disk.
	short bool
	// last is the latest record of small jobs read, since the next lease mostly needs it too.
	last *pb.Run
}

// leaseJobs hands ready jobs to the boss, in order, until its demand is met.
func (w *writer) leaseJobs() {
	// Many entries in a row may be stale, and requests are waiting.
	const mostEntries = 1024
	l, demand := &w.leasing, w.board.currentDemand()
	if demand.Abilities != l.abilities {
		for _, e := range l.parked {
			w.ready.add(e)
		}
		l.parked, l.abilities = nil, demand.Abilities
	}
	w.setShort(w.ready.entries > 0 && w.space.startable(0) <= 0)
	for range mostEntries {
		front, found := w.ready.front(demand.Tasks)
		startable := w.space.startable(l.held)
		if !found || w.paused || startable <= 0 || l.jobs >= demand.Jobs || l.bytes >= demand.Bytes {
			return
		}
		if err := w.leaseFrom(front, min(demand.Jobs-l.jobs, uint64(startable)), demand.Bytes-l.bytes); err != nil {
			ids := front.entry.ids
			w.consumer.Log(slog.LevelError, "queued jobs are left to the next daemon", fmt.Sprintf("jobs %d to %d: %v", ids.From, ids.To-1, err))
		}
	}
	signal(w.wake)
}

func (w *writer) setShort(short bool) {
	if short == w.leasing.short {
		return
	}
	w.leasing.short = short
	if !short {
		w.board.setTrouble("")
		w.consumer.Log(slog.LevelInfo, "there is room on the disk again", "")
		return
	}
	why := fmt.Sprintf("%v; jobs wait until results expire or are removed, or until there is room", w.space.full())
	w.board.setTrouble(why)
	w.consumer.Log(slog.LevelError, "no job starts", why)
}

// leaseFrom leases the first ready jobs of an entry, at most so many jobs and bytes.
// Whatever happens, it takes at least one job off the entry.
func (w *writer) leaseFrom(front taskEntry, jobs, bytes uint64) error {
	var b *batch
	var r *pb.Run
	err := w.file.view(func(tx *bbolt.Tx) (err error) {
		b, r, err = w.firstReady(tx, front.entry)
		return err
	})
	if r == nil || err != nil {
		w.ready.drop(front.task, front.entry.ids.To)
		return err
	}

	ids := span.Of(r)
	feasible := queue.Feasible(r, w.leasing.abilities)
	if len(feasible) == 0 || feasible[0].From > ids.From {
		ids = feasible.Gaps(ids)[0]
		w.leasing.parked = append(w.leasing.parked, taskEntry{front.task, front.entry.within(ids)})
		w.ready.drop(front.task, ids.To)
		return nil
	}
	ids.To = min(feasible[0].To, ids.From+jobs)
	if queue.FirstStep(r) > 0 {
		ids = span.One(ids.From) // each has a checkpoint of its own
	}
	r = span.Cut(r, ids)
	runnable, err := w.withInputs(r, bytes)
	if err != nil {
		w.ready.drop(front.task, ids.To)
		return w.transact(func(t *txn) error { return t.apply(ids, queue.Unreadable(r, err)) })
	}

	ids = span.Of(runnable)
	b.table.Apply(ids, queue.Lease{})
	w.cache.keep(b)
	w.ready.drop(front.task, ids.To)
	w.ready.served(front.entry.within(ids))
	w.leasing.jobs += ids.Len()
	w.leasing.bytes += uint64(len(runnable.Inputs.Data))
	w.leasing.held += int64(ids.Len())
	runnable.Leased = true
	w.consumer.Lease(runnable)
	return nil
}

// firstReady returns the first jobs that an entry still stands for, with their spec and
// attributes, and their batch; or nothing if there are none.
func (w *writer) firstReady(tx *bbolt.Tx, e entry) (*batch, *pb.Run, error) {
	for ids, record := range overlapping(tx.Bucket(pendingBucket), e.ids) {
		b, err := w.cache.load(tx, ids, record)
		if err != nil {
			return nil, nil, err
		}
		for _, r := range b.table.Within(e.ids) {
			if !queue.Leasable(r) || b.entry(r).entry.priority != e.priority {
				continue
			}
			if last := w.leasing.last; last == nil || span.Of(last) != ids {
				jobs, err := w.file.readRun(tx.Bucket(jobsBucket), ids, true)
				if err != nil {
					return nil, nil, err
				}
				w.leasing.last = jobs
			}
			return b, withJobs(r, w.leasing.last), nil
		}
		w.cache.keep(b)
	}
	return nil, nil, nil
}

// withJobs returns a run's state together with what the jobs bucket has of its jobs.
func withJobs(state, jobs *pb.Run) *pb.Run {
	r := span.Copy(state)
	r.Spec = jobs.Spec
	if jobs.Spec.Private && jobs.Inputs != nil {
		jobs = &pb.Run{Id: jobs.Id, Count: jobs.Count, Attributes: jobs.Attributes}
	}
	own := span.Cut(jobs, span.Of(r))
	r.Inputs, r.Attributes = own.Inputs, own.Attributes
	return r
}

// withInputs returns as many of a run's jobs as fit into some bytes, ready for the boss.
func (w *writer) withInputs(r *pb.Run, bytes uint64) (*pb.Run, error) {
	jobs := w.leasing.last
	if len(jobs.Inputs.GetData()) >= largeValue {
		w.leasing.last = nil
	}
	if queue.FirstStep(r) > 0 {
		input, err := w.readCheckpoint(r)
		if err != nil {
			return nil, err
		}
		r.Inputs = &pb.Values{Sizes: []uint32{uint32(len(input))}, Data: input}
		return queue.Runnable(r, nil)
	}
	var secret []byte
	var err error
	if number := r.Schedule.GetSecret(); number != 0 {
		secret, err = w.private.read(secretName(number))
		if err != nil {
			return nil, err
		}
	}
	sizes, _ := extent(jobs, span.Of(r))
	r = span.Cut(r, span.Span{From: r.Id, To: r.Id + uint64(queue.Fitting(sizes, len(secret), bytes))})
	if r.Spec.Private {
		r.Inputs, err = w.private.inputs(jobs, span.Of(r))
		if err != nil {
			return nil, err
		}
	}
	return queue.Runnable(r, secret)
}
