package sched

import (
	"fmt"
	"testing"

	pb "github.com/bossworker/bossworker/proto"
)

// assignmentSizes returns how many jobs each of a worker's unstarted assignments has.
func (f *fake) assignmentSizes() string {
	var sizes []int
	for _, a := range f.worker.ahead {
		sizes = append(sizes, a.jobs.len())
	}
	return fmt.Sprint(sizes)
}

func TestSharedJobsOfUnknownDurationSpreadInOneBatchForEachWorker(t *testing.T) {
	w := newWorld(t, &pb.Config{Workers: 2})
	w.add(w.open(&pb.Open{Steps: []*pb.Step{{Task: "a", PerWorker: 10}}}), 6)
	for _, f := range w.workers {
		if got := f.assignmentSizes(); got != "[3]" {
			t.Errorf("a worker has assignments of %s jobs", got)
		}
	}
}

func TestClientsTakeTurnsWithSharedJobsOfUnknownDuration(t *testing.T) {
	w := newWorld(t, &pb.Config{Workers: 1})
	other := &Client{Sink: w, Suspended: true}
	w.client.Suspended = true
	steps := []*pb.Step{{Task: "a", PerWorker: 2}}
	w.add(w.open(&pb.Open{Steps: steps}), 3)
	w.add(&script{Group: w.Open(other, &pb.Open{Group: 1, Steps: steps}), steps: steps}, 3)
	w.client.Suspended, other.Suspended = false, false
	w.Schedule()
	w.workers[0].expectHolds("[0 3 1 4]")
}
