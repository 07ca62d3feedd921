package client_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"weak"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

func TestMapLinesResultsUpWithInputs(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 2, Timeout: time.Minute})
	for _, n := range []int{0, 1, 3, 100_000} {
		out, err := square.Map(t.Context(), pool, upTo(n))
		must(t, err)
		equal(t, "length", len(out), n)
		for i, got := range out {
			if got != i*i {
				t.Fatalf("of %d, result %d is %d", n, i, got)
			}
		}
	}
}

func TestMapListsFailuresByIndex(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 2})
	out, err := probe.Map(t.Context(), pool, []spec{{Name: "a"}, {Name: "b", Fault: "sentinel"}, {Name: "c"}, {Fault: "fail"}})
	ended(t, err, client.StatusFailed, "2 of 4 jobs were not ok\n[1] probe: looking: not found\n[3] probe: no luck", errNotFound)
	if errors.Is(err, errSameText) {
		t.Error("matched a different sentinel with the same text")
	}
	failed, _ := errors.AsType[*client.MapError](err)
	equal(t, "indexes", fmt.Sprint(failed.Failures[0].Index, failed.Failures[1].Index), "1 3")
	equal(t, "outputs, one of which came with an error", out[0].Name+out[1].Name+out[2].Name, "abc")
}

func TestFuturesFromManyGoroutines(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 2})
	var wg sync.WaitGroup
	for g := range 20 {
		wg.Go(func() {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			for range 3 {
				var futures []*client.Future[int]
				for i := range 200 {
					futures = append(futures, square.Submit(ctx, pool, g+i))
				}
				for i, f := range futures {
					if got, err := f.Wait(ctx); err != nil || got != (g+i)*(g+i) {
						t.Errorf("square(%d) = %d, %v", g+i, got, err)
					}
				}
			}
		})
	}
	wg.Wait()
}

func TestWaitsContextOnlyEndsTheWaiting(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 1})
	f := probe.Submit(t.Context(), pool, s.gated("a"))
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := f.Wait(impatient)
	equal(t, "error", err, context.Canceled)
	s.open("a")
	equal(t, "result", value(t, f).Name, "a")
}

func TestAKeptFutureDoesNotKeepItsContext(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 1})
	type key struct{}
	request := new([1 << 10]byte)
	watched := weak.Make(request)
	ctx, cancel := context.WithCancel(context.WithValue(context.Background(), key{}, request))
	kept := square.Submit(ctx, pool, 2)
	equal(t, "output", value(t, kept), 4)
	cancel()
	// The next submission closes the group of the one before.
	equal(t, "next output", value(t, square.Submit(t.Context(), pool, 3)), 9)
	testproc.Until(t, "the context's value to be collected", func() bool {
		runtime.GC()
		return watched.Value() == nil
	})
	equal(t, "output, again", value(t, kept), 4)
}

func TestAsCompletedYieldsInOrderOfCompletion(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 3})
	release := []string{"c", "a", "b"}
	s.open(release[0])
	var got []string
	for r := range probe.AsCompleted(t.Context(), pool, slices.Values([]spec{s.gated("a"), s.gated("b"), s.gated("c")})) {
		must(t, r.Err)
		equal(t, "input", r.In.Name, r.Out.Name)
		equal(t, "index", r.Index, strings.Index("abc", r.In.Name))
		equal(t, "slot", r.Slot, r.Out.Slot)
		if at := s.log(r.In.Name)[0].at; r.Attempts != 1 || r.Start.Sub(at) > time.Second || at.Sub(r.Start) > r.Duration+time.Second {
			t.Errorf("job started at %v has the result %+v", at, r)
		}
		if got = append(got, r.Out.Name); len(got) < 3 {
			s.open(release[len(got)])
		}
	}
	equal(t, "order", fmt.Sprint(got), fmt.Sprint(release))
}

func TestInOrderWaitsForASlowJobWhileOthersRun(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 2})
	specs := s.specs(300)
	// The first job ends only when the last has made the file that it waits for.
	specs[0].Gate, specs[299].Log = s.path("last"), s.path("last")
	n := 0
	for r := range probe.InOrder(t.Context(), pool, slices.Values(specs)) {
		must(t, r.Err)
		equal(t, "name", r.Out.Name, fmt.Sprint(n))
		n++
	}
	equal(t, "results", n, 300)
}

func TestBlockedInputDelaysNoResultOrDeadline(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 1})
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	var got []client.Result[int, int]
	for r := range square.AsCompleted(ctx, pool, func(yield func(int) bool) {
		yield(7)
		<-t.Context().Done()
	}) {
		got = append(got, r)
		cancel(errNotFound)
	}
	equal(t, "results", len(got), 2)
	equal(t, "first", got[0].Out, 49)
	equal(t, "index of the marker", got[1].Index, -1)
	ended(t, got[1].Err, client.StatusSkipped, "not read to its end", client.ErrInputCut, context.Canceled, errNotFound)
}

func TestLeavingTheLoopCancelsWhatIsLeft(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 1, Grace: -1})
	for range probe.AsCompleted(t.Context(), pool, slices.Values([]spec{s.spec("a", ""), s.spec("b", "hang"), s.spec("c", "")})) {
		s.started("b")
		break
	}
	testproc.AwaitDeath(t, s.started("b"))
	value(t, probe.Submit(t.Context(), pool, s.spec("d", "")))
	equal(t, "starts", s.order(), "a b d")
}

