package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bossworker/bossworker/boss/cluster"
	"github.com/bossworker/bossworker/client"
	. "github.com/bossworker/bossworker/test/daemontest" //nolint:revive // see main_test.go
)

// alone fails if another attempt is alive. Its first never returns by itself.
var alone = client.Define("alone", func(ctx context.Context, path string) (int, error) {
	lock, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return 0, err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return 0, client.Permanent(fmt.Errorf("the earlier attempt lives: %w", err))
	}
	if client.Job(ctx).Attempt == 1 {
		_, err = lock.WriteString("locked")
		time.Sleep(time.Hour)
	}
	return client.Job(ctx).Attempt, err
})

func TestAnyBossAnswersForAnyJob(t *testing.T) {
	t.Parallel()
	s, options := NewTracker(t), newQueue(oneServer(t))
	front, other := join(t, options, submitOnly), join(t, options, submitOnly)
	loud := s.Gated("loud")
	loud.Say = "hello"
	ids := Enqueue(t, front.Pool, Act, loud, s.Gated("b"), s.Gated("c"), s.Gated("d"), s.Gated("dropped"))
	Must(t, other.Cancel(t.Context(), ids[4]))
	stranger := join(t, newQueue(options.URL), workers(1))

	// Each takes only what it can start.
	join(t, options, workers(1))
	join(t, options, workers(2))
	s.AwaitStarts(3)
	status := Status(t, other.Pool)
	var sizes []string
	for _, b := range status.Bosses {
		sizes = append(sizes, fmt.Sprint(b.Running, "/", b.Workers))
	}
	Equal(t, "status", []any{status.Queued, status.Running, sizes}, "[1 3 [0/0 0/0 1/1 2/2]]")
	Equal(t, "the other queue", Find(t, stranger.Pool, client.Query{}), "[]")

	said := ""
	Find(t, other.Pool, client.Query{IDs: ids[:1], Wait: true, Live: true, OnOutput: func(piece client.Piece) {
		said += string(piece.Data)
		Must(t, front.Cancel(t.Context(), ids[0]))
	}})
	s.Open()
	Equal(t, "output", said, "hello")
	Equal(t, "outcomes", Outcomes(t, other.Pool, ids...), "cancelled/1 ok/1 ok/1 ok/1 skipped/0")
}

func statuses(results []client.Result[Script, string]) (all []string) {
	for _, r := range results {
		all = append(all, r.Status().String())
	}
	return all
}

// awaitIdle waits until no worker of the bosses has a job.
func awaitIdle(t *testing.T, bosses ...testBoss) {
	t.Helper()
	until(t, "idle workers", func() bool {
		return !slices.ContainsFunc(bosses, func(m testBoss) bool {
			return slices.ContainsFunc(Status(t, m.Pool).Workers, func(w client.WorkerStats) bool { return w.Running > 0 })
		})
	})
}

func TestAConnectedClientsJobsOnOtherBosses(t *testing.T) {
	t.Parallel()
	options := newQueue(oneServer(t))
	options.Lease = shortLease
	front, a, b := join(t, options, submitOnly), join(t, options, workers(1)), join(t, options, workers(1))
	run := func(ctx context.Context, with client.Options, jobs ...Script) []client.Result[Script, string] {
		defer awaitIdle(t, a, b)
		return slices.Collect(Act.With(with).InOrder(ctx, front.Pool, slices.Values(jobs)))
	}

	t.Run("Deadline", func(t *testing.T) {
		s := NewTracker(t)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		results := run(ctx, client.Options{}, s.Gated("a"), s.Gated("b"), s.Gated("c"))
		for _, r := range results {
			Equal(t, "ended by the deadline", errors.Is(r.Err, context.DeadlineExceeded), "true")
		}
		Equal(t, "the last job", []any{results[2].Status(), slices.Contains(s.Starts(), "c")}, "[skipped false]")
	})
	t.Run("FailFast", func(t *testing.T) {
		stuck, s := NewTracker(t), NewTracker(t)
		bad := s.Gated("bad")
		bad.Fault = "fail"
		group := Act.With(client.Options{FailFast: true}).Group(t.Context(), front.Pool)
		Must(t, group.Add(stuck.Gated("stuck"), bad, stuck.Gated("late"), stuck.Gated("later")))
		stuck.AwaitStarts(1)
		s.AwaitStarts(1)
		s.Open()
		results := make([]client.Result[Script, string], 4)
		for r, ok := group.Next(); ok; r, ok = group.Next() {
			results[r.Index] = r
		}
		Equal(t, "statuses", statuses(results), "[cancelled failed skipped skipped]")
		Equal(t, "the cause", errors.Is(results[0].Err, client.ErrFailFast), "true")
		awaitIdle(t, a, b)
	})
	t.Run("ConcurrencyHoldsAcrossBosses", func(t *testing.T) {
		s := NewTracker(t)
		results := run(t.Context(), client.Options{Concurrency: 1}, slices.Repeat([]Script{s.Job("a")}, 20)...)
		for i, r := range results[1:] {
			if before := results[i]; r.Err != nil || r.Start.Add(time.Millisecond).Before(before.Start.Add(before.Duration)) {
				t.Errorf("job %d did not follow the one before: %+v, %+v", i+1, before, r)
			}
		}
	})
	t.Run("RateHoldsAcrossBosses", func(t *testing.T) {
		began := time.Now()
		results := run(t.Context(), client.Options{Rate: 20}, make([]Script, 11)...)
		if took := time.Since(began); took < 450*time.Millisecond || slices.ContainsFunc(statuses(results), func(s string) bool { return s != "ok" }) {
			t.Errorf("at 20 a second, %v took %v", statuses(results), took)
		}
	})
	t.Run("LargeValuesLeaveNothing", func(t *testing.T) {
		large := Script{Name: strings.Repeat("x", 3<<20), Say: strings.Repeat("y", 1<<20), Times: 3}
		said := 0
		out, err := Act.OnOutput(func(_ Script, o client.Output) { said += len(o.Data) }).Submit(t.Context(), front.Pool, large).Wait(t.Context())
		Must(t, err)
		Equal(t, "what came back", []any{out == large.Name, said >> 20}, "[true 3]")
		awaitEmpty(t, options)
	})
	Equal(t, "listed jobs", Find(t, front.Pool, client.Query{}), "[]")
}

