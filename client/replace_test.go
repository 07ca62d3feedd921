package client_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

var (
	retire = client.Define("retire", func(ctx context.Context, now bool) (int, error) {
		if now {
			client.Job(ctx).Retire()
		}
		return os.Getpid(), nil
	})
	leak = client.Define("leak", func(_ context.Context, size int) (int, error) {
		allocate(size)
		time.Sleep(time.Millisecond)
		return os.Getpid(), nil
	})
	surroundings = client.Define("surroundings", func(_ context.Context, variable string) ([2]string, error) {
		dir, err := os.Getwd()
		return [2]string{dir, os.Getenv(variable)}, err
	})
)

func TestRetiredWorkerStartsNoOtherJob(t *testing.T) {
	t.Parallel()
	needOwnWorkers(t)
	pool := start(t, client.Config{Workers: 1})
	inputs := make([]bool, 2000)
	inputs[1000] = true
	pids, err := retire.Map(t.Context(), pool, inputs)
	must(t, err)
	for i, pid := range pids {
		if (pid == pids[0]) != (i <= 1000) {
			t.Fatalf("job %d ran in process %d, and the first in %d", i, pid, pids[0])
		}
	}
	equal(t, "deaths", stats(t, pool).WorkerDeaths, 0)
}

func TestLeakUnderRecycleAboveFailsNoJob(t *testing.T) {
	t.Parallel()
	needOwnWorkers(t)
	pool := start(t, client.Config{Workers: 1, RecycleAbove: 150 << 20, MaxMemory: 250 << 20})
	pids, err := leak.Map(t.Context(), pool, slices.Repeat([]int{10 << 20}, 50))
	must(t, err)
	if workers := len(slices.Compact(pids)); workers < 4 || workers > 25 {
		t.Errorf("500 MiB were leaked in %d workers", workers)
	}
}

func TestReloadUnderLoadFailsNoJob(t *testing.T) {
	t.Parallel()
	needOwnWorkers(t)
	pool := start(t, client.Config{Workers: 2, Setup: workerSetup{Greeting: "old"}})
	reloaded := make(chan error, 1)
	for r := range greetings.AsCompleted(t.Context(), pool, endless) {
		must(t, r.Err)
		if r.Index == 100 {
			go func() { reloaded <- pool.Reload(t.Context(), client.Config{Setup: workerSetup{Greeting: "new"}}) }()
		}
		if r.Out[0] == "new" {
			break
		}
	}
	must(t, <-reloaded)
	got, err := greetings.Map(t.Context(), pool, upTo(100))
	must(t, err)
	for _, g := range got {
		equal(t, "greeting", g[0], "new")
	}
	awaitWorkers(t, pool, 2)
}

func TestReloadThatCannotStartKeepsTheOldWorkers(t *testing.T) {
	t.Parallel()
	needOwnWorkers(t)
	s, pool := newFixture(t), start(t, client.Config{Workers: 1})
	before := value(t, retire.Submit(t.Context(), pool, false))
	s.write("broken", "sentinel")
	err := pool.Reload(t.Context(), client.Config{Timeout: time.Nanosecond, Setup: workerSetup{Broken: s.path("broken")}})
	ended(t, err, client.StatusFailed, "looking", errNotFound)
	if err := pool.Reload(t.Context(), client.Config{MaxQueued: -1}); err == nil || !strings.Contains(err.Error(), "negative") {
		t.Errorf("got %v", err)
	}
	equal(t, "worker", value(t, retire.Submit(t.Context(), pool, false)), before)
}

func TestReloadChangesTheTimeoutOfABusyTask(t *testing.T) {
	t.Parallel()
	needOwnWorkers(t)
	s, pool := newFixture(t), start(t, client.Config{Workers: 2})
	old := probe.Submit(t.Context(), pool, s.gated("a"))
	s.started("a")
	must(t, pool.Reload(t.Context(), client.Config{Timeout: 10 * time.Millisecond}))
	ended(t, failure(t, probe.Submit(t.Context(), pool, spec{Fault: "await the context"})), client.StatusTimeout, "10ms")
	s.open("a")
	value(t, old)
}

func TestIdlePoolShrinksAndGrowsBack(t *testing.T) {
	t.Parallel()
	needOwnWorkers(t)
	for _, least := range []int{0, 1} {
		s, pool := newFixture(t), start(t, client.Config{Workers: 2, MinWorkers: least, IdleTimeout: 20 * time.Millisecond})
		awaitWorkers(t, pool, least)
		a, b := probe.Submit(t.Context(), pool, s.gated("a")), probe.Submit(t.Context(), pool, s.gated("b"))
		s.started("a")
		s.started("b")
		s.open("a", "b")
		value(t, a)
		value(t, b)
	}
}

func TestEnvDirAndWrap(t *testing.T) {
	t.Parallel()
	needOwnWorkers(t)
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	// This wrapper stays as the worker's parent, as bwrap and unshare --fork do.
	wrap := []string{"sh", "-c", `BOTH="$OURS and the wrapper's" "$@"; exit $?`, "sh"}
	s, pool := newFixture(t), start(t, client.Config{Workers: 1, Grace: -1, Dir: dir, Env: []string{"OURS=ours"}, Wrap: wrap})
	want := [2]string{dir, "ours and the wrapper's"}
	equal(t, "surroundings", value(t, surroundings.Submit(t.Context(), pool, "BOTH")), want)

	hung := probe.Submit(t.Context(), pool, s.spec("a", "hang"))
	worker := s.started("a")
	hung.Cancel()
	testproc.AwaitDeath(t, worker)
	ended(t, failure(t, probe.Submit(t.Context(), pool, s.spec("b", "kill"))), client.StatusCrashed, "died")
	equal(t, "surroundings of a replacement", value(t, surroundings.Submit(t.Context(), pool, "BOTH")), want)
}

func TestMaxMemoryHoldsUnderAWrapper(t *testing.T) {
	t.Parallel()
	needOwnWorkers(t)
	pool := start(t, client.Config{Workers: 1, MaxMemory: 100 << 20, Wrap: []string{"sh", "-c", `"$@"; exit $?`, "sh"}})
	ended(t, failure(t, probe.Submit(t.Context(), pool, spec{Fault: "leak"})), client.StatusCrashed, "MaxMemory", client.ErrMemory)
}
