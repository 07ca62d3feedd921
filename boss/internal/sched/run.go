package sched

import (
	"slices"
	"sort"

	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// A run is some consecutive jobs of one group that have shared their history so
// far. It is the unit of nearly all work here, whether it has one job or thousands.
type run struct {
	stage      *stage
	id, index  uint64 // of the first job: in the pool, and in its group
	wire.Batch        // inputs

	starts  int         // of this step
	charged int         // those of them that count against Attempts
	company int         // the most jobs that a worker with one of these may hold; 0 for any number
	bounces int         // times taken back from a worker that had started none of them
	last    *pb.Failure // of the previous attempt
}

// cut removes the first n jobs and returns them.
func (r *run) cut(n int) *run {
	front := *r
	front.Batch = r.Cut(n)
	r.id += uint64(n)
	r.index += uint64(n)
	return &front
}

func (r *run) has(index uint64) bool { return index-r.index < uint64(r.Len()) }

// A runQueue keeps runs in the order of their jobs' positions. Both ends are
// cheap: new jobs join the back, and those taken back or retried, the front.
type runQueue struct {
	slots []*run
	head  int
	jobs  int
	bytes int
}

func (q *runQueue) runs() []*run { return q.slots[q.head:] }

func (q *runQueue) front() *run { return q.slots[q.head] }

// search returns the place of the first run that ends after index.
func (q *runQueue) search(index uint64) int {
	runs := q.runs()
	return sort.Search(len(runs), func(i int) bool { return runs[i].index+uint64(runs[i].Len()) > index })
}

func (q *runQueue) insert(r *run) {
	q.jobs += r.Len()
	q.bytes += len(r.Data)
	at := q.search(r.index)
	if q.head > 0 && at < len(q.runs())/2 {
		q.head--
		copy(q.runs(), q.runs()[1:at+1])
		q.runs()[at] = r
		return
	}
	if len(q.slots) == cap(q.slots) {
		q.slots, q.head = q.runs(), 0
	}
	q.slots = slices.Insert(q.slots, q.head+at, r)
}

// take removes the first n jobs of the run at the given place.
func (q *runQueue) take(at, n int) *run {
	r := q.runs()[at]
	if n < r.Len() {
		r = r.cut(n)
	} else {
		copy(q.runs()[1:], q.runs()[:at])
		q.slots[q.head] = nil
		if q.head++; q.head == len(q.slots) {
			q.slots, q.head = q.slots[:0], 0
		}
	}
	q.jobs -= n
	q.bytes -= len(r.Data)
	return r
}

// extract removes the job at a position. It returns nil if that is not here.
func (q *runQueue) extract(index uint64) *run {
	at := q.search(index)
	if at == len(q.runs()) || !q.runs()[at].has(index) {
		return nil
	}
	if ahead := int(index - q.runs()[at].index); ahead > 0 {
		q.insert(q.take(at, ahead))
		at++
	}
	return q.take(at, 1)
}
