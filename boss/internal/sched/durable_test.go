package sched

import (
	"testing"
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

func TestDurableJobBacksOffInItsQueue(t *testing.T) {
	w := newWorld(t, &pb.Config{Workers: 1})
	w.client.Recorder = w
	w.add(w.openStep(&pb.Step{Attempts: 2, BackoffNs: int64(time.Hour)}), 1)
	w.openGates()
	w.expectRunning("[0]")
	w.end(0, failed())
	w.expect("0 given back for 1h0m0s")
	if !w.AtMostOneJob() || w.waiting > 0 {
		t.Fatal("the scheduler has kept it")
	}
}

func TestRecalledJobsGoBackAsSoonAsTheyAreNotRunning(t *testing.T) {
	w := newWorld(t, &pb.Config{Workers: 1})
	w.client.Recorder = w
	g := w.open(&pb.Open{Steps: []*pb.Step{{Task: "a"}, {Task: "b"}}})
	w.add(g, 2)
	w.openGates()
	w.expectRunning("[0]")
	w.Recall(g.Group)
	w.expect("1 given back for 0s")
	w.end(0, nil)
	w.expect("0 given back for 0s")
}

func TestAwaitedResultComesWhenTheHandlerHasStoppedOrItsGraceIsOver(t *testing.T) {
	w := newWorld(t, &pb.Config{Workers: 2})
	w.add(w.openStep(&pb.Step{TimeoutNs: int64(time.Second), GraceNs: int64(time.Minute), AwaitStop: true}), 2)
	w.expectRunning("[0 1]")
	w.pass(30 * time.Second)
	w.expect("")
	w.end(0, nil)
	w.expect("0 timeout")
	w.pass(31 * time.Second)
	w.expect("1 timeout")
}

func TestHeartbeatPutsOffAStallTimeout(t *testing.T) {
	w := newWorld(t, &pb.Config{Workers: 1})
	w.add(w.openStep(&pb.Step{StallTimeoutNs: int64(time.Second)}), 1)
	w.expectRunning("[0]")
	w.pass(900 * time.Millisecond)
	w.Reported(w.workers[0].worker, []Report{{Starts: []int64{0}, Durations: []int64{0}, Output: new(pb.Output)}})
	w.pass(time.Second - 1)
	w.expect("")
	w.pass(1)
	w.expect("0 timeout")
}

func TestResultOnItsWayOutlastsACancel(t *testing.T) {
	w := newWorld(t, &pb.Config{Workers: 2})
	g := w.openStep(&pb.Step{})
	w.add(g, 2)
	w.expectRunning("[0 1]")
	for _, f := range w.workers {
		w.Reported(f.worker, []Report{{Starts: []int64{0}, Durations: []int64{0}, Returning: true}})
	}
	w.Cancel(g.Group, pb.Cause_CAUSE_CANCEL)
	w.Schedule()
	w.end(0, nil)
	w.expect("0 ok")
	w.pass(leastReturnTime)
	w.expect("1 cancelled")
}
