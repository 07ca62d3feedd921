package sched

import (
	"fmt"
	"strings"
	"testing"
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

// pipeline returns a world that knows task a to be quick, and a group of it. Job 0
// has been used for that.
func pipeline(t *testing.T, workers uint32, step *pb.Step) (*world, *script) {
	w := newWorld(t, &pb.Config{Workers: workers})
	step.Task = "a"
	g := w.open(&pb.Open{Steps: []*pb.Step{step}})
	w.add(g, 1)
	w.workers[0].work(1)
	w.workers[0].flush()
	w.expect("0 ok")
	return w, g
}

// expect checks the results since it was last called.
func (w *world) expect(results string) {
	w.Helper()
	if got := strings.Join(w.results, ", "); got != results {
		w.Fatalf("got results [%s], want [%s]", got, results)
	}
	w.results = nil
}

// expectHolds checks which jobs a worker could still start.
func (f *fake) expectHolds(ids string) {
	f.world.Helper()
	var got []int
	for _, h := range f.queue {
		if h.number >= f.next {
			got = append(got, h.id)
		}
	}
	if fmt.Sprint(got) != ids {
		f.world.Fatalf("the worker holds jobs %v, want %s", got, ids)
	}
}

func TestDeathBlamesOnlyTheClaimedJobAndKeepsUnsentResults(t *testing.T) {
	w, g := pipeline(t, 1, &pb.Step{})
	w.add(g, 5)
	w.workers[0].work(2)
	w.workers[0].claim()
	w.workers[0].die()
	w.expect("1 ok, 2 ok, 3 crashed")
	w.boot()
	w.workers[0].expectHolds("[4 5]")
}

func TestDeathBetweenJobsBlamesNone(t *testing.T) {
	w, g := pipeline(t, 1, &pb.Step{})
	w.add(g, 2)
	w.workers[0].work(1)
	w.workers[0].die()
	w.expect("1 ok")
	w.boot()
	w.workers[0].expectHolds("[2]")
}

func TestTimeoutCountsFromTheClaimAndKillsAfterTheGrace(t *testing.T) {
	w, g := pipeline(t, 1, &pb.Step{TimeoutNs: int64(time.Second)})
	f := w.workers[0]
	w.add(g, 2)
	w.pass(3 * time.Second)
	f.claim()
	w.pass(time.Second - 1)
	w.expect("")
	w.pass(1)
	w.expect("1 timeout")
	f.expectHolds("[]")
	w.pass(grace - 1)
	if f.killed || len(f.interrupted) != 1 {
		t.Fatalf("within the grace: killed %v, interrupted %v", f.killed, f.interrupted)
	}
	w.pass(1)
	if !f.killed {
		t.Fatal("the worker outlived the grace")
	}
}

func TestResultFoundAtTheDeadlineStands(t *testing.T) {
	w, g := pipeline(t, 1, &pb.Step{TimeoutNs: int64(2 * time.Millisecond)})
	f := w.workers[0]
	w.add(g, 3)
	f.claim()
	f.meanwhile = func() { f.work(1); f.claim() }
	w.pass(2 * time.Millisecond)
	w.expect("1 ok")
	if len(f.interrupted) > 0 {
		t.Fatal("the job behind it was interrupted")
	}
}

func TestLateResultIsDroppedAndKeepsTheWorker(t *testing.T) {
	w, g := pipeline(t, 1, &pb.Step{TimeoutNs: int64(time.Second)})
	f := w.workers[0]
	w.add(g, 2)
	f.claim()
	w.pass(time.Second)
	w.expect("1 timeout")
	f.finish(0, nil)
	w.pass(time.Second)
	w.expect("")
	f.expectHolds("[2]")
	if f.killed {
		t.Fatal("the worker was killed")
	}
}

func TestFreeWorkerTakesOverFromASlowJob(t *testing.T) {
	w, g := pipeline(t, 2, &pb.Step{})
	slow, quick := w.workers[0], w.workers[1]
	w.add(g, 8)
	slow.expectHolds("[1 2 3 4]")
	slow.work(1)
	slow.claim()
	quick.work(4)
	quick.flush()
	w.pass(quickPollInterval)
	w.expect("5 ok, 6 ok, 7 ok, 8 ok, 1 ok")
	slow.expectHolds("[]")
	quick.expectHolds("[3 4]")
}

func TestCancelThatRacesWithAClaim(t *testing.T) {
	w, g := pipeline(t, 1, &pb.Step{})
	f := w.workers[0]
	w.add(g, 4)
	f.work(1)
	f.claim()
	f.meanwhile = func() { f.work(1); f.claim() }
	w.Cancel(g.Group, pb.Cause_CAUSE_CANCEL)
	w.Schedule()
	w.expect("1 ok, 2 ok, 3 skipped, 4 skipped")
}

func TestCancelOfAJobWhoseRetryWaitsForItsDeath(t *testing.T) {
	w, g := pipeline(t, 2, &pb.Step{TimeoutNs: int64(time.Second), Attempts: 2})
	w.add(g, 1)
	w.workers[0].claim()
	w.pass(time.Second)
	w.workers[1].expectHolds("[]")
	w.CancelJob(g.Group, 1, &pb.Failure{Cause: pb.Cause_CAUSE_CANCEL})
	w.expect("1 cancelled")
	w.pass(grace)
	w.boot()
	w.workers[0].expectHolds("[]")
}

func TestJobsSentAheadComeBackWhenTheirReaderIsBehind(t *testing.T) {
	w, g := pipeline(t, 1, &pb.Step{})
	w.add(g, 3)
	w.PauseFrom(g.Group, 2)
	w.Schedule()
	w.workers[0].expectHolds("[1]")
	w.PauseFrom(g.Group, NoPause)
	w.Schedule()
	w.workers[0].expectHolds("[1 2 3]")
	w.client.Behind = true
	w.Schedule()
	w.workers[0].expectHolds("[]")
}

func TestImpossibleLedgerStartsNothingAgain(t *testing.T) {
	w, g := pipeline(t, 1, &pb.Step{})
	w.add(g, 2)
	w.workers[0].next = 0
	w.pass(pollInterval)
	w.boot()
	w.expect("1 crashed, 2 crashed")
}

func TestRateGivesNoBurstAfterAPause(t *testing.T) {
	w, g := pipeline(t, 1, &pb.Step{Rate: 100, PerWorker: 10})
	w.pass(time.Minute)
	w.add(g, 3)
	for _, holds := range []string{"[1]", "[1 2]", "[1 2 3]"} {
		w.pass(10*time.Millisecond - 1)
		w.workers[0].expectHolds(holds)
		w.pass(1)
	}
}

func TestGatedJobsAreSentOnlyWhenTheyMayStart(t *testing.T) {
	w, g := pipeline(t, 1, &pb.Step{})
	w.client.Recorder = w
	w.add(g, 2)
	w.pass(2 * startTimeout)
	w.workers[0].expectHolds("[]")
	w.openGates()
	w.workers[0].expectHolds("[1 2]")
}

func TestConcurrencyCountsWorkersAndNotTheJobsSentAhead(t *testing.T) {
	w, g := pipeline(t, 2, &pb.Step{Concurrency: 1})
	w.add(g, 3)
	w.workers[0].claim()
	w.pass(pollInterval - 1)
	w.workers[0].expectHolds("[2 3]")
	w.workers[1].expectHolds("[]")
}

func TestJobsSentAheadDoNotKeepConcurrencyFromAHigherPriority(t *testing.T) {
	w, g := pipeline(t, 2, &pb.Step{Concurrency: 1})
	w.add(g, 3)
	w.workers[0].claim()
	w.add(w.open(&pb.Open{Steps: []*pb.Step{{Task: "a", Concurrency: 1, PerWorker: 2, Priority: 1}}}), 1)
	w.workers[0].expectHolds("[]")
	w.workers[0].work(1)
	w.workers[0].flush()
	w.workers[0].expectHolds("[4]")
}

func TestClientsTakeTurns(t *testing.T) {
	w, flood := pipeline(t, 1, &pb.Step{})
	w.client.Recorder, w.mostAhead = w, 1
	w.add(flood, 100)
	other := &script{steps: flood.steps, Group: w.Open(&Client{Sink: w}, &pb.Open{Group: 1, Steps: flood.steps})}
	w.groups = append(w.groups, other)
	w.add(other, 1)
	for range 3 {
		w.openGates()
		w.workers[0].work(1)
		w.workers[0].flush()
	}
	w.expect("1 ok, 101 ok, 2 ok")
}

func TestManyWorkersStartInWaves(t *testing.T) {
	w := newWorld(t, &pb.Config{Workers: 1})
	w.Resize(1000)
	w.Schedule()
	if w.spawned != 1+maxStarting {
		t.Fatalf("%d workers were spawned at once", w.spawned-1)
	}
	w.boot()
	if w.spawned != 1000 {
		t.Fatalf("%d workers were spawned in all", w.spawned)
	}
}

func TestFailedStartsBackOffButCrashesDoNot(t *testing.T) {
	w, g := pipeline(t, 1, &pb.Step{})
	for range 10 {
		w.add(g, 1)
		w.workers[0].claim()
		w.workers[0].die()
		if len(w.workers) == 0 {
			t.Fatal("a job's crash delayed the next worker")
		}
		w.boot()
	}
	w.pass(calmPeriod)
	w.boot()
	w.results = nil
	w.workers[0].die()
	w.add(g, 1)
	var waits []time.Duration
	for len(w.results) == 0 {
		since := w.time
		for len(w.workers) == 0 {
			w.pass(time.Millisecond)
		}
		waits = append(waits, w.time-since)
		w.workers[0].die()
	}
	w.expect("11 skipped")
	w.pass(time.Hour)
	if fmt.Sprint(waits) != "[0s 50ms 100ms 200ms 400ms]" || len(w.workers) > 0 {
		t.Fatalf("waits %v, and %d workers started with no job waiting", waits, len(w.workers))
	}
}
