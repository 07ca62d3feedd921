package cluster

import (
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
	_ "github.com/bossworker/bossworker/test/seeded"
)

// Whatever has happened to its jobs, a batch is sorted into ones that each fit a record,
// have one work queue or none, and together have each job once with all that is its own.
func TestSortingKeepsEachJobOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const jobs = 2 * blockSize
		size := rapid.SampledFrom([]int{1, 200}).Draw(t, "size of an input")
		inputs := &pb.Values{Sizes: slices.Repeat([]uint32{uint32(size)}, jobs), Data: make([]byte, size*jobs)}
		for id := range jobs {
			inputs.Data[id*size] = byte(id)
		}
		e := (&batch{data: &pb.PendingBatch{
			Spec: &pb.Spec{Steps: []*pb.Step{{Task: "a"}}}, Runs: []*pb.Run{{Count: jobs, Inputs: inputs}},
			Written: map[uint64]uint64{7: 1}, Dependents: []*pb.Dependents{{Of: toWire(span.One(7))}},
		}}).edit()
		events := []queue.Event{queue.Pause{}, queue.Resume{}, queue.Prioritize{Priority: 3}, queue.Cancel{Cause: pb.Cause_CAUSE_CANCEL}}
		for range rapid.IntRange(0, 4).Draw(t, "events") {
			event, stride := rapid.SampledFrom(events).Draw(t, "event"), rapid.Uint64Range(2, 300).Draw(t, "stride")
			length := rapid.Uint64Range(1, stride).Draw(t, "length")
			for id := uint64(0); id < jobs; id += stride {
				e.apply(span.Span{From: id, To: id + length}, event)
			}
		}

		var seen span.Set
		for _, data := range sorted(e.data, e.table.Runs) {
			if len(data.Runs) > maxBatchRuns || proto.Size(data) > maxBatchSize+1<<10 {
				t.Fatalf("a batch has %d runs and %d bytes", len(data.Runs), proto.Size(data))
			}
			if has := idsOf(data.Runs).Has(span.One(7)); has != (len(data.Written) == 1) || has != (len(data.Dependents) == 1) {
				t.Fatalf("the jobs %v have the output %v and the dependents %v", idsOf(data.Runs), data.Written, data.Dependents)
			}
			for _, r := range data.Runs {
				if queue.Leasable(r) == data.Waiting || (!data.Waiting && routeOf(data.Spec, r).name() != data.WorkQueue) {
					t.Fatalf("the jobs %v with %v are in the work queue %q", span.Of(r), r.Schedule, data.WorkQueue)
				}
				if seen.Overlaps(span.Of(r)) || r.Inputs.Data[0] != byte(r.Id) {
					t.Fatalf("the jobs %v are there twice, or have another's input", span.Of(r))
				}
				seen.Add(span.Of(r))
			}
		}
		if want := idsOf(e.table.Runs); !slices.Equal(seen, want) {
			t.Fatalf("the batches have the jobs %v, and should have %v", seen, want)
		}
	})
}

// What is read from NATS is refused, or safe to work on.
func FuzzRecords(f *testing.F) {
	spec, runs := &pb.Spec{Steps: []*pb.Step{{Task: "a"}}}, []*pb.Run{{Id: 1, Count: 2, Outcome: new(pb.Outcome)}}
	f.Add("a.part.0.x.1-3", encode(&pb.PendingBatch{Spec: spec, Runs: runs, Holder: 1}))
	f.Add("00ff-attached.-5", encode(&pb.ResultBatch{Spec: spec, Runs: runs}))
	f.Fuzz(func(t *testing.T, subject string, data []byte) {
		parseRoute(subject)
		if ids := spanIn(subject); ids.Len() > 0 && spanIn(subjectsFor("q").results(ids, 0)) != ids {
			t.Errorf("the ids %v do not survive a subject", ids)
		}
		record := &stream.Record{Subject: subject, Data: data}
		batches, _ := batchesIn(record)
		for _, b := range batches {
			b.revise(false, lowest(b.ids(), 1), queue.Pause{})
			sorted(b.data, b.data.Runs)
		}
		if b, err := resultBatchIn(record); err == nil {
			outlineOf(b.data)
		}
	})
}
