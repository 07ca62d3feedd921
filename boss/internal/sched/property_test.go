package sched

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	pb "github.com/bossworker/bossworker/proto"
	_ "github.com/bossworker/bossworker/test/seeded"
)

func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.checks", "1500"), flag.Set("rapid.steps", "80")
	os.Exit(m.Run())
}

func oneOf[T any](t *rapid.T, label string, choices ...T) T {
	return rapid.SampledFrom(choices).Draw(t, label)
}

func drawStep(t *rapid.T) *pb.Step {
	step := &pb.Step{
		Task:       oneOf(t, "task", "a", "a", "b", "limited", "paced", "keyed", "sticky"),
		TimeoutNs:  int64(oneOf(t, "timeout", 0, 0, 3*time.Millisecond, time.Second)),
		BackoffNs:  int64(oneOf(t, "backoff", 0, 0, 20*time.Millisecond)),
		Attempts:   oneOf[uint32](t, "attempts", 0, 0, 2, 3),
		Priority:   oneOf[int64](t, "priority", 0, 0, 1, -1),
		PerWorker:  oneOf[uint32](t, "per worker", 0, 0, 0, 4),
		AwaitStop:  oneOf(t, "await", false, false, true),
		Idempotent: rapid.Bool().Draw(t, "idempotent"),
	}
	switch step.Task {
	case "limited":
		step.Concurrency = 2
	case "paced":
		step.Rate = 100
	case "keyed":
		step.ConcurrencyPerKey = 2
	case "sticky":
		step.Sticky = true
	}
	return step
}

func drawJob(t *rapid.T) job {
	return job{
		key:  oneOf(t, "key", "", "x", "x", "y", "z"),
		need: oneOf(t, "need", need{}, need{}, need{}, need{cpus: 2}, need{memory: 30}, need{memory: 80}, need{gpus: 1}, need{gpus: 2}),
	}
}