func TestAConnectedClientsJobsEndWithItsBoss(t *testing.T) {
	t.Parallel()
	s, options := NewTracker(t), newQueue(oneServer(t))
	options.Lease = shortLease
	front, back := join(t, options, submitOnly), join(t, options, workers(1))
	Must(t, Act.Group(t.Context(), front.Pool).Add(s.Gated("running"), s.Gated("queued")))
	s.AwaitStarts(1)
	front.setLease(t, admin(t, options.URL), shortLease)
	Must(t, syscall.Kill(front.pid, syscall.SIGKILL))
	Equal(t, "a later job", Outcomes(t, back.Pool, Enqueue(t, back.Pool, Act.With(client.Options{Priority: -1}), s.Job("later"))...), "ok/1")
	Equal(t, "starts", s.Starts(), "[running later]")
}

func TestACutOffBossKillsItsJobsFirst(t *testing.T) {
	t.Parallel()
	s, options := NewTracker(t), newQueue(oneServer(t))
	options.Lease = shortLease
	behind, w := options, newProxy(t, options.URL)
	behind.URL = w.URL
	lost := join(t, behind, workers(2))
	lock := filepath.Join(t.TempDir(), "lock")
	ids := Enqueue(t, lost.Pool, alone.With(client.Options{Attempts: 2}), lock)
	until(t, "the first attempt", func() bool { text, _ := os.ReadFile(lock); return len(text) > 0 })
	ids = append(ids, Enqueue(t, lost.Pool, Act, s.Gated("started"))...)
	s.AwaitStarts(1)
	ids = append(ids, Enqueue(t, lost.Pool, Act, s.Job("unstarted"))...)

	js := admin(t, options.URL)
	lost.setLease(t, js, 6*time.Second) // the job has the last third to die in
	restore := cut(t, &w.Up, &w.Down)
	successor := join(t, options, workers(1))
	Equal(t, "outcomes", Outcomes(t, successor.Pool, ids...), "ok/2 crashed/1 ok/1")
	Equal(t, "starts", s.Starts(), "[started unstarted]")

	restore()
	lost.setLease(t, js, cluster.LongLease)
	Must(t, successor.daemon.Shutdown(t.Context()))
	Equal(t, "the boss is back", Outcomes(t, lost.Pool, Enqueue(t, lost.Pool, Double, 1)...), "ok/1")
}

// pause returns once every thread of a child has stopped. The signal only wakes
// one of them, and the others run on until that one has had a CPU.
func pause(t *testing.T, child int) {
	t.Helper()
	Must(t, syscall.Kill(child, syscall.SIGSTOP))
	var status syscall.WaitStatus
	_, err := syscall.Wait4(child, &status, syscall.WUNTRACED, nil)
	Must(t, err)
	Equal(t, "the boss has ended", status.Exited(), "false")
}

func TestAPausedBossesResultComesTooLate(t *testing.T) {
	t.Parallel()
	s, options := NewTracker(t), newQueue(oneServer(t))
	options.Lease = shortLease
	paused := join(t, options, workers(1))
	job := s.Gated("a")
	job.Fault, job.Until = "fail", 2
	ids := Enqueue(t, paused.Pool, Act.With(client.Options{Idempotent: true}), job)
	s.AwaitStarts(1)
	js := admin(t, options.URL)
	paused.setLease(t, js, shortLease)
	pause(t, paused.pid)
	s.Open()
	successor := join(t, options, workers(1))
	Equal(t, "outcome", Outcomes(t, successor.Pool, ids...), "ok/2")

	Must(t, errors.Join(successor.daemon.Shutdown(t.Context()), syscall.Kill(paused.pid, syscall.SIGCONT)))
	paused.setLease(t, js, cluster.LongLease)
	ids = append(ids, Enqueue(t, paused.Pool, Double, 1)...)
	Equal(t, "outcomes afterwards", Outcomes(t, paused.Pool, ids...), "ok/2 ok/1")
	Equal(t, "counts", Status(t, paused.Pool).Kept, "map[ok:2]")
}

func TestABossThatStopsLeavesItsQueueToOthers(t *testing.T) {
	t.Parallel()
	s, options := NewTracker(t), newQueue(oneServer(t))
	options.Lease = time.Hour
	leaver := join(t, options, workers(1))
	ids := Enqueue(t, leaver.Pool, Act, s.Gated("a"), s.Job("b"), s.Job("c"))
	s.AwaitStarts(1)
	stopped := make(chan error)
	go func() { stopped <- leaver.daemon.Shutdown(t.Context()) }()
	successor := join(t, options, workers(1))
	Equal(t, "the others", Outcomes(t, successor.Pool, ids[1:]...), "ok/1 ok/1")
	s.Open()
	Must(t, <-stopped)
	Equal(t, "the one that ran", Outcomes(t, successor.Pool, ids[0]), "ok/1")
	Equal(t, "bosses", len(Status(t, successor.Pool).Bosses), "1")
}
