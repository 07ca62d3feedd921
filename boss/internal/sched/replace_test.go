package sched

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/bossworker/bossworker/proto"
)

func (w *world) expectWorkers(want int) {
	w.Helper()
	if len(w.workers) != want {
		w.Fatalf("there are %d workers, want %d", len(w.workers), want)
	}
}

func TestSuccessorIsWarmBeforeAWorkerIsRecycled(t *testing.T) {
	w := newWorld(t, &pb.Config{Workers: 1, MaxJobsPerWorker: 10})
	w.supervisor.startTime = time.Second
	w.add(w.openStep(&pb.Step{}), 11)
	for id := range 10 {
		w.expectRunning(fmt.Sprint([]int{id}))
		w.pass(500 * time.Millisecond)
		w.end(id, nil)
		if id == 3 {
			w.expectWorkers(1)
		}
		if id == 5 {
			w.expectWorkers(2) // two starts take as long as the four jobs that are left
			w.workers[1].hello()
		}
	}
	w.expectRunning("[10]")
	if old, next := w.workers[0], w.workers[1]; !old.killed || next.worker.slot != 1 {
		t.Fatalf("the old worker was ended: %v; the new one has slot %d", old.killed, next.worker.slot)
	}
}

func TestSuccessorThatCannotStartBesideItsPredecessorIsNoFailure(t *testing.T) {
	w := newWorld(t, &pb.Config{Workers: 1})
	old := w.workers[0]
	w.RetireSoon(old.worker)
	w.Schedule()
	w.workers[1].die()
	w.expectWorkers(1)
	w.Retire(old.worker)
	w.Schedule()
	w.expectWorkers(2)
}

func TestReloadSwitchesOnlyWhenAllNewWorkersAreReady(t *testing.T) {
	w := newWorld(t, &pb.Config{Workers: 2})
	g := w.openStep(&pb.Step{})
	w.Reload(proto.CloneOf(w.config))
	w.Schedule()
	w.workers[2].hello()
	w.add(g, 1)
	w.workers[0].expectHolds("[0]")
	w.expectRunning("[0]")
	w.workers[3].hello()
	w.add(g, 2)
	w.workers[3].expectHolds("[1]")
	w.workers[2].expectHolds("[]") // its slot is still in use
	w.end(0, nil)
	w.workers[2].expectHolds("[2]")
	if got := fmt.Sprint(w.reloads, w.workers[0].killed, w.workers[1].killed); got != "[STATUS_UNSPECIFIED] true true" {
		t.Fatalf("the answers, and whether the old workers were ended: %s", got)
	}
}

func TestFailedReloadKeepsTheOldWorkers(t *testing.T) {
	w := newWorld(t, &pb.Config{Workers: 2})
	before := w.config
	w.Reload(proto.CloneOf(before))
	w.Schedule()
	w.workers[2].hello()
	w.workers[3].die()
	w.boot()
	w.expectWorkers(2)
	if got := fmt.Sprint(w.reloads, w.workers[0].worker.id, w.config == before); got != "[STATUS_CRASHED] 1 true" {
		t.Fatalf("the answers, the first worker, and whether the settings stayed: %s", got)
	}
}

func TestIdlePoolShrinksAndGrowsBack(t *testing.T) {
	w := newWorld(t, &pb.Config{Workers: 3, IdleTimeoutNs: int64(time.Minute)})
	w.pass(time.Minute)
	w.boot()
	w.expectWorkers(0)
	w.add(w.openStep(&pb.Step{}), 2)
	w.boot()
	w.expectWorkers(2)
	w.expectRunning("[0 1]")
}