// The world itself checks promises 1 and 2 at every start and every result.
func TestPromisesHoldUnderRandomEvents(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, &pb.Config{
			Workers: oneOf[uint32](t, "workers", 1, 2, 3), MaxJobsPerWorker: oneOf[uint64](t, "recycle", 0, 0, 5),
			MemoryBudget: 100, Gpus: []string{"p", "q"}, IdleTimeoutNs: int64(oneOf(t, "idle", 0, 0, time.Second)),
		})
		w.foreign = oneOf(t, "foreign", false, false, false, true)
		if oneOf(t, "gated", false, false, true) {
			w.client.Recorder = w
		}
		newGroup := func(t *rapid.T) {
			w.open(&pb.Open{
				Steps:      rapid.SliceOfN(rapid.Custom(drawStep), 1, 2).Draw(t, "steps"),
				DeadlineNs: int64(oneOf(t, "deadline", 0, 0, 0, 500*time.Millisecond)),
				FailFast:   oneOf(t, "fail fast", false, false, false, true),
			})
		}
		newGroup(t)
		withGroup := func(act func(*rapid.T, *script)) func(*rapid.T) {
			return func(t *rapid.T) {
				act(t, w.groups[rapid.IntRange(0, len(w.groups)-1).Draw(t, "group")])
				w.Schedule()
			}
		}
		withWorker := func(act func(*rapid.T, *fake)) func(*rapid.T) {
			return func(t *rapid.T) {
				if len(w.workers) > 0 {
					act(t, w.workers[rapid.IntRange(0, len(w.workers)-1).Draw(t, "worker")])
				}
			}
		}
		actions := map[string]func(*rapid.T){
			"open": newGroup,
			"add":  withGroup(func(t *rapid.T, g *script) { w.add(g, rapid.IntRange(1, 20).Draw(t, "jobs")) }),
			"cancel": withGroup(func(t *rapid.T, g *script) {
				if index := rapid.IntRange(0, len(g.jobs)).Draw(t, "index"); index < len(g.jobs) {
					w.CancelJob(g.Group, uint64(index), &pb.Failure{Cause: pb.Cause_CAUSE_CANCEL})
				} else if rapid.Bool().Draw(t, "whole group") {
					w.Cancel(g.Group, pb.Cause_CAUSE_CANCEL)
				}
			}),
			"hold":  withGroup(func(t *rapid.T, g *script) { w.PauseFrom(g.Group, oneOf[uint64](t, "from", NoPause, NoPause, 0, 3)) }),
			"claim": withWorker(func(_ *rapid.T, f *fake) { f.claim() }),
			"work":  withWorker(func(t *rapid.T, f *fake) { f.work(rapid.IntRange(1, 5).Draw(t, "jobs")); f.claim() }),
			"race":  withWorker(func(_ *rapid.T, f *fake) { f.meanwhile = func() { f.work(1); f.claim() } }),
			"fail": withWorker(func(t *rapid.T, f *fake) {
				if len(f.running) > 0 {
					f.finish(rapid.IntRange(0, len(f.running)-1).Draw(t, "job"), failed())
				}
			}),
			"flush":   withWorker(func(_ *rapid.T, f *fake) { f.flush() }),
			"die":     withWorker(func(_ *rapid.T, f *fake) { f.die() }),
			"boot":    func(*rapid.T) { w.boot() },
			"proceed": func(*rapid.T) { w.openGates() },
			"resize": func(t *rapid.T) {
				w.resized = true
				w.Resize(rapid.IntRange(1, 4).Draw(t, "size"))
				w.Schedule()
			},
			"add with attributes": withGroup(func(t *rapid.T, g *script) {
				w.addJobs(g, rapid.SliceOfN(rapid.Custom(drawJob), 1, 12).Draw(t, "jobs")...)
			}),
			"retire": withWorker(func(_ *rapid.T, f *fake) {
				if f.ready {
					w.Retire(f.worker)
					w.Schedule()
				}
			}),
			"reload": func(*rapid.T) {
				config := proto.CloneOf(w.config)
				config.Workers = uint32(w.Size())
				w.Reload(config)
				w.Schedule()
			},
			"recall": withGroup(func(_ *rapid.T, g *script) {
				if w.client.Recorder != nil && !w.foreign {
					w.Recall(g.Group)
				}
			}),
			"wait": func(t *rapid.T) {
				w.pass(oneOf(t, "time", time.Microsecond, time.Millisecond, 12*time.Millisecond, 300*time.Millisecond, 2*time.Second))
			},
			"promise 7": func(*rapid.T) { w.checkNothingWaitsBehindASlowJob() },
		}
		t.Repeat(actions)
		w.runToTheEnd()
	})
}

func (w *world) openGates() {
	for len(w.gates) > 0 {
		gate := w.gates[0]
		w.gates = w.gates[1:]
		w.Proceed(gate)
		w.Schedule()
	}
}

// checkNothingWaitsBehindASlowJob lets workers start jobs but finish none, as if
// all were slow. Then promise 7 must hold.
func (w *world) checkNothingWaitsBehindASlowJob() {
	for _, f := range w.workers {
		f.meanwhile = nil
	}
	for calm := 0; calm < 3; calm++ {
		w.boot()
		w.openGates()
		for _, f := range slices.Clone(w.workers) {
			for f.claim() {
				calm = 0
			}
			// Only a job that runs alone keeps a worker from speaking.
			if f.pinged || (f.read < len(f.outbox) && (len(f.running) == 0 || f.running[0].shared)) {
				f.flush()
				calm = 0
			}
		}
		before := len(w.results) + w.spawned
		w.pass(300 * time.Millisecond)
		if len(w.results)+w.spawned != before || slices.ContainsFunc(w.workers, func(f *fake) bool { return f.killed }) {
			calm = 0
		}
	}
	free := slices.ContainsFunc(w.workers, func(f *fake) bool { return f.ready && !f.killed && len(f.running) == 0 && f.worker.inService })
	for _, j := range w.jobs {
		if j.result != nil || j.running {
			continue
		}
		if j.passed == len(j.group.steps) && j.group.steps[j.passed-1].TimeoutNs == 0 {
			w.Fatalf("the result of job %d is waiting for a later job", j.id)
		}
		limited := slices.ContainsFunc(j.group.steps, func(s *pb.Step) bool { return s.Concurrency > 0 && w.running(s.Task) >= int(s.Concurrency) })
		if free && !limited && !w.heldByAttributes(j) && j.group.pausedFrom == NoPause {
			w.Fatalf("job %d of %v is waiting while a worker is free", j.id, j.group.steps)
		}
	}
}

