package client_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

// A resource is a local that records what happens to it.
type resource struct {
	Name, Log string
	// FailOpen and Close are faults, as in a script; Slot is set when it is opened.
	FailOpen, Close string
	Slot            int
}

func openResource(ctx context.Context, r resource) (resource, error) {
	r.Slot = client.Job(ctx).Slot
	note(r.Log, "open-"+r.Name)
	return r, inject(ctx, r.FailOpen)
}

func closeResource(ctx context.Context, r resource) error {
	note(r.Log, "close-"+r.Name)
	return inject(ctx, r.Close)
}

// otherSetup is the Setup of a package that knows nothing of workerSetup, though the two
// have a field in common.
type otherSetup struct{ Greeting string }

var (
	firstLocal  = client.DefineLocal("first", openResource, closeResource)
	secondLocal = client.DefineLocal("second", openResource, closeResource)
	getFirst    = client.Define("getFirst", func(ctx context.Context, _ int) (resource, error) { return firstLocal.Get(ctx), nil })

	otherGreeting string
	greetings     = client.Define("greetings", func(context.Context, int) ([]string, error) { return []string{greeting, otherGreeting}, nil })
)

func init() {
	client.OnWorkerStart(func(_ context.Context, s otherSetup) error {
		otherGreeting = s.Greeting
		return nil
	})
	client.OnWorkerStop(func(context.Context) error {
		note(os.Getenv("STOP_LOG"), "stop-hook")
		return nil
	})
}

func TestEachPoolRunsTheHooksThatTakeItsSetup(t *testing.T) {
	t.Parallel()
	needOwnWorkers(t)
	for want, setup := range map[string]any{"a ": workerSetup{Greeting: "a"}, " b": &otherSetup{"b"}, "c c": map[string]string{"Greeting": "c"}} {
		pool := start(t, client.Config{Workers: 1, Setup: setup})
		equal(t, "greetings", strings.Join(value(t, greetings.Submit(t.Context(), pool, 0)), " "), want)
	}
}

func TestLocalsOpenOnceAndCloseInReverse(t *testing.T) {
	t.Parallel()
	needOwnWorkers(t)
	s := newFixture(t)
	pool := start(t, client.Config{Workers: 1, Env: []string{"STOP_LOG=" + s.path("log")}, Locals: []client.LocalConfig{
		secondLocal.With(resource{Name: "b", Log: s.path("log")}), firstLocal.With(resource{Name: "a", Log: s.path("log")}),
	}})
	equal(t, "before any job", s.order(), "open-b open-a")
	got, err := getFirst.Map(t.Context(), pool, upTo(3))
	must(t, err)
	equal(t, "name", got[2].Name, "a")
	must(t, pool.Shutdown(t.Context()))
	equal(t, "after Shutdown", s.order(), "open-b open-a stop-hook close-a close-b")
}

func TestLocalThatIsNotListedOpensAtFirstUse(t *testing.T) {
	t.Parallel()
	needOwnWorkers(t)
	pool := start(t, client.Config{Workers: 1})
	equal(t, "resource", value(t, getFirst.Submit(t.Context(), pool, 0)), resource{Slot: 1})
}

func TestHookSeesItsWorkersSlot(t *testing.T) {
	t.Parallel()
	needOwnWorkers(t)
	pool := start(t, client.Config{Workers: 3, Locals: []client.LocalConfig{firstLocal.With(resource{})}})
	seen := map[int]bool{}
	for r := range getFirst.AsCompleted(t.Context(), pool, endless) {
		must(t, r.Err)
		if r.Out.Slot != r.Slot {
			t.Fatalf("the hook of the worker in slot %d saw %d", r.Slot, r.Out.Slot)
		}
		seen[r.Slot] = true
		if len(seen) == 3 {
			break
		}
	}
}

