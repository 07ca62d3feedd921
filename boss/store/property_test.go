package store

import (
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A trial works on a store at random, and after each step compares its indexes and
// counts with a plain list of its jobs.
type trial struct {
	h   *harness
	all map[uint64]*pb.Run
	// wasOK has the jobs that were ok at some time, and hasEnded those that had a result.
	wasOK, hasEnded span.Set
	leases          map[uint64]*pb.Run
	clockAhead      time.Duration
}

var labels = [][]byte{nil, []byte("a"), []byte("b")}

// skipSyncs leaves out the syncs, which are most of the time and change nothing here.
func (tr *trial) skipSyncs() { tr.h.inWriter(func(w *writer) { w.file.db.NoSync = true }) }

func (tr *trial) someJobs(t *rapid.T) (ids span.Set) {
	if len(tr.all) == 0 {
		t.Skip()
	}
	for _, id := range rapid.SliceOfN(rapid.SampledFrom(slices.Sorted(maps.Keys(tr.all))), 1, 4).Draw(t, "ids") {
		ids.Add(span.One(id))
	}
	return ids
}

func (tr *trial) Enqueue(t *rapid.T) {
	count := rapid.IntRange(1, 4).Draw(t, "jobs")
	request := jobs(count)
	request.Spec.Steps = append(request.Spec.Steps, request.Spec.Steps[0])
	request.Spec.Label = rapid.SampledFrom(labels).Draw(t, "label")
	for range rapid.IntRange(0, 1).Draw(t, "sections") {
		more := jobs(2)
		more.Spec.Steps = request.Spec.Steps
		request.More = append(request.More, &pb.Section{Spec: more.Spec, Inputs: more.Inputs})
		count += 2
	}
	for job := uint32(1); job < uint32(count); job++ {
		earlier := rapid.SliceOfN(rapid.Uint32Range(0, job-1), 0, 1)
		request.Dependencies = append(request.Dependencies, &pb.Dependencies{Job: job, After: earlier.Draw(t, "after"), AfterEnd: earlier.Draw(t, "after end")})
	}
	switch rapid.IntRange(0, 6).Draw(t, "kind") {
	case 1:
		request.After = tr.someJobs(t).Wire()
	case 2:
		request.NotBeforeNs = time.Now().Add(tr.clockAhead + time.Hour).UnixNano()
	case 3:
		request.Secret = []byte{0x80}
	case 4:
		request.Spec.Key = []byte("key")
	}
	tr.h.enqueue(request)
}

func (tr *trial) Lease(t *rapid.T) {
	want := uint64(rapid.IntRange(1, 5).Draw(t, "wanted"))
	ready := map[uint64]int64{} // with their priorities
	for id, r := range tr.all {
		if r.State == pb.State_STATE_READY && tr.leases[id] == nil {
			ready[id] = queue.Priority(r, 0)
		}
	}
	want = min(want, uint64(len(ready)))
	for _, r := range tr.h.lease(max(want, 1)) {
		for id := r.Id; id < span.Of(r).To; id++ {
			priority, isReady := ready[id]
			if !isReady || priority < slices.Max(slices.Collect(maps.Values(ready))) {
				t.Fatalf("job %d was leased, of %v", id, ready)
			}
			if len(span.FromWire(r.Schedule.GetAfter()).Minus(tr.wasOK))+len(span.FromWire(r.Schedule.GetAfterEnd()).Minus(tr.hasEnded)) > 0 && r.Generation == 0 {
				t.Fatalf("job %d was leased before its dependencies: %v", id, r)
			}
			if queue.FirstStep(r) > 0 && string(r.Inputs.Data) != "checkpoint" {
				t.Fatalf("job %d goes on with %q", id, r.Inputs.Data)
			}
			delete(ready, id)
			tr.leases[id] = span.Cut(r, span.One(id))
			want--
		}
	}
	if want != 0 {
		t.Fatalf("ready jobs were not leased: %v", ready)
	}
}

func (tr *trial) Record(t *rapid.T) {
	changes := new(queue.Changes)
	for _, id := range slices.Sorted(maps.Keys(tr.leases)) {
		r := tr.leases[id]
		switch rapid.IntRange(0, 5).Draw(t, "change") {
		case 0:
			changes.Results = append(changes.Results, resultOf(r, pb.Status_STATUS_UNSPECIFIED))
		case 1:
			changes.Output = append(changes.Output, &pb.Piece{Id: id, Data: []byte("oh")})
			changes.Results = append(changes.Results, resultOf(r, pb.Status_STATUS_FAILED))
		case 2:
			changes.Returned = append(changes.Returned, span.Of(r))
		case 3:
			due := time.Now().Add(tr.clockAhead + time.Hour)
			changes.Deferred = append(changes.Deferred, queue.Defer{ID: id, Generation: r.Generation, Due: due, Step: 1, Input: []byte("checkpoint")})
		default:
			changes.Marks = append(changes.Marks, queue.NewMark(r, span.Of(r), queue.FirstStep(r), r.Starts+1, time.Now()))
			continue
		}
		delete(tr.leases, id)
	}
	tr.h.record(changes)
	if rapid.IntRange(0, 3).Draw(t, "killed at once") == 3 {
		tr.Kill(t)
	}
	for _, result := range changes.Results {
		found, _ := tr.h.find(&pb.FindRequest{Ids: span.Set{span.Of(result)}.Wire()})
		if !proto.Equal(found[0].Outcome, result.Outcome) {
			t.Fatalf("the result %v is stored as %v", result, found[0])
		}
	}
}

func (tr *trial) Control(t *rapid.T) {
	action := pb.Action(rapid.Int32Range(int32(pb.Action_ACTION_CANCEL), int32(pb.Action_ACTION_REMOVE)).Draw(t, "action"))
	changed := tr.h.control(action, tr.someJobs(t))
	tr.h.boss.returning.Wait()
	if action == pb.Action_ACTION_CANCEL || action == pb.Action_ACTION_PAUSE || action == pb.Action_ACTION_REMOVE {
		maps.DeleteFunc(tr.leases, func(id uint64, _ *pb.Run) bool { return changed.Has(span.One(id)) })
	}
	if action == pb.Action_ACTION_REMOVE {
		tr.hasEnded = tr.hasEnded.Or(changed)
	}
}

func (tr *trial) TwoHoursPass(t *rapid.T) {
	tr.clockAhead += 2 * time.Hour
	tr.h.must(tr.h.store.writer.changeAlone(t.Context(), func(t *txn) error { return t.tick(time.Now().Add(tr.clockAhead)) }))
	if scheduled := tr.h.summary().Scheduled; scheduled > 0 {
		t.Fatalf("%d jobs are still scheduled", scheduled)
	}
}

func (tr *trial) Expire(t *rapid.T) {
	tr.h.must(tr.h.store.expire(t.Context(), time.Now().Add(time.Hour)))
	if left, _ := tr.h.find(&pb.FindRequest{Unfinished: true}); len(left) != len(tr.unfinished()) {
		t.Fatalf("%d unfinished jobs are left, of %v", len(left), tr.unfinished())
	}
}

func (tr *trial) Kill(*rapid.T) {
	tr.h.restart()
	tr.skipSyncs()
	clear(tr.leases)
}

func (tr *trial) unfinished() (ids []uint64) {
	for id, r := range tr.all {
		if r.Outcome == nil {
			ids = append(ids, id)
		}
	}
	return ids
}

func (tr *trial) Check(t *rapid.T) {
	runs, _ := tr.h.find(new(pb.FindRequest))
	clear(tr.all)
	var counts queue.Counts
	byLabel := map[string]*queue.Counts{"": {}, "a": {}, "b": {}}
	for _, r := range runs {
		tr.all[r.Id] = r
		counts.Add(r)
		byLabel[string(r.Spec.Label)].Add(r)
		if r.Outcome != nil {
			tr.hasEnded.Add(span.Of(r))
		}
		if r.Outcome != nil && r.Outcome.Failure == nil {
			tr.wasOK.Add(span.Of(r))
		}
		for _, ids := range queue.Awaited(r) {
			for id := ids.From; id < ids.To && r.Outcome == nil; id++ {
				if awaited := tr.all[id]; awaited == nil || awaited.Outcome != nil {
					t.Fatalf("job %d is stranded: it waits for %d, which is %v", r.Id, id, awaited)
				}
			}
		}
	}
	summary := tr.h.summary()
	for _, got := range summary.Labels {
		want := &pb.Progress{Label: got.Label}
		byLabel[string(got.Label)].AddTo(want)
		if !proto.Equal(got, want) {
			t.Fatalf("the progress is %v, want %v", got, want)
		}
		delete(byLabel, string(got.Label))
	}
	for label, missing := range byLabel {
		if label != "" && *missing != (queue.Counts{}) {
			t.Fatalf("the label %q has no progress", label)
		}
	}
	summary.Labels = nil
	if !proto.Equal(summary, counts.Summary()) || len(tr.h.boss.errors) > 0 {
		t.Fatalf("the summary is %v, want %v; the log has %q", summary, counts.Summary(), tr.h.boss.errors)
	}
	tr.checkFilter(t, runs)
}

func (tr *trial) checkFilter(t *rapid.T, all []*pb.Run) {
	filter := queue.Filter{
		Labels:   rapid.SliceOfN(rapid.SampledFrom(labels), 0, 1).Draw(t, "labels"),
		States:   rapid.SliceOfN(rapid.Map(rapid.Int32Range(1, 6), func(n int32) pb.State { return pb.State(n) }), 0, 2).Draw(t, "states"),
		Statuses: rapid.SliceOfN(rapid.Map(rapid.Int32Range(0, 5), func(n int32) pb.Status { return pb.Status(n) }), 0, 2).Draw(t, "statuses"),
	}
	newest := rapid.IntRange(0, 3).Draw(t, "newest")
	want := slices.DeleteFunc(all, func(r *pb.Run) bool { return !filter.Matches(r) })
	if newest > 0 {
		want = want[max(len(want)-newest, 0):]
	}
	got, _ := tr.h.find(&pb.FindRequest{Newest: uint32(newest), Filter: &pb.Filter{Labels: filter.Labels, States: filter.States, Statuses: filter.Statuses}})
	if !slices.EqualFunc(got, want, func(a, b *pb.Run) bool { return a.Id == b.Id }) {
		t.Fatalf("the filter finds %v, want %v", got, want)
	}
}

// checkNothingIsLeft removes every job, and looks into the file.
func (tr *trial) checkNothingIsLeft(t *rapid.T) {
	for _, action := range []pb.Action{pb.Action_ACTION_CANCEL, pb.Action_ACTION_REMOVE} {
		_, err := tr.h.service.Control(t.Context(), &pb.ControlRequest{All: true, Action: action})
		tr.h.must(err)
	}
	tr.h.must(tr.h.store.expire(t.Context(), time.Now().Add(time.Hour)))
	tr.h.must(tr.h.store.file.view(func(tx *bbolt.Tx) error {
		return tx.ForEach(func(name []byte, b *bbolt.Bucket) error {
			if key, _ := b.Cursor().First(); key != nil && string(name) != string(metaBucket) {
				t.Errorf("the bucket %s still has %x", name, key)
			}
			return nil
		})
	}))
	if files, err := os.ReadDir(tr.h.store.writer.private.dir); len(files) > 0 || err != nil {
		t.Fatalf("private files are left: %v (%v)", files, err)
	}
}

func TestRandomWork(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		tr := &trial{h: newHarness(t, Options{}), all: map[uint64]*pb.Run{}, leases: map[uint64]*pb.Run{}}
		tr.skipSyncs()
		t.Repeat(rapid.StateMachineActions(tr))
		tr.checkNothingIsLeft(t)
	})
}
