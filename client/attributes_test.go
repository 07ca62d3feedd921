package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
)

var (
	devices = client.Define("devices", func(ctx context.Context, _ client.Needs) ([]string, error) { return client.Job(ctx).GPUs, nil }).
		NeedsBy(func(needs client.Needs) client.Needs { return needs })
	throttled = client.Define("throttled", func(_ context.Context, p spec) (int, error) {
		note(p.Log, p.Name)
		if p.Sleep > 0 {
			return 0, client.Throttle(errors.New("too many requests"), p.Sleep)
		}
		return 0, nil
	}).KeyBy(firstLetter)
)

func firstLetter(p spec) string { return p.Name[:1] }

func TestKeyAtItsLimitDelaysNoOther(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 2})
	group := probe.KeyBy(firstLetter).With(client.Options{ConcurrencyPerKey: 1}).Group(t.Context(), pool)
	must(t, group.Add(s.gated("a1"), s.spec("a2", "")))
	s.started("a1")
	must(t, group.Add(s.spec("b1", "")))
	r, _ := group.Next()
	equal(t, "first to end", r.In.Name, "b1")
	s.open("a1")
	s.started("a2")
	equal(t, "starts", s.order(), "a1 b1 a2")
}

func TestStickyKeyStaysOnOneWorkerInOrder(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 2})
	sticky := square.KeyBy(func(n int) string { return fmt.Sprint(n % 5) }).With(client.Options{Sticky: true})
	last := map[int]client.Result[int, int]{}
	for r := range sticky.InOrder(t.Context(), pool, slices.Values(upTo(500))) {
		must(t, r.Err)
		if before, ok := last[r.In%5]; ok && (before.PID != r.PID || r.Start.Before(before.Start)) {
			t.Fatalf("%+v came after %+v", r, before)
		}
		last[r.In%5] = r
	}
}

func TestThrottleHoldsBackItsKeyAlone(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 1})
	group := throttled.Group(t.Context(), pool)
	must(t, group.Add(spec{Name: "a1", Log: s.path("log"), Sleep: time.Hour}))
	s.started("a1")
	value(t, square.Submit(t.Context(), pool, 1)) // so the boss has heard from a1
	must(t, group.Add(s.spec("a2", ""), s.spec("b1", "")))
	r, _ := group.Next()
	equal(t, "first to end", r.In.Name, "b1")
	equal(t, "starts", s.order(), "a1 b1")
}

func TestNeeds(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 2, Memory: 1 << 30, GPUs: []string{"made-up-0", "made-up-1"}})
	got := slices.Collect(devices.InOrder(t.Context(), pool, slices.Values([]client.Needs{{}, {CPUs: 2, GPUs: 2}, {GPUs: 3}, {Memory: 2 << 30}, {CPUs: -1}})))
	must(t, errors.Join(got[0].Err, got[1].Err))
	equal(t, "devices", fmt.Sprint(got[0].Out, got[1].Out), "[] [made-up-0 made-up-1]")
	ended(t, got[2].Err, client.StatusSkipped, "", client.ErrUnsatisfiable)
	ended(t, got[3].Err, client.StatusSkipped, "", client.ErrUnsatisfiable)
	ended(t, got[4].Err, client.StatusFailed, "negative")
}

func TestBadKeyFailsOnlyItsJob(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 1})
	out, err := square.KeyBy(func(n int) string { return strings.Repeat("k", n) }).Map(t.Context(), pool, []int{2, 5000, 3})
	ended(t, err, client.StatusFailed, "[1] square: the job's key has 5000 bytes")
	equal(t, "outputs", fmt.Sprint(out), "[4 0 9]")
	ended(t, failure(t, square.With(client.Options{RatePerKey: 1}).Submit(t.Context(), pool, 1)), client.StatusFailed, "call KeyBy")
}

var burn = client.Define("burn", func(_ context.Context, d time.Duration) (int, error) {
	allocate(64 << 20)
	for usage := new(syscall.Rusage); time.Duration(usage.Utime.Nano()+usage.Stime.Nano()) < d; {
		if err := syscall.Getrusage(syscall.RUSAGE_SELF, usage); err != nil {
			return 0, err
		}
	}
	return 0, nil
})

func TestResultSaysWhatTheJobUsed(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 1, Memory: client.AvailableMemory})
	r, err := burn.Submit(t.Context(), pool, 400*time.Millisecond).Result(t.Context())
	must(t, errors.Join(err, r.Err))
	if r.CPU < 200*time.Millisecond || r.PeakMemory < 64<<20 {
		t.Errorf("it used %v and %d bytes", r.CPU, r.PeakMemory)
	}
}

func TestSuspendedJobKeepsItsTime(t *testing.T) {
	t.Parallel()
	needOwnWorkers(t)
	const timeout = 1500 * time.Millisecond
	s, pool := newFixture(t), start(t, client.Config{Workers: 1})
	running := gatedThenLooks.With(client.Options{Timeout: timeout}).Submit(t.Context(), pool, s.gated("a"))
	waiting := probe.Submit(t.Context(), pool, s.spec("b", ""))
	s.started("a")
	resume, err := pool.Suspend()
	must(t, err)
	s.open("a")
	time.Sleep(timeout)
	equal(t, "starts while suspended", s.order(), "a")
	resume()
	value(t, running)
	value(t, waiting)
}

// gatedThenLooks has its context's timer running while it waits.
var gatedThenLooks = client.Define("gatedThenLooks", func(ctx context.Context, p spec) (int, error) {
	done := ctx.Done()
	_, err := runSpec(ctx, p)
	select {
	case <-done:
		return 0, ctx.Err()
	case <-time.After(10 * time.Millisecond):
		return 0, err
	}
})
