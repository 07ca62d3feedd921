package store

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/bossworker/bossworker/internal/span"
)

// A readyIndex is the order in which ready jobs are leased. It is kept in memory, at
// 32 bytes an entry, and belongs to the writer.
//
// Every ready job that is not leased has an entry at its priority. The converse does
// not hold: an entry stays when its jobs are cancelled or paused, and is checked
// against their batch when it comes first.
//
// Within a priority, submitters take turns. Each job has a virtual time, which is its
// submitter's next, or the one now being served if that is later. So a newcomer does
// not wait for another's million, and jobs submitted one by one keep their order.
type readyIndex struct {
	tasks   map[string]*entryHeap
	entries int

	now  map[int64]uint64 // the virtual time being served, by priority
	next map[submitter]uint64
	// latest is above every virtual time given out. A priority that is not in now
	// begins there, which is what makes it safe to forget one.
	latest uint64
	// pruneAt is the size of next at which it is pruned.
	pruneAt int
}

type submitter struct {
	priority int64
	source   uint64
}

// woken is the source of the jobs that become ready after their virtual time has passed.
const woken = 1<<64 - 1

// An entry is some jobs of one batch. Time is the virtual time of the first.
type entry struct {
	priority int64
	time     uint64
	ids      span.Span
}

func (e entry) before(other entry) bool {
	return cmp.Or(cmp.Compare(other.priority, e.priority), cmp.Compare(e.time, other.time), cmp.Compare(e.ids.From, other.ids.From)) < 0
}

// within returns the entry of those of its jobs that are among ids.
func (e entry) within(ids span.Span) entry {
	ids = ids.And(e.ids)
	return entry{e.priority, e.time + ids.From - e.ids.From, ids}
}

// A taskEntry is an entry that is not in the index, with the task of its jobs.
type taskEntry struct {
	task  string
	entry entry
}

func newReadyIndex() *readyIndex {
	return &readyIndex{tasks: map[string]*entryHeap{}, now: map[int64]uint64{}, next: map[submitter]uint64{}}
}

// clock returns the virtual time being served at a priority.
func (x *readyIndex) clock(priority int64) uint64 {
	now, known := x.now[priority]
	if !known {
		now = x.latest
		x.now[priority] = now
	}
	return now
}

// resume advances each priority of an index that has just been built to its first entry.
func (x *readyIndex) resume() {
	earliest := map[int64]uint64{}
	for e := range x.all {
		if time, known := earliest[e.priority]; !known || e.time < time {
			earliest[e.priority] = e.time
		}
	}
	for priority, time := range earliest {
		x.now[priority] = max(x.now[priority], time)
	}
}

// all yields the entries, in no order.
func (x *readyIndex) all(yield func(entry) bool) {
	for _, h := range x.tasks {
		for i := range h.n {
			if !yield(*h.at(i)) {
				return
			}
		}
	}
}

// assign returns the first of a submitter's next n virtual times.
func (x *readyIndex) assign(who submitter, n uint64) uint64 {
	time := max(x.clock(who.priority), x.next[who])
	x.next[who] = time + n
	x.latest = max(x.latest, time+n)
	return time
}

// add puts jobs in their place.
func (x *readyIndex) add(e taskEntry) {
	h := x.tasks[e.task]
	if h == nil {
		h = new(entryHeap)
		x.tasks[e.task] = h
	}
	h.Push(nil)
	*h.at(h.n - 1) = e.entry
	heap.Fix(h, h.n-1)
	x.entries++
}

// wake adds jobs that have waited for something else. If others have been served past
// their place meanwhile, they take turns with those instead of all going first.
func (x *readyIndex) wake(e taskEntry) {
	if e.entry.time < x.clock(e.entry.priority) {
		e.entry.time = x.assign(submitter{e.entry.priority, woken}, e.entry.ids.Len())
	}
	x.add(e)
}

// front returns the first entry of any of the tasks.
func (x *readyIndex) front(tasks []string) (best taskEntry, found bool) {
	for _, task := range tasks {
		if h := x.tasks[task]; h != nil && (!found || h.at(0).before(best.entry)) {
			best, found = taskEntry{task, *h.at(0)}, true
		}
	}
	return best, found
}

// drop removes the jobs below an id from a task's first entry.
func (x *readyIndex) drop(task string, below uint64) {
	h := x.tasks[task]
	e := h.at(0)
	if below < e.ids.To {
		*e = e.within(span.Span{From: below, To: e.ids.To})
		heap.Fix(h, 0)
		return
	}
	heap.Pop(h)
	x.entries--
	if h.n == 0 {
		delete(x.tasks, task)
	}
}

// served advances a priority's virtual time past some jobs.
func (x *readyIndex) served(e entry) {
	x.now[e.priority] = max(x.clock(e.priority), e.time+e.ids.Len())
}

// prune forgets the priorities that have no entries, and the submitters that have no
// lead, once there are enough of them to pay for it. It makes new maps, since a map
// never shrinks.
func (x *readyIndex) prune() {
	const slack = 1024
	if len(x.now) <= 2*x.entries+slack && len(x.next) <= x.pruneAt+slack {
		return
	}
	now := map[int64]uint64{}
	for e := range x.all {
		now[e.priority] = x.clock(e.priority)
	}
	next := map[submitter]uint64{}
	for who, time := range x.next {
		// To be forgotten gains a submitter at most one turn.
		if served, used := now[who.priority]; used && time > served+1 {
			next[who] = time
		}
	}
	x.now, x.next, x.pruneAt = now, next, 2*len(next)+x.entries/4
}

// An entryHeap is kept in pages, so that a long one grows without being copied.
type entryHeap struct {
	pages []*[pageEntries]entry
	n     int
}

const pageEntries = 256

func (h *entryHeap) at(i int) *entry { return &h.pages[i/pageEntries][i%pageEntries] }

func (h *entryHeap) Len() int           { return h.n }
func (h *entryHeap) Less(i, j int) bool { return h.at(i).before(*h.at(j)) }
func (h *entryHeap) Swap(i, j int)      { *h.at(i), *h.at(j) = *h.at(j), *h.at(i) }

// Push makes room, and Pop drops the last. Neither carries a value, which would be boxed.
func (h *entryHeap) Push(any) {
	h.n++
	if h.n > len(h.pages)*pageEntries {
		h.pages = append(h.pages, new([pageEntries]entry))
	}
}

func (h *entryHeap) Pop() any {
	h.n--
	if len(h.pages) > h.n/pageEntries+2 {
		h.pages = slices.Delete(h.pages, len(h.pages)-1, len(h.pages))
	}
	return nil
}
