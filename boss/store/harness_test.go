package store

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A harness is a store with a test in the place of its boss.
type harness struct {
	t       failer
	options Options
	store   *store
	service *queue.Service
	boss    *fakeBoss
}

// A failer is a *testing.T, a *testing.B or a *rapid.T.
type failer interface {
	Helper()
	Fatalf(string, ...any)
	Cleanup(func())
	Context() context.Context
}

// A fakeBoss gathers leases, and returns the jobs that are cancelled or recalled.
type fakeBoss struct {
	backend   queue.Backend
	arrived   chan struct{}
	returning sync.WaitGroup
	// allRunning has the boss return nothing, as if each of its jobs had started.
	allRunning atomic.Bool

	mu     sync.Mutex
	leases []*pb.Run // not yet taken by the test
	jobs   uint64    // leased in all
	errors []string
}

func (b *fakeBoss) Lease(r *pb.Run) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.leases = append(b.leases, r)
	b.jobs += uint64(r.Count)
	signal(b.arrived)
}

func (b *fakeBoss) Cancel(ids span.Span, _ pb.Cause) { b.Recall(ids) }
func (b *fakeBoss) Revoke(span.Span)                 {}

func (b *fakeBoss) Recall(ids span.Span) {
	if b.allRunning.Load() {
		return
	}
	b.returning.Go(func() {
		_ = b.backend.(*store).writer.change(context.Background(), func(t *txn) error { return t.apply(ids, queue.Release{}) })
	})
}

func (b *fakeBoss) Log(level slog.Level, event, detail string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if level >= slog.LevelWarn {
		b.errors = append(b.errors, event+": "+detail)
	}
}

func newHarness(t failer, options Options) *harness {
	h := &harness{t: t, options: options}
	if options.Dir == "" {
		dir, err := os.MkdirTemp("", "store")
		h.must(err)
		h.options.Dir = dir
		t.Cleanup(func() { _ = os.RemoveAll(dir) })
	}
	h.open()
	t.Cleanup(func() { _ = h.store.Close() })
	return h
}

func (h *harness) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatalf("%v", err)
	}
}

func (h *harness) open() {
	h.boss = &fakeBoss{arrived: make(chan struct{}, 1)}
	s, err := open(h.options, h.boss)
	h.must(err)
	h.store, h.boss.backend = s, s
	h.service = queue.NewService(s, func(*pb.Section) error { return nil })
}

// restart is as good as a kill: nothing is written as the store stops.
func (h *harness) restart() {
	close(h.store.writer.closing)
	h.store.goroutines.Wait()
	h.store.writer.journal.remove(false)
	h.must(h.store.file.close())
	h.open()
}

// inWriter runs fn on the writer's goroutine, after all that was asked of it before.
func (h *harness) inWriter(fn func(*writer)) {
	h.must(h.store.writer.changeAlone(h.t.Context(), func(t *txn) error {
		fn(t.w)
		return nil
	}))
}

// jobs returns a request for so many jobs, whose inputs are empty maps.
func jobs(count int) *pb.EnqueueRequest {
	inputs := new(pb.Values)
	for range count {
		inputs.Sizes, inputs.Data = append(inputs.Sizes, 1), append(inputs.Data, 0x80)
	}
	return &pb.EnqueueRequest{Spec: &pb.Spec{Steps: []*pb.Step{{Task: "task", Attempts: 2}}}, Inputs: inputs}
}

func (h *harness) enqueue(request *pb.EnqueueRequest) span.Span {
	h.t.Helper()
	response, err := h.service.Enqueue(h.t.Context(), request)
	h.must(err)
	return span.Span{From: response.Ids.From, To: response.Ids.To}
}

// want asks for so many more jobs than have been leased.
func (h *harness) want(count uint64) {
	h.boss.mu.Lock()
	defer h.boss.mu.Unlock()
	h.store.Want(queue.Demand{Jobs: h.boss.jobs + count, Bytes: 1 << 62, Tasks: []string{"task"}})
}

func (h *harness) takeLeases() []*pb.Run {
	h.boss.mu.Lock()
	defer h.boss.mu.Unlock()
	leases := h.boss.leases
	h.boss.leases = nil
	return leases
}

// lease returns the jobs that can be leased now, up to so many.
func (h *harness) lease(count uint64) []*pb.Run {
	h.want(count)
	// The writer leases after each request.
	h.inWriter(func(*writer) {})
	h.inWriter(func(*writer) {})
	h.store.Want(queue.Demand{})
	h.inWriter(func(*writer) {})
	return h.takeLeases()
}

// awaitLease is lease for at least one job, however long that takes.
func (h *harness) awaitLease(count uint64) []*pb.Run {
	h.t.Helper()
	for h.want(count); ; {
		if leases := h.takeLeases(); len(leases) > 0 {
			return leases
		}
		select {
		case <-h.boss.arrived:
		case <-time.After(20 * time.Second):
			h.must(errors.New("no job was leased"))
		}
	}
}

func (h *harness) record(changes *queue.Changes) {
	h.t.Helper()
	h.must(h.store.Record(h.t.Context(), changes))
}

func resultOf(leased *pb.Run, status pb.Status) *pb.Run {
	result := &pb.Run{Id: leased.Id, Count: leased.Count, Generation: leased.Generation, Starts: leased.Starts + 1, Outcome: new(pb.Outcome)}
	if status != pb.Status_STATUS_UNSPECIFIED {
		result.Outcome.Failure = &pb.Failure{Status: status}
	}
	return result
}

// finish gives leased jobs a status, and returns their number.
func (h *harness) finish(leases []*pb.Run, status pb.Status) (count int) {
	h.t.Helper()
	changes := new(queue.Changes)
	for _, r := range leases {
		changes.Results = append(changes.Results, resultOf(r, status))
		count += int(r.Count)
	}
	h.record(changes)
	return count
}

func (h *harness) control(action pb.Action, ids span.Set) span.Set {
	h.t.Helper()
	response, err := h.service.Control(h.t.Context(), &pb.ControlRequest{Ids: ids.Wire(), Action: action, Priority: 1, Secret: []byte{0x80}})
	h.must(err)
	return span.FromWire(response.Changed)
}

// find returns a run for each job found, and the output.
func (h *harness) find(request *pb.FindRequest) (runs []*pb.Run, pieces []*pb.Piece) {
	h.t.Helper()
	h.must(h.service.Find(h.t.Context(), request, func(response *pb.FindResponse) error {
		pieces = append(pieces, response.Pieces...)
		for _, r := range response.Runs {
			for id := r.Id; id < span.Of(r).To; id++ {
				runs = append(runs, span.Cut(r, span.One(id)))
			}
		}
		return nil
	}))
	return runs, pieces
}

func (h *harness) summary() *pb.Summary {
	h.t.Helper()
	summary, err := h.store.Summary(h.t.Context())
	h.must(err)
	return summary
}
