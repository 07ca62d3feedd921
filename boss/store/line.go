package store

import (
	"cmp"
	"container/heap"
	"maps"
	"slices"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A line is the order of the jobs that are not held. It costs 32 bytes a batch.
//
// Within a priority, submitters take turns. Each job has a turn, which is its
// submitter's next, or the one now being served if that is later. So a newcomer
// does not wait for another's million, and jobs submitted one by one keep their order.
type line struct {
	tasks  map[string]*places
	clocks map[int64]*clock // by priority
}

// A place is some jobs of one batch. They may have ended since.
type place struct {
	priority int64
	turn     uint64
	ids      span.Span
}

func (p place) before(other place) bool {
	return cmp.Or(cmp.Compare(other.priority, p.priority), cmp.Compare(p.turn, other.turn), cmp.Compare(p.ids.From, other.ids.From)) < 0
}

// places are a heap, kept in pages so that a long one grows without being copied.
type places struct {
	pages []*[pagePlaces]place
	n     int
}

const pagePlaces = 1024

func (h *places) at(i int) *place { return &h.pages[i/pagePlaces][i%pagePlaces] }

func (h *places) Len() int           { return h.n }
func (h *places) Less(i, j int) bool { return h.at(i).before(*h.at(j)) }
func (h *places) Swap(i, j int)      { *h.at(i), *h.at(j) = *h.at(j), *h.at(i) }

// Push makes room, and Pop drops the last. Neither carries a value, which would be boxed.
func (h *places) Push(any) {
	if h.n++; h.n > len(h.pages)*pagePlaces {
		h.pages = append(h.pages, new([pagePlaces]place))
	}
}

func (h *places) Pop() any {
	if h.n--; len(h.pages) > h.n/pagePlaces+2 {
		h.pages = slices.Delete(h.pages, len(h.pages)-1, len(h.pages))
	}
	return nil
}

type clock struct {
	now     uint64
	next    map[uint64]uint64 // by submitter
	crowded int               // the size of next at which it is pruned
	first   uint64            // while the line is being restored, the lowest turn in it
}

func (l *line) clock(priority int64) *clock {
	if l.clocks[priority] == nil {
		if l.clocks == nil {
			l.clocks = map[int64]*clock{}
		}
		l.clocks[priority] = &clock{next: map[uint64]uint64{}, first: 1<<64 - 1}
	}
	return l.clocks[priority]
}

// take returns the first of a submitter's next n turns.
func (c *clock) take(source, n uint64) uint64 {
	if len(c.next) >= c.crowded {
		// To be forgotten gains these at most one turn.
		maps.DeleteFunc(c.next, func(_, next uint64) bool { return next <= c.now+1 })
		c.crowded = 2*len(c.next) + 1024
	}
	turn := max(c.now, c.next[source])
	c.next[source] = turn + n
	return turn
}

// add gives some of a batch's jobs their place.
func (l *line) add(p *pb.Pending, batch, ids span.Span) {
	h := l.tasks[p.Task]
	if h == nil {
		if h = new(places); l.tasks == nil {
			l.tasks = map[string]*places{}
		}
		l.tasks[p.Task] = h
	}
	h.Push(nil)
	*h.at(h.n - 1) = place{p.Priority, p.Turn + ids.From - batch.From, ids}
	heap.Fix(h, h.n-1)
}

// restore adds a batch that was found on disk. Resume must follow the last.
func (l *line) restore(p *pb.Pending, batch span.Span) {
	ids := span.Span{From: p.Runs[0].Id, To: batch.To}
	l.add(p, batch, ids)
	c := l.clock(p.Priority)
	c.now, c.first = max(c.now, p.Clock), min(c.first, p.Turn+ids.From-batch.From)
}

func (l *line) resume() {
	for _, c := range l.clocks {
		c.now = max(c.now, c.first)
	}
}

// front returns the places of whichever of the tasks is next, or nil.
func (l *line) front(tasks []string) (best *places) {
	for _, task := range tasks {
		if h := l.tasks[task]; h != nil && h.n > 0 && (best == nil || h.at(0).before(*best.at(0))) {
			best = h
		}
	}
	return best
}

// serve removes the jobs below an id from the first of some places.
func (l *line) serve(h *places, below uint64) {
	p := h.at(0)
	if p.turn, p.ids.From = p.turn+below-p.ids.From, below; p.ids.Len() == 0 {
		heap.Pop(h)
	} else {
		heap.Fix(h, 0)
	}
}
