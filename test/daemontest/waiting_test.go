package daemontest

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

// These tests show that a job which cannot start waits in the queue, where it
// costs the boss no memory and delays no other job.

// A paddedScript is a script with a large input.
type paddedScript struct {
	Script  Script
	Padding []byte
}

var (
	padded  = client.Define("daemontest.padded", func(ctx context.Context, p paddedScript) (string, error) { return act(ctx, p.Script) })
	inflate = client.Define("daemontest.inflate", func(_ context.Context, size int) ([]byte, error) { return make([]byte, size), nil })
)

func TestJobsThatBackOffDelayNoOther(t *testing.T) {
	forEachQueue(t, func(t *testing.T, queue client.Queue) {
		jobs, pool := NewTracker(t), serve(t, queue, workers(2)).pool
		large := jobs.Faulty("large", "later")
		Enqueue(t, pool, padded.With(client.Options{Attempts: 2}), slices.Repeat([]paddedScript{{large, make([]byte, 1<<20)}}, 40)...)
		jobs.AwaitStarts(40)
		Equal(t, "an urgent job", Outcomes(t, pool, Enqueue(t, pool, Double.With(client.Options{Priority: 9}), 1)...), "ok/1")
		testproc.Until(t, "no job to count as running", func() bool { return Status(t, pool).Running == 0 })
	})
}

func TestPerWorkerWithLargeInputs(t *testing.T) {
	forEachQueue(t, func(t *testing.T, queue client.Queue) {
		jobs, pool := NewTracker(t), serve(t, queue, workers(1)).pool
		inputs := slices.Repeat([]paddedScript{{jobs.Gated("large"), make([]byte, 1<<20)}}, 40)
		Enqueue(t, pool, padded.With(client.Options{PerWorker: 40}), inputs...)
		jobs.AwaitStarts(40)
	})
}

func TestBackoffOutlastsARestart(t *testing.T) {
	forEachQueue(t, func(t *testing.T, queue client.Queue) {
		jobs, pool := NewTracker(t), serve(t, queue, workers(1)).pool
		id := Enqueue(t, pool, Act.With(client.Options{Attempts: 2}), jobs.Faulty("later", "later"))[0]
		jobs.AwaitStarts(1)
		Outcomes(t, pool, Enqueue(t, pool, Act, jobs.Job("before"))...)
		Must(t, pool.Shutdown(limited(t)))

		pool = serve(t, queue, workers(1)).pool
		Outcomes(t, pool, Enqueue(t, pool, Act.With(client.Options{Priority: -1}), jobs.Job("after"))...)
		Equal(t, "starts", jobs.Starts(), "[later before after]")
		Equal(t, "state", Find(t, pool, client.Query{IDs: []client.JobID{id}})[0].State, "scheduled")
	})
}

func TestLargeResultsDoNotGatherInTheBoss(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("this reads a process's memory from Linux's /proc")
	}
	t.Parallel()
	pool := serve(t, newStore(t), workers(2)).pool
	boss := Status(t, pool).PID
	const jobs = 400
	Enqueue(t, pool, inflate, slices.Repeat([]int{1 << 20}, jobs)...)
	mostKiB := 0
	for ctx := limited(t); Status(t, pool).Kept[client.StatusOK] < jobs; time.Sleep(5 * time.Millisecond) {
		Must(t, ctx.Err())
		mostKiB = max(mostKiB, anonymousKiB(t, boss))
	}
	if mostKiB > 200_000 && !testproc.RaceDetector() {
		t.Errorf("the boss held %d MB", mostKiB/1000)
	}
	testproc.Until(t, "the idle boss to give its memory back", func() bool { return anonymousKiB(t, boss) < 40_000 || testproc.RaceDetector() })
}

// anonymousKiB leaves out the pages of the queue's file, which the system can take back.
func anonymousKiB(t *testing.T, pid int) (size int) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	Must(t, err)
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	_, err = fmt.Sscan(rest, &size)
	Must(t, err)
	return size
}

func TestClientsThatReadNothingAddFewWorkers(t *testing.T) {
	t.Parallel()
	jobs, f := NewTracker(t), serve(t, newStore(t), workers(2))
	release := make(chan struct{})
	defer close(release)
	loud := jobs.Job("loud")
	loud.Say, loud.Times = strings.Repeat("x", 10_000), 200
	for range 20 {
		group := Act.OnOutput(func(Script, client.Output) { <-release }).Group(t.Context(), Dial(t, f.socket))
		Must(t, group.Add(loud, loud))
	}
	jobs.AwaitStarts(2)
	for begin := time.Now(); time.Since(begin) < 3*time.Second; time.Sleep(100 * time.Millisecond) {
		awaitOK(t, Double.Submit(t.Context(), f.pool, 1))
		if n := len(Status(t, f.pool).Workers); n > 10 {
			t.Fatalf("a daemon of 2 workers has %d", n)
		}
	}
}
