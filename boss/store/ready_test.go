package store

import (
	"cmp"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/bossworker/bossworker/internal/span"
	_ "github.com/bossworker/bossworker/test/seeded"
)

func TestReadyIndexServesEveryJobOnceByPriorityAndVirtualTime(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		index := newReadyIndex()
		var want, got []entry
		id, tasks := uint64(1), []string{"a", "b"}
		for range rapid.IntRange(1, 8).Draw(t, "submitters") {
			who := submitter{rapid.Int64Range(-1, 1).Draw(t, "priority"), rapid.Uint64Range(0, 3).Draw(t, "source")}
			task, size := rapid.SampledFrom(tasks).Draw(t, "task"), rapid.Uint64Range(1, 3).Draw(t, "size")
			for range rapid.SampledFrom([]int{1, 5, pageEntries}).Draw(t, "batches") {
				batch := entry{who.priority, index.assign(who, size), span.Span{From: id, To: id + size}}
				index.add(taskEntry{task, batch})
				for ; id < batch.ids.To; id++ {
					want = append(want, batch.within(span.One(id)))
				}
			}
		}
		for index.entries > 0 {
			front, _ := index.front(tasks)
			job := front.entry.within(span.One(front.entry.ids.From))
			got = append(got, job)
			index.drop(front.task, job.ids.To)
		}
		slices.SortStableFunc(want, func(a, b entry) int { return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.time, b.time)) })
		if !slices.Equal(got, want) {
			t.Fatalf("%d jobs were served, of %d, or in another order", len(got), len(want))
		}
	})
}
