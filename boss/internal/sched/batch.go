package sched

import (
	"slices"
	"sort"
	"time"

	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// A batch is some consecutive jobs of one group that have shared their history so
// far. It is the unit of nearly all work here, whether it has one job or thousands.
type batch struct {
	stage      *stage
	id, index  uint64 // of the first job: in the pool, and in its group
	inputs     wire.Batch
	attributes *attributes // nil if the jobs have none
	queuedAt   time.Duration

	starts  int      // of this step
	charged int      // those of them that count against Attempts
	history *history // nil before the first failure

	maxCoTenants int  // the most jobs that a worker with one of these may hold; 0 for any number
	alone        bool // it was killed for its memory, so no other job may run beside it
	takeBacks    int  // times taken back from a worker that had started none of them

	// These are set only in a batch of one job, which has been parked.
	wokenFrom *waitList
	overtaken int // by how many others, while it waited for its needs
}

// attributes are what each job of a batch has of its own. Each list is nil, or has
// an entry for each job.
type attributes struct {
	keys  []uint64 // hashes; 0 for a job with no key
	needs []need
}

// A history is the failed attempts of one job at its current step.
type history struct {
	last     *pb.Failure
	attempts []*pb.Attempt
}

func (b *batch) len() int { return b.inputs.Len() }

func (b *batch) has(index uint64) bool { return index-b.index < uint64(b.len()) }

func (b *batch) keys() []uint64 {
	if b.attributes == nil {
		return nil
	}
	return b.attributes.keys
}

func (b *batch) needs() []need {
	if b.attributes == nil {
		return nil
	}
	return b.attributes.needs
}

// A precedence ranks jobs by priority, then puts later steps first, so that nothing
// piles up, and then goes by order of arrival.
type precedence struct {
	priority int64
	step     int
	id       uint64
}

func (p precedence) before(other precedence) bool {
	switch {
	case p.priority != other.priority:
		return p.priority > other.priority
	case p.step != other.step:
		return p.step > other.step
	default:
		return p.id < other.id
	}
}

func (b *batch) precedence() precedence {
	return precedence{priority: b.stage.options.Priority, step: b.stage.step, id: b.id}
}

func (b *batch) before(other *batch) bool { return b.precedence().before(other.precedence()) }

// cut removes the first n jobs and returns them.
func (b *batch) cut(n int) *batch {
	front := *b
	front.inputs = b.inputs.Cut(n)
	if rest := b.attributes; rest != nil {
		front.attributes = &attributes{keys: cutColumn(&rest.keys, n), needs: cutColumn(&rest.needs, n)}
	}
	b.id += uint64(n)
	b.index += uint64(n)
	return &front
}

func cutColumn[T any](column *[]T, n int) []T {
	if *column == nil {
		return nil
	}
	front := (*column)[:n:n]
	*column = (*column)[n:]
	return front
}

// A batchQueue keeps batches in the order of their jobs' positions. Both ends are
// cheap: new jobs join the back, and those taken back or retried, the front.
type batchQueue struct {
	buffer []*batch
	head   int
	jobs   int
	bytes  int
}

func (q *batchQueue) batches() []*batch { return q.buffer[q.head:] }

func (q *batchQueue) front() *batch { return q.buffer[q.head] }

// search returns the place of the first batch that ends after index.
func (q *batchQueue) search(index uint64) int {
	batches := q.batches()
	return sort.Search(len(batches), func(i int) bool { return batches[i].index+uint64(batches[i].len()) > index })
}

// find returns the place of the batch that has the job at a position.
func (q *batchQueue) find(index uint64) (at int, found bool) {
	at = q.search(index)
	return at, at < len(q.batches()) && q.batches()[at].has(index)
}

func (q *batchQueue) has(index uint64) bool {
	_, found := q.find(index)
	return found
}

func (q *batchQueue) insert(b *batch) { q.insertAt(q.search(b.index), b) }

func (q *batchQueue) insertAt(at int, b *batch) {
	q.jobs += b.len()
	q.bytes += len(b.inputs.Data)
	if q.head > 0 && at < len(q.batches())/2 {
		q.head--
		copy(q.batches(), q.batches()[1:at+1])
		q.batches()[at] = b
		return
	}
	if len(q.buffer) == cap(q.buffer) {
		q.buffer, q.head = q.batches(), 0
	}
	q.buffer = slices.Insert(q.buffer, q.head+at, b)
}

// take removes the first n jobs of the batch at the given place.
func (q *batchQueue) take(at, n int) *batch {
	b := q.batches()[at]
	if n < b.len() {
		b = b.cut(n)
	} else {
		copy(q.batches()[1:], q.batches()[:at])
		q.buffer[q.head] = nil
		q.head++
	}
	if q.head == len(q.buffer) {
		q.buffer, q.head = q.buffer[:0], 0
	}
	q.jobs -= n
	q.bytes -= len(b.inputs.Data)
	return b
}

// extract removes the job at a position, and up to limit-1 that follow it in its
// batch. It returns nil if that job is not here.
func (q *batchQueue) extract(index uint64, limit int) *batch {
	at, found := q.find(index)
	if !found {
		return nil
	}
	if ahead := int(index - q.batches()[at].index); ahead > 0 {
		q.insertAt(at, q.take(at, ahead))
		at++
	}
	return q.take(at, min(limit, q.batches()[at].len()))
}