// heldByAttributes reports whether a job's key, or any job's needs, may rightly keep
// it from a free worker. If nothing is running, they cannot.
func (w *world) heldByAttributes(j *job) bool {
	anyRunning := slices.ContainsFunc(w.jobs, func(other *job) bool { return other.running })
	anyNeeds := slices.ContainsFunc(w.jobs, func(other *job) bool {
		return other.need != need{} && (other.result == nil || other.running)
	})
	keyed := j.key != "" && slices.ContainsFunc(j.group.steps, func(s *pb.Step) bool { return s.Sticky || s.ConcurrencyPerKey > 0 })
	return anyRunning && (anyNeeds || keyed)
}

// runToTheEnd lets all go well from here on. Every job must get its result, and
// the scheduler must be left with nothing.
func (w *world) runToTheEnd() {
	for _, g := range w.groups {
		w.PauseFrom(g.Group, NoPause)
	}
	for round := 0; len(w.results) < len(w.jobs) || !w.AtMostOneJob() || round < 3; round++ {
		if round > 10*len(w.jobs)+100 {
			w.Fatalf("only %d of %d jobs have a result", len(w.results), len(w.jobs))
		}
		w.pass(100 * time.Millisecond)
		w.boot()
		w.openGates()
		for _, f := range slices.Clone(w.workers) {
			f.work(100)
			f.flush()
		}
	}
	for _, g := range w.groups {
		w.Close(g.Group)
	}
	for range 3 {
		w.pass(10 * time.Second)
		w.boot()
	}
	var left []string
	if _, set := w.Schedule(); set || w.waiting != 0 || len(w.classes) > 0 {
		left = append(left, "a timer or a queue")
	}
	if r := w.resources; r.memory != 0 || r.extraCPUs != 0 || len(r.gpusInUse) > 0 || w.client.waitingBytes != 0 {
		left = append(left, fmt.Sprintf("the resources %+v", r))
	}
	for name, t := range w.client.tasks {
		if t.active != 0 || slices.Contains(t.slots.used, true) || t.limited() || len(t.keys) > 0 {
			left = append(left, "task "+name)
		}
	}
	for _, f := range w.workers {
		if f.worker.load.jobs != 0 || f.worker.load.cost != 0 || f.worker.load.bytes != 0 || f.worker.abandoned != 0 {
			left = append(left, fmt.Sprintf("the load %+v", f.worker.load))
		}
	}
	if left != nil {
		w.Fatalf("an idle pool still has %v", left)
	}
}

func TestBatchQueueKeepsItsOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var q batchQueue
		var want, out []uint64
		for i, size := range rapid.Permutation([]int{1, 2, 3, 5, 8, 13}).Draw(t, "runs") {
			r := &batch{index: uint64(size * 20), id: uint64(i)}
			r.inputs.Sizes = make([]uint32, size)
			q.insert(r)
			for n := range uint64(size) {
				want = append(want, r.index+n)
			}
		}
		slices.Sort(want)
		for _, index := range rapid.SliceOfN(rapid.Uint64Range(20, 280), 0, 40).Draw(t, "extracted") {
			if r := q.extract(index, 1); (r != nil) != slices.Contains(want, index) || (r != nil && (r.index != index || r.len() != 1)) {
				t.Fatalf("extracting %d gave %v", index, r)
			}
			want = slices.DeleteFunc(want, func(n uint64) bool { return n == index })
		}
		for q.jobs > 0 {
			out = append(out, q.take(0, 1).index)
		}
		if !slices.Equal(out, want) {
			t.Fatalf("got %v, want %v", out, want)
		}
	})
}