func TestPanicOfTheInputReachesTheLoop(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 1})
	sum := 0
	defer func() { equal(t, "results, then the panic", fmt.Sprint(sum, " ", recover()), "9 bad input") }()
	for r := range square.InOrder(t.Context(), pool, func(yield func(int) bool) {
		yield(3)
		panic("bad input")
	}) {
		sum += r.Out
	}
}

func TestGroupAddsAndReadsByTurns(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 2})
	group := probe.Group(t.Context(), pool)
	group.OnResult = func(r *client.Result[spec, jobReport]) { r.Out.Name += "!" }
	next := func() string {
		r, ok := group.Next()
		return fmt.Sprint(r.Out.Name, " ", ok, " ", group.Pending())
	}
	equal(t, "an empty group", next(), " false 0")

	must(t, group.Add(s.gated("slow")))
	s.started("slow")
	if r, ok := group.TryNext(); ok || group.Pending() != 1 {
		t.Errorf("with nothing ready, TryNext gave %v and Pending %d", r, group.Pending())
	}
	must(t, group.Add(s.spec("quick", "")))
	equal(t, "the later job, which finishes first", next(), "quick! true 1")
	must(t, group.Add(s.spec("another", "")))
	equal(t, "one added after reading", next(), "another! true 1")
	s.open("slow")
	testproc.Until(t, "a result", func() bool {
		r, ok := group.TryNext()
		return ok && r.Out.Name == "slow!"
	})
	equal(t, "a drained group", next(), " false 0")
	must(t, group.Add(s.spec("again", "")))
	equal(t, "a group used again", next(), "again! true 0")
}

func TestWorkGoesOnAfterAnErrorOrTimeout(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 1, Timeout: 300 * time.Millisecond, Grace: -1})
	group := probe.Group(t.Context(), pool)
	must(t, group.Add(spec{Fault: "fail"}, spec{Fault: "hang"}, spec{}))
	var got []client.Status
	for r, ok := group.Next(); ok; r, ok = group.Next() {
		got = append(got, r.Status())
	}
	equal(t, "statuses", fmt.Sprint(got), "[failed timeout ok]")
}

func TestAMillionJobsAddedBeforeAnyIsRead(t *testing.T) {
	t.Parallel()
	const n = 1_000_000
	group := square.Group(t.Context(), start(t, client.Config{Workers: 2}))
	for chunk := range slices.Chunk(upTo(n), 1000) {
		must(t, group.Add(chunk...))
	}
	equal(t, "pending", group.Pending(), n)
	seen := make([]bool, n)
	for range n {
		r, ok := group.Next()
		if !ok || r.Err != nil || r.Out != r.In*r.In || r.Index != r.In || seen[r.In] {
			t.Fatalf("bad result %+v", r)
		}
		seen[r.In] = true
	}
	equal(t, "pending", group.Pending(), 0)
}

func TestPriorities(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 1})
	warm(t, pool)
	futures := []*client.Future[jobReport]{probe.Submit(t.Context(), pool, s.gated("first"))}
	s.started("first")
	for _, job := range []struct {
		name     string
		priority int
	}{{"low", -1}, {"plain1", 0}, {"plain2", 0}, {"high", 5}, {"highest", 9}} {
		futures = append(futures, probe.With(client.Options{Priority: job.priority}).Submit(t.Context(), pool, s.spec(job.name, "")))
	}
	equal(t, "queued", stats(t, pool).Queued, 5)
	s.open("first")
	for _, f := range futures {
		value(t, f)
	}
	equal(t, "order", s.order(), "first highest high plain1 plain2 low")
}

// warm teaches a pool that probe is quick, so that its jobs are sent ahead.
func warm(t *testing.T, pool *client.Pool) {
	t.Helper()
	_, err := probe.Map(t.Context(), pool, make([]spec, 500))
	must(t, err)
}

func TestBoundedQueue(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 1, MaxQueued: 2})
	group := probe.Group(t.Context(), pool)
	must(t, group.Add(s.gated("a"), s.spec("b", "")))
	if err := group.Add(spec{}, spec{}); !errors.Is(err, client.ErrBusy) || group.Pending() != 2 {
		t.Errorf("adding too many gave %v, with %d pending", err, group.Pending())
	}
	last := probe.Submit(t.Context(), pool, s.spec("c", ""))
	ended(t, failure(t, probe.Submit(t.Context(), pool, s.spec("d", ""))), client.StatusSkipped, "queue is full", client.ErrBusy)
	s.open("a")
	value(t, last)
	_, err := square.Map(t.Context(), pool, upTo(100))
	must(t, err)
	equal(t, "starts", s.order(), "a b c")
}

func TestCallRunsInThisProcess(t *testing.T) {
	t.Parallel()
	out, err := probe.Call(t.Context(), spec{Name: "a", Fault: "sentinel"})
	if out.Name != "a" || out.Starts != 0 || !errors.Is(err, errNotFound) {
		t.Errorf("got %+v, %v", out, err)
	}
	_, err = probe.With(client.Options{Timeout: time.Millisecond}).Call(t.Context(), spec{Fault: "await the context"})
	ended(t, err, client.StatusTimeout, "probe: timed out after 1ms", client.ErrTimeout)
	n, err := client.Then(square, square).Call(t.Context(), 3)
	must(t, err)
	equal(t, "chain", n, 81)
}
