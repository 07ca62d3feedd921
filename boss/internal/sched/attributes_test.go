package sched

import (
	"fmt"
	"slices"
	"testing"
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

// checkAttributes checks, as a job starts, that no limit on keys or needs is passed.
func (w *world) checkAttributes(f *fake, h handed) {
	step := h.group.steps[h.step]
	sameKey, memory, devices := 0, h.need.memory, slices.Clone(h.gpus)
	taskCPUs, poolCPUs := max(h.need.cpus, 1), max(h.need.cpus, 1)
	for _, other := range w.workers {
		for _, o := range other.running {
			memory += o.need.memory
			devices = append(devices, o.gpus...)
			if !o.shared {
				poolCPUs += max(o.need.cpus, 1)
			}
			if o.group.steps[o.step].Task != step.Task {
				continue
			}
			taskCPUs += max(o.need.cpus, 1)
			if h.key != "" && o.key == h.key {
				sameKey++
			}
		}
	}
	slices.Sort(devices)
	switch {
	case step.ConcurrencyPerKey > 0 && sameKey >= int(step.ConcurrencyPerKey), step.Sticky && sameKey > 0:
		w.Fatalf("job %d started beside %d others of its key", h.id, sameKey)
	case w.config.MemoryBudget > 0 && memory > w.config.MemoryBudget:
		w.Fatalf("job %d brings the memory to %d", h.id, memory)
	case len(h.gpus) != h.need.gpus || len(slices.Compact(slices.Clone(devices))) != len(devices):
		w.Fatalf("job %d needs %d devices and got %v, with %v in use", h.id, h.need.gpus, h.gpus, devices)
	case step.Concurrency > 0 && taskCPUs > int(step.Concurrency):
		w.Fatalf("job %d brings its task to %d CPUs", h.id, taskCPUs)
	case !h.shared && !w.resized && poolCPUs > w.Size():
		w.Fatalf("job %d brings the pool to %d CPUs", h.id, poolCPUs)
	case step.Sticky && h.key != "":
		w.checkSticky(f, h)
	}
}

func (w *world) checkSticky(f *fake, h handed) {
	for _, earlier := range h.group.jobs[:slices.Index(h.group.jobs, h.job)] {
		if len(h.group.steps) == 1 && earlier.key == h.key && earlier.result == nil && earlier.starts[0] == 0 {
			w.Fatalf("sticky job %d started before job %d", h.id, earlier.id)
		}
	}
	if w.stickySlots == nil {
		w.stickySlots = map[string]int{}
	}
	if slot := w.stickySlots[h.key]; slot != 0 && slot != f.worker.slot && !w.resized {
		w.Fatalf("sticky job %d ran in slot %d, and others of its key in %d", h.id, f.worker.slot, slot)
	}
	w.stickySlots[h.key] = f.worker.slot
}

func keyed(keys string) (jobs []job) {
	for _, key := range keys {
		jobs = append(jobs, job{key: string(key)})
	}
	return jobs
}

// expectRunning lets all workers start what they may, and checks which jobs run.
func (w *world) expectRunning(ids string) {
	w.Helper()
	var got []int
	for _, f := range w.workers {
		for f.claim() {
			continue
		}
		for _, h := range f.running {
			got = append(got, h.id)
		}
	}
	slices.Sort(got)
	if fmt.Sprint(got) != ids {
		w.Fatalf("jobs %v are running, want %s", got, ids)
	}
}

// end makes a running job return.
func (w *world) end(id int, failure *pb.Failure) {
	w.Helper()
	for _, f := range w.workers {
		if i := slices.IndexFunc(f.running, func(h handed) bool { return h.id == id }); i >= 0 {
			f.finish(i, failure)
			f.flush()
			return
		}
	}
	w.Fatalf("job %d is not running", id)
}

func (w *world) openStep(step *pb.Step) *script {
	step.Task = "a"
	return w.open(&pb.Open{Steps: []*pb.Step{step}})
}

func TestKeyAtItsLimitDelaysNoOtherKey(t *testing.T) {
	w := newWorld(t, &pb.Config{Workers: 1})
	w.addJobs(w.openStep(&pb.Step{PerWorker: 10, ConcurrencyPerKey: 2}), keyed("aaaaabbb")...)
	w.expectRunning("[0 1 5 6]")
	w.end(1, nil)
	w.expectRunning("[0 2 5 6]")
}

func TestTinyJobsWithKeysTravelInOneBatch(t *testing.T) {
	w, g := pipeline(t, 1, &pb.Step{ConcurrencyPerKey: 1})
	w.addJobs(g, keyed("abab")...)
	w.workers[0].expectHolds("[1 2 3 4]")
	if len(w.workers[0].worker.ahead) != 1 {
		t.Fatalf("they were sent in %d batches", len(w.workers[0].worker.ahead))
	}
	w.workers[0].work(4)
	w.workers[0].flush()
	if keys := w.client.task("a").keys; len(keys) > 0 {
		t.Fatalf("%d idle keys are remembered", len(keys))
	}
}

func TestRateForEachKey(t *testing.T) {
	w := newWorld(t, &pb.Config{Workers: 1})
	w.addJobs(w.openStep(&pb.Step{PerWorker: 10, RatePerKey: 10}), keyed("aaab")...)
	w.pass(100*time.Millisecond - 1)
	w.expectRunning("[0 3]")
	w.pass(1)
	w.expectRunning("[0 1 3]")
}

func TestThrottledKeyWaitsAndThenStartsEvenly(t *testing.T) {
	w := newWorld(t, &pb.Config{Workers: 1})
	g := w.openStep(&pb.Step{PerWorker: 12})
	w.addJobs(g, keyed("aaaaaaaaaaaaaa")...)
	w.expectRunning("[0 1 2 3 4 5 6 7 8 9 10 11]")
	w.pass(time.Millisecond)
	for _, id := range []int{10, 11} {
		w.end(id, &pb.Failure{Status: pb.Status_STATUS_FAILED, HoldKey: true, FreeAttempt: true, RetryAfterNs: int64(time.Second)})
	}
	for id := range 10 {
		w.end(id, nil)
	}
	w.addJobs(g, keyed("b")...)
	w.expectRunning("[14]")
	w.pass(time.Second - 1)
	w.expectRunning("[14]")
	w.pass(1)
	w.expectRunning("[10 14]")
	w.pass(110 * time.Millisecond) // ten were accepted in a second, so nine a second follow
	w.expectRunning("[10 14]")
	w.pass(2 * time.Millisecond)
	w.expectRunning("[10 11 14]")
}

func TestStickyJobsStayBehindARetry(t *testing.T) {
	w := newWorld(t, &pb.Config{Workers: 2})
	w.addJobs(w.openStep(&pb.Step{Sticky: true, Attempts: 2, BackoffNs: int64(time.Second)}), keyed("aa")...)
	w.expectRunning("[0]")
	w.end(0, failed())
	w.pass(time.Second - 1)
	w.expectRunning("[]")
	w.pass(1)
	w.expectRunning("[0]")
}

func TestSmallJobsFillGapsButDoNotStarveALargeOne(t *testing.T) {
	w := newWorld(t, &pb.Config{Workers: 2})
	g := w.openStep(&pb.Step{})
	w.addJobs(g, job{}, job{need: need{cpus: 2}})
	w.add(g, 100)
	for small := 2; small < 2+2*overtakesPerCPU; small++ {
		w.expectRunning(fmt.Sprint([]int{0, small}))
		w.pass(time.Second)
		w.end(small, nil)
	}
	w.expectRunning("[0]")
	w.end(0, nil)
	w.expectRunning("[1]")
}

func TestJobThatCanNeverFitIsRefusedAtOnce(t *testing.T) {
	w := newWorld(t, &pb.Config{Workers: 2, MemoryBudget: 100, Gpus: []string{"x"}})
	w.addJobs(w.openStep(&pb.Step{}), job{need: need{gpus: 1}}, job{need: need{cpus: 3}}, job{need: need{memory: 101}}, job{need: need{gpus: 2}}, job{})
	w.expect("1 skipped, 2 skipped, 3 skipped")
	w.expectRunning("[0 4]")
}

func TestJobDoesNotStartBeforeItsTime(t *testing.T) {
	w := newWorld(t, &pb.Config{Workers: 2})
	g := w.openStep(&pb.Step{})
	g.jobs = []*job{{id: 0, group: g, starts: []int{0}}, {id: 1, group: g, starts: []int{0}}}
	w.jobs = g.jobs
	const epoch = 1e18
	jobs := Jobs{Epoch: epoch, Attributes: &pb.Attributes{NotBeforeNs: []int64{epoch + int64(w.time+time.Minute), 0}}}
	jobs.Inputs.Sizes, jobs.Inputs.Data = []uint32{4, 4}, []byte("0.0;1.0;")
	w.Add(g.Group, jobs)
	w.Schedule()
	w.expectRunning("[1]")
	w.pass(time.Minute - 1)
	w.expectRunning("[1]")
	w.pass(1)
	w.expectRunning("[0 1]")
}
