package store

import (
	"runtime"
	"testing"
	"time"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// These time the store alone, at sizes where anything worse than linear would show.

const million = 1_000_000

// stopwatch reports the time since its last call as a metric.
func stopwatch(b *testing.B) func(name string) {
	last := time.Now()
	return func(name string) {
		b.ReportMetric(time.Since(last).Seconds()*1000, name+"-ms")
		last = time.Now()
	}
}

func heapInUse() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func chainOf(count int) *pb.EnqueueRequest {
	request := jobs(count)
	for job := uint32(1); job < uint32(count); job++ {
		request.Dependencies = append(request.Dependencies, &pb.Dependencies{Job: job, After: []uint32{job - 1}})
	}
	return request
}

func everyOther(ids span.Span) (set span.Set) {
	for id := ids.From; id < ids.To; id += 2 {
		set.Add(span.One(id))
	}
	return set
}

func (h *harness) drain(count int) {
	for count > 0 {
		count -= h.finish(h.awaitLease(8192), pb.Status_STATUS_UNSPECIFIED)
	}
}

func BenchmarkChainOf100000(b *testing.B) {
	for b.Loop() {
		h, request := newHarness(b, Options{}), chainOf(100_000)
		lap := stopwatch(b)
		ids := h.enqueue(request)
		lap("enqueue")
		h.finish(h.lease(1), pb.Status_STATUS_FAILED)
		lap("skip")
		h.control(pb.Action_ACTION_RETRY, span.Set{span.One(ids.From)})
		lap("retry")
		h.drain(2000)
		lap("run-2000")
	}
}

func BenchmarkAMillionAfterOne(b *testing.B) {
	for b.Loop() {
		h, request := newHarness(b, Options{}), jobs(million)
		request.After = span.Set{h.enqueue(jobs(1))}.Wire()
		lap := stopwatch(b)
		h.enqueue(request)
		lap("enqueue")
		h.finish(h.lease(1), pb.Status_STATUS_UNSPECIFIED)
		lap("unblock")
		h.drain(million)
		lap("run")
	}
}

func BenchmarkControlsWithAMillionQueued(b *testing.B) {
	for b.Loop() {
		h := newHarness(b, Options{})
		ids := h.enqueue(jobs(million))
		lap := stopwatch(b)
		h.control(pb.Action_ACTION_PAUSE, span.Set{ids})
		lap("pause")
		h.control(pb.Action_ACTION_RESUME, span.Set{ids})
		lap("resume")
		h.control(pb.Action_ACTION_PRIORITIZE, span.Set{ids})
		lap("priority")
		var scattered span.Set
		for id := ids.From; id < ids.To; id += 100 {
			scattered.Add(span.One(id))
		}
		h.control(pb.Action_ACTION_CANCEL, scattered)
		lap("cancel-10000")
		h.control(pb.Action_ACTION_RETRY, scattered)
		lap("retry-10000")
		h.control(pb.Action_ACTION_CANCEL, everyOther(span.Span{From: 1, To: 200_001}))
		lap("cancel-100000")
	}
}

func BenchmarkAMillionBackOff(b *testing.B) {
	for b.Loop() {
		h := newHarness(b, Options{})
		h.enqueue(jobs(million))
		lap := stopwatch(b)
		for left := million; left > 0; {
			left -= h.backOff(h.awaitLease(8192), time.Hour)
		}
		lap("defer")
		h.restart()
		lap("restart")
		b.ReportMetric(float64(heapInUse())/1e6, "heap-MB")
	}
}

// backOff defers leased jobs, each to a time of its own, and returns their number.
func (h *harness) backOff(leases []*pb.Run, wait time.Duration) int {
	changes := new(queue.Changes)
	for _, r := range leases {
		for id := r.Id; id < span.Of(r).To; id++ {
			changes.Deferred = append(changes.Deferred, queue.Defer{
				ID: id, Due: time.Now().Add(wait + time.Duration(id)*time.Millisecond), Starts: 1, Charged: 1,
				Failure: &pb.Failure{Status: pb.Status_STATUS_FAILED, Message: []byte("the service is busy")},
			})
		}
	}
	h.record(changes)
	return len(changes.Deferred)
}
