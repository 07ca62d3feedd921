package queue

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
	_ "github.com/bossworker/bossworker/test/seeded"
)

// A trial gives random events to a table of jobs, and to a table for each job alone.
// What it knows of each job it has learnt from the events, not from the tables.
type trial struct {
	table  *Table
	alone  map[uint64]*Table
	jobs   map[uint64]*history
	counts Counts
	now    time.Time
}

type history struct {
	result            *pb.Run
	generation        uint32
	starts            uint32
	paused, cancelled bool
	due               time.Time
	awaited           span.Set
}

const firstJob, jobCount = 10, 6

func drawIDs(t *rapid.T, from, count uint64) span.Span {
	first := rapid.Uint64Range(from, from+count-1).Draw(t, "from")
	return span.Span{From: first, To: rapid.Uint64Range(first+1, from+count).Draw(t, "to")}
}

func newTrial(t *rapid.T) *trial {
	spec := &pb.Spec{Steps: []*pb.Step{{Attempts: rapid.Uint32Range(1, 3).Draw(t, "attempts"), Idempotent: rapid.Bool().Draw(t, "idempotent")}}}
	request := &pb.EnqueueRequest{Spec: spec, Inputs: &pb.Values{Sizes: make([]uint32, jobCount)}, Attributes: new(pb.Attributes)}
	if rapid.Bool().Draw(t, "blocked") {
		request.After = span.Set{drawIDs(t, 1, 3)}.Wire()
	}
	tr := &trial{alone: map[uint64]*Table{}, jobs: map[uint64]*history{}, now: epoch}
	for id := uint64(firstJob); id < firstJob+jobCount; id++ {
		due := epoch.Add(rapid.SampledFrom([]time.Duration{0, 0, time.Second}).Draw(t, "delay"))
		request.Attributes.NotBeforeNs = append(request.Attributes.NotBeforeNs, due.UnixNano())
		tr.jobs[id] = &history{due: due, awaited: span.FromWire(request.After)}
	}
	submission, err := NewSubmission(request, epoch)
	if err != nil {
		t.Fatal(err)
	}
	jobs := submission.Jobs(firstJob)[0]
	tr.table = submission.Table(firstJob, jobs)
	for id := range tr.jobs {
		tr.alone[id] = submission.Table(firstJob, span.Cut(jobs, span.One(id)))
		tr.counts.Add(tr.alone[id].Runs[0])
	}
	return tr
}

// apply applies an event twice, and returns the jobs that it changed.
func (tr *trial) apply(t *rapid.T, ids span.Span, event Event) (changed []uint64) {
	snapshot := slices.Clone(tr.table.Runs)
	copied := proto.CloneOf(&pb.Pending{Runs: snapshot})
	for _, transition := range tr.table.Apply(ids, event) {
		tr.counts.Move(transition)
		for id := transition.To.Id; id < span.Of(transition.To).To; id++ {
			changed = append(changed, id)
			if tr.jobs[id].result != nil {
				t.Fatalf("job %d changed after its result", id)
			}
			if transition.To.Outcome != nil {
				tr.jobs[id].result = span.Cut(transition.To, span.One(id))
			}
		}
	}
	if !proto.Equal(copied, &pb.Pending{Runs: snapshot}) {
		t.Fatalf("%#v changed a run in place", event)
	}
	if again := tr.table.Apply(ids, event); len(again) > 0 {
		t.Fatalf("%#v changed more the second time: %v", event, again)
	}
	for _, table := range tr.alone {
		table.Apply(ids, event)
	}
	return changed
}

// each visits the unfinished jobs among some random ids, and returns the ids.
func (tr *trial) each(t *rapid.T, visit func(*history)) span.Span {
	ids := drawIDs(t, firstJob, jobCount)
	for id := ids.From; id < ids.To; id++ {
		if tr.jobs[id].result == nil {
			visit(tr.jobs[id])
		}
	}
	return ids
}

// pick returns a random job that has a property, or skips the action.
func (tr *trial) pick(t *rapid.T, has func(*pb.Run) bool) (*pb.Run, *history) {
	id := drawIDs(t, firstJob, jobCount).From
	runs := tr.table.Within(span.One(id))
	if len(runs) == 0 || !has(runs[0]) {
		t.Skip()
	}
	return runs[0], tr.jobs[id]
}

func (tr *trial) Lease(t *rapid.T) {
	step := tr.table.Spec.Steps[0]
	for _, id := range tr.apply(t, drawIDs(t, firstJob, jobCount), Lease{}) {
		h, allowed := tr.jobs[id], step.Attempts
		if step.Idempotent {
			allowed += idempotentReruns
		}
		if h.paused || h.cancelled || h.due.After(tr.now) || len(h.awaited) > 0 || h.starts >= allowed {
			t.Fatalf("job %d was leased: %+v", id, h)
		}
	}
}

func (tr *trial) Start(t *rapid.T) {
	r, h := tr.pick(t, func(r *pb.Run) bool { return r.Leased && !r.Running })
	h.starts++
	tr.apply(t, span.Of(r), Mark{NewMark(r, span.Of(r), 0, h.starts, tr.now)})
}

