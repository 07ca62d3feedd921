package cluster

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
	_ "github.com/bossworker/bossworker/test/seeded"
)

// Marking and dividing runs must come to the same as doing it job by job.
func TestRunsAgainstAList(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const jobs = 40
		some := func() span.Span {
			from := rapid.Uint64Range(0, jobs).Draw(t, "from")
			return span.Span{From: from, To: from + rapid.Uint64Range(1, jobs/2).Draw(t, "count")}
		}
		inputs, starts := new(pb.Values), map[uint64]uint32{}
		for id := range uint64(jobs) {
			inputs.Sizes, inputs.Data, starts[id] = append(inputs.Sizes, 1), append(inputs.Data, byte(id)), 0
		}
		runs := []*pb.Run{{Count: jobs, Inputs: inputs}}
		for range rapid.IntRange(1, 12).Draw(t, "steps") {
			ids, mark := some(), rapid.Uint32Range(0, 3).Draw(t, "mark")
			if mark == 3 {
				_, runs = divide(runs, span.Set{ids})
			} else {
				runs = marked(runs, []*pb.Run{{Id: ids.From, Count: uint32(ids.Len()), Starts: mark}})
			}
			for id := ids.From; id < ids.To; id++ {
				if _, ok := starts[id]; mark == 3 {
					delete(starts, id)
				} else if ok {
					starts[id] = mark
				}
			}
		}
		var ids []uint64
		for _, r := range runs {
			for i := range uint64(r.Count) {
				if want, ok := starts[r.Id+i]; !ok || r.Starts != want || r.Inputs.Data[i] != byte(r.Id+i) {
					t.Fatalf("job %d is in the run %v, and should have %d starts (%v)", r.Id+i, r, want, ok)
				}
				ids = append(ids, r.Id+i)
			}
		}
		if len(ids) != len(starts) || !slices.IsSorted(ids) {
			t.Fatalf("the runs have the jobs %v, and should have %v", ids, starts)
		}
	})
}

// What is read from NATS is refused, or safe to work on.
func FuzzRecords(f *testing.F) {
	spec, runs := &pb.Spec{Steps: []*pb.Step{{Task: "a"}}}, []*pb.Run{{Id: 1, Count: 2, Outcome: new(pb.Outcome)}}
	f.Add("a.part.0.x.1-3", encode(&pb.Part{Spec: spec, Runs: runs}))
	f.Add("a.ticket.00ff.-5", encode(&pb.Ending{Spec: spec, Runs: runs}))
	f.Fuzz(func(t *testing.T, subject string, data []byte) {
		laneIn(subject)
		if ids := spanIn(subject); ids.Len() > 0 && spanIn(namesFor("q").about(endingKind, ids)) != ids {
			t.Errorf("the ids %v do not survive a subject", ids)
		}
		m := &message{Subject: subject, Data: data}
		if p, err := partOf(m); err == nil {
			front, rest := divide(p.Runs, p.together(first(idsOf(p.Runs), 1)))
			laneOf(p.with(front).Spec)
			p.with(rest)
		}
		if e, err := endingOf(m); err == nil {
			outline(e.Ending)
		}
	})
}
