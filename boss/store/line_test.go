package store

import (
	"cmp"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
	_ "github.com/bossworker/bossworker/test/seeded"
)

func TestLineServesEveryJobOnceByPriorityAndTurn(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var l line
		var want, got []place
		id, tasks := uint64(1), []string{"a", "b"}
		for range rapid.IntRange(1, 8).Draw(t, "submitters") {
			source, priority := rapid.Uint64Range(0, 3).Draw(t, "source"), rapid.Int64Range(-1, 1).Draw(t, "priority")
			task, size := rapid.SampledFrom(tasks).Draw(t, "task"), rapid.Uint64Range(1, 3).Draw(t, "size")
			for range rapid.SampledFrom([]int{1, 5, pagePlaces}).Draw(t, "batches") {
				batch, turn := span.Span{From: id, To: id + size}, l.clock(priority).take(source, size)
				l.add(&pb.Pending{Task: task, Priority: priority, Turn: turn}, batch, batch)
				for ; id < batch.To; id, turn = id+1, turn+1 {
					want = append(want, place{priority, turn, span.Span{From: id}})
				}
			}
		}
		for h := l.front(tasks); h != nil; h = l.front(tasks) {
			first := *h.at(0)
			got = append(got, place{first.priority, first.turn, span.Span{From: first.ids.From}})
			l.serve(h, first.ids.From+1)
		}
		slices.SortStableFunc(want, func(a, b place) int { return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.turn, b.turn)) })
		if !slices.Equal(got, want) {
			t.Fatalf("%d jobs were served, of %d, or in another order", len(got), len(want))
		}
	})
}