func (tr *trial) BackOff(t *rapid.T) {
	r, h := tr.pick(t, func(r *pb.Run) bool { return r.Running && r.Starts < tr.table.Spec.Steps[0].Attempts })
	h.due = tr.now.Add(time.Second)
	tr.apply(t, span.Of(r), Defer{ID: r.Id, Generation: r.Generation, Due: h.due, Starts: h.starts, Charged: h.starts})
}

func (tr *trial) End(t *rapid.T) {
	ids, generation := drawIDs(t, firstJob, jobCount), rapid.Uint32Range(0, 2).Draw(t, "generation")
	result := &pb.Run{Id: ids.From, Count: uint32(ids.Len()), Generation: generation, Outcome: new(pb.Outcome)}
	for _, id := range tr.apply(t, ids, End{result}) {
		if tr.jobs[id].generation != generation {
			t.Fatalf("job %d took a result of generation %d", id, generation)
		}
	}
}

func (tr *trial) LoseLease(t *rapid.T) { tr.apply(t, drawIDs(t, firstJob, jobCount), Release{}) }

func (tr *trial) Wait(t *rapid.T) {
	tr.now = tr.now.Add(600 * time.Millisecond)
	tr.apply(t, span.All, Tick{tr.now})
}

func (tr *trial) Cancel(t *rapid.T) {
	tr.apply(t, tr.each(t, func(h *history) { h.cancelled = true }), cancel)
}

func (tr *trial) Pause(t *rapid.T) {
	tr.apply(t, tr.each(t, func(h *history) { h.paused = true }), Pause{})
}

func (tr *trial) Resume(t *rapid.T) {
	tr.apply(t, tr.each(t, func(h *history) { h.paused = false }), Resume{})
}

func (tr *trial) Prioritize(t *rapid.T) {
	tr.apply(t, drawIDs(t, firstJob, jobCount), Prioritize{rapid.Int64Range(0, 1).Draw(t, "priority")})
}

func (tr *trial) Resolve(t *rapid.T) {
	ended := drawIDs(t, 1, 3)
	if rapid.IntRange(0, 5).Draw(t, "failed") == 5 {
		tr.apply(t, drawIDs(t, firstJob, jobCount), Resolve{Failed: span.Set{ended}})
		return
	}
	tr.apply(t, tr.each(t, func(h *history) { h.awaited.Remove(ended) }), Resolve{OK: span.Set{ended}})
}

func (tr *trial) Retry(t *rapid.T) {
	id := drawIDs(t, firstJob, jobCount).From
	result := tr.jobs[id].result
	if result == nil {
		t.Skip()
	}
	r := Reopen(result, Retry{})
	tr.jobs[id] = &history{generation: tr.jobs[id].generation + 1, awaited: dependencies(result.Schedule)}
	tr.table.Insert(r)
	tr.alone[id].Insert(r)
	tr.counts.Move(Transition{result, r})
}

func (tr *trial) Check(t *rapid.T) {
	var counts Counts
	for id, h := range tr.jobs {
		together, alone := tr.table.Within(span.One(id)), tr.alone[id].Runs
		if !proto.Equal(&pb.Pending{Runs: together}, &pb.Pending{Runs: alone}) || (len(together) == 0) != (h.result != nil) {
			t.Fatalf("job %d is %v among others, and %v alone; its result is %v", id, together, alone, h.result)
		}
		if h.result != nil {
			counts.Add(h.result)
			continue
		}
		r := together[0]
		counts.Add(r)
		waits := r.Leased || h.paused || h.due.After(tr.now) || len(h.awaited) > 0
		if waits == Leasable(r) || (h.cancelled && !r.Leased) {
			t.Fatalf("job %d is %v, after %+v", id, r, h)
		}
	}
	if counts != tr.counts {
		t.Fatalf("the transitions add up to %v, and the jobs to %v", tr.counts, counts)
	}
}

func TestRandomEvents(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { t.Repeat(rapid.StateMachineActions(newTrial(t))) })
}

// The hand-written copy and comparison of schedules must know every field.
func TestEveryFieldOfAScheduleIsCopiedAndCompared(t *testing.T) {
	spans := ids(1).Wire()
	schedules := []*pb.Schedule{
		{DueNs: 1}, {Paused: true}, {Priority: new(int64)}, {After: spans}, {AfterEnd: spans}, {Awaited: spans}, {Cancel: 1},
		{FirstStep: 1}, {DeferredStarts: 1}, {Charged: 1}, {LastFailure: new(pb.Failure)}, {Secret: 1},
	}
	if fields := noSchedule.ProtoReflect().Descriptor().Fields().Len(); fields != len(schedules) {
		t.Fatalf("a schedule has %d fields, and this test knows %d", fields, len(schedules))
	}
	for _, s := range schedules {
		copied := rescheduled(&pb.Run{Id: 1, Count: 1, Schedule: s}, func(*pb.Schedule) {}).Schedule
		if !proto.Equal(copied, s) || !sameSchedule(copied, s) {
			t.Errorf("%v was copied as %v", s, copied)
		}
	}
}