func TestLocalThatCannotOpenFailsTheStartAndClosesTheOthers(t *testing.T) {
	t.Parallel()
	needOwnWorkers(t)
	s := newFixture(t)
	_, err := tryStart(t, client.Config{Workers: 1, Locals: []client.LocalConfig{
		firstLocal.With(resource{Name: "a", Log: s.path("log")}), secondLocal.With(resource{Name: "b", Log: s.path("log"), FailOpen: "sentinel"}),
	}})
	ended(t, err, client.StatusFailed, "opening second: looking", errNotFound)
	equal(t, "events", s.order(), "open-a open-b close-a")
}

func TestShutdownReturnsWhatWentWrongInClosing(t *testing.T) {
	t.Parallel()
	needOwnWorkers(t)
	for fault, want := range map[string]string{"sentinel": "closing second: looking", "panic": "closing second: panic: oh dear", "hang": "StopTimeout of 300ms"} {
		s := newFixture(t)
		config := client.Config{Workers: 1, Locals: []client.LocalConfig{
			firstLocal.With(resource{Name: "a", Log: s.path("log")}), secondLocal.With(resource{Close: fault}),
		}}
		if fault == "hang" {
			config.StopTimeout = 300 * time.Millisecond
		}
		err := start(t, config).Shutdown(t.Context())
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		equal(t, "it matches the sentinel", errors.Is(err, errNotFound), fault == "sentinel")
		equal(t, "times that the other local was closed", len(s.log("close-a")) == 1, fault != "hang")
	}
}

func TestWorkersThatAreReplacedOrDroppedCloseTheirLocals(t *testing.T) {
	t.Parallel()
	needOwnWorkers(t)
	for name, c := range map[string]struct {
		config client.Config
		cause  func(*client.Pool) error
	}{
		"shrinking": {client.Config{Workers: 2}, func(p *client.Pool) error { return p.Resize(1) }},
		"recycling": {client.Config{Workers: 1, MaxJobsPerWorker: 1}, func(p *client.Pool) error { return failure(t, square.Submit(t.Context(), p, 1)) }},
		"retiring":  {client.Config{Workers: 1}, func(p *client.Pool) error { return failure(t, retire.Submit(t.Context(), p, true)) }},
		"reloading": {client.Config{Workers: 1}, func(p *client.Pool) error { return p.Reload(t.Context(), client.Config{}) }},
		"idling":    {client.Config{Workers: 1, IdleTimeout: time.Millisecond}, func(*client.Pool) error { return nil }},
	} {
		s := newFixture(t)
		c.config.Locals = []client.LocalConfig{firstLocal.With(resource{Name: "a", Log: s.path("log")})}
		must(t, c.cause(start(t, c.config)))
		testproc.Until(t, "a close after "+name, func() bool { return len(s.log("close-a")) > 0 })
	}
}

func TestBadSettingsNameTheCure(t *testing.T) {
	t.Parallel()
	needOwnWorkers(t)
	first := firstLocal.With(resource{})
	for want, config := range map[string]client.Config{
		"is in Locals twice":          {Locals: []client.LocalConfig{first, first}},
		"With method":                 {Locals: make([]client.LocalConfig, 1)},
		"without an IdleTimeout":      {MinWorkers: 1},
		"lower it, or raise Workers":  {Workers: 1, MinWorkers: 2, IdleTimeout: time.Second},
		"set RecycleAbove lower":      {MaxMemory: 1 << 30, RecycleAbove: 1 << 30},
		"raise RecycleAbove":          {Workers: 1, RecycleAbove: 1},
		"NAME=value":                  {Env: []string{"NAME"}},
		"a directory that exists":     {Dir: os.Args[0]},
		"each argument an element of": {Wrap: []string{"nice -n 5"}},
		"name each device once":       {GPUs: []string{"0", "0"}},
		"StopTimeout is negative":     {StopTimeout: -1},
	} {
		if _, err := tryStart(t, config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestCallWithAStandInForALocal(t *testing.T) {
	got, err := getFirst.Call(firstLocal.WithValue(t.Context(), resource{Name: "fake"}), 0)
	must(t, err)
	equal(t, "name", got.Name, "fake")
}
