package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

func TestTimeoutKillsAHandlerThatIgnoresIt(t *testing.T) {
	t.Parallel()
	for _, vice := range []string{"hang", "spin", "stop"} {
		t.Run(vice, func(t *testing.T) {
			s, pool := newStage(t), start(t, client.Config{Workers: 1, Grace: 20 * time.Millisecond})
			f := act.With(client.Options{Timeout: 200 * time.Millisecond}).Submit(t.Context(), pool, s.part("a", vice))
			behind := act.Submit(t.Context(), pool, s.part("b", ""))
			ended(t, failure(t, f), client.StatusTimeout, "timed out after 200ms", client.ErrTimeout)
			value(t, behind)
			equal(t, "the first worker is alive", testproc.Alive(t, s.started("a")), false)
		})
	}
}

func TestResultOfATimeoutDoesNotWaitForTheGrace(t *testing.T) {
	t.Parallel()
	s, pool := newStage(t), start(t, client.Config{Workers: 1, Timeout: 50 * time.Millisecond, Grace: time.Hour})
	for _, p := range []part{s.part("obedient", "obey"), s.gated("late")} {
		ended(t, failure(t, act.Submit(t.Context(), pool, p)), client.StatusTimeout, "timed out")
	}
	s.open("late")
	after := value(t, act.With(client.Options{Timeout: -1}).Submit(t.Context(), pool, part{Sleep: 100 * time.Millisecond}))
	equal(t, "the worker, kept by handlers that returned in time", after.PID, s.started("obedient"))
}

func TestWaitingIsNotCountedInATimeout(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 1, Timeout: time.Second})
	warm(t, pool)
	_, err := act.Map(t.Context(), pool, slices.Repeat([]part{{Sleep: 500 * time.Millisecond}}, 5))
	must(t, err)
}

func TestOneDeadlineOverManyJobs(t *testing.T) {
	t.Parallel()
	s, pool := newStage(t), start(t, client.Config{Workers: 2})
	ctx, cancel := context.WithTimeout(t.Context(), 1100*time.Millisecond)
	defer cancel()
	parts := s.parts(5)
	parts[1].Sleep, parts[2].Vice, parts[3].Vice = 300*time.Millisecond, "hang", "hang"
	var got []client.Status
	for r := range act.InOrder(ctx, pool, slices.Values(parts)) {
		if got = append(got, r.Status()); r.Err != nil && !errors.Is(r.Err, context.DeadlineExceeded) {
			t.Errorf("%v does not match the context's error", r.Err)
		}
	}
	equal(t, "statuses", fmt.Sprint(got), "[ok ok cancelled cancelled skipped]")
	testproc.AwaitDeath(t, s.started("2"), s.started("3"))
	s.noneTwice(4)
}

func TestCancelQueuedAndRunning(t *testing.T) {
	t.Parallel()
	s, pool := newStage(t), start(t, client.Config{Workers: 1, Grace: time.Hour})
	warm(t, pool)
	var futures []*client.Future[bow]
	for _, p := range []part{s.part("running", "obey"), s.part("before", ""), s.part("queued", ""), s.part("after", "")} {
		futures = append(futures, act.Submit(t.Context(), pool, p))
	}
	pid := s.started("running")
	futures[2].Cancel()
	ended(t, failure(t, futures[2]), client.StatusSkipped, "skipped", client.ErrSkipped, context.Canceled)
	futures[0].Cancel()
	ended(t, failure(t, futures[0]), client.StatusCancelled, "cancelled", client.ErrCancelled, context.Canceled)
	equal(t, "worker", value(t, futures[3]).PID, pid)
	futures[3].Cancel()
	value(t, futures[3])
	equal(t, "starts", s.order(), "running before after")
}

func TestEndedContextStartsNothing(t *testing.T) {
	t.Parallel()
	s, pool := newStage(t), start(t, client.Config{Workers: 1})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := act.Map(ctx, pool, s.parts(3))
	ended(t, err, client.StatusSkipped, "3 of 3", context.Canceled)
	_, err = act.Submit(ctx, pool, s.part("a", "")).Wait(ctx)
	ended(t, err, client.StatusSkipped, "skipped", context.Canceled)
	if err := act.Group(ctx, pool).Add(s.part("b", "")); !errors.Is(err, context.Canceled) {
		t.Errorf("Add gave %v", err)
	}
	results := slices.Collect(square.AsCompleted(ctx, pool, endless))
	equal(t, "results", len(results), 1)
	ended(t, results[0].Err, client.StatusSkipped, "", client.ErrInputCut)
	value(t, square.Submit(t.Context(), pool, 1))
	s.noneTwice(0)
}

func TestFailFast(t *testing.T) {
	t.Parallel()
	s, pool := newStage(t), start(t, client.Config{Workers: 2})
	warm(t, pool)
	group := act.With(client.Options{FailFast: true}).Group(t.Context(), pool)
	must(t, group.Add(s.part("bystander", "obey")))
	s.started("bystander")
	parts := s.parts(1000)
	parts[10].Vice = "sentinel"
	must(t, group.Add(parts...))
	counts := map[client.Status]int{}
	for r, ok := group.Next(); ok; r, ok = group.Next() {
		switch counts[r.Status()]++; {
		case r.Status() == client.StatusFailed:
			equal(t, "results stopped before their cause came", counts[client.StatusCancelled]+counts[client.StatusSkipped], 0)
		case r.Err != nil && !errors.Is(r.Err, client.ErrFailFast):
			t.Fatalf("%v does not match ErrFailFast", r.Err)
		}
	}
	equal(t, "counts", fmt.Sprint(counts), "map[ok:10 failed:1 cancelled:1 skipped:989]")
	s.noneTwice(12)
	if err := group.Add(part{}); !errors.Is(err, client.ErrFailFast) {
		t.Errorf("Add gave %v", err)
	}
}

func TestFailFastMapShowsItsCause(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 2})
	parts := make([]part, 100_000)
	parts[0].Vice, parts[500].Vice = "obey", "sentinel"
	out, err := act.With(client.Options{FailFast: true}).Map(t.Context(), pool, parts)
	ended(t, err, client.StatusFailed, "[500] act: looking", errNotFound, client.ErrSkipped)
	equal(t, "length", len(out), len(parts))
}

func TestAttempts(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 2, Grace: 10 * time.Millisecond})
	thrice := act.With(client.Options{Attempts: 3, Timeout: 400 * time.Millisecond})
	for _, vice := range []string{"fail", "panic", "kill", "hang", "obey"} {
		if out := value(t, thrice.Submit(t.Context(), pool, part{Vice: vice, Until: 2})); out.Attempt != 2 {
			t.Errorf("%s: ok at attempt %d", vice, out.Attempt)
		}
	}
	s := newStage(t)
	e := ended(t, failure(t, thrice.Submit(t.Context(), pool, s.part("deadly", "kill"))), client.StatusCrashed, "(attempt 3)")
	equal(t, "attempts", e.Attempts, 3)
	ended(t, failure(t, thrice.Submit(t.Context(), pool, s.part("hopeless", "permanent"))), client.StatusFailed, "not found", errNotFound)
	equal(t, "starts", s.order(), "deadly deadly deadly hopeless")
}

func TestBackoff(t *testing.T) {
	t.Parallel()
	s, pool := newStage(t), start(t, client.Config{Workers: 1})
	task := act.With(client.Options{Attempts: 3, Backoff: 40 * time.Millisecond})
	for name, least := range map[string][]time.Duration{"fail": {40, 80}, "later": {100, 100}} {
		ended(t, failure(t, task.Submit(t.Context(), pool, s.part(name, name))), client.StatusFailed, "(attempt 3)")
		for i, log := 0, s.log(name); i < 2; i++ {
			if gap := log[i+1].at.Sub(log[i].at); gap < least[i]*time.Millisecond {
				t.Errorf("%s: attempt %d came after only %v", name, i+2, gap)
			}
		}
	}
}

func TestRetryBeginsOnlyWhenTheEarlierAttemptIsDead(t *testing.T) {
	t.Parallel()
	s, pool := newStage(t), start(t, client.Config{Workers: 2, Grace: 300 * time.Millisecond})
	p := s.part("a", "hang")
	p.Until = 2
	value(t, act.With(client.Options{Attempts: 2, Timeout: 200 * time.Millisecond}).Submit(t.Context(), pool, p))
	equal(t, "the first attempt is alive", testproc.Alive(t, s.started("a")), false)
}

func TestRetryDueAfterTheDeadlineDoesNotStart(t *testing.T) {
	t.Parallel()
	s, pool := newStage(t), start(t, client.Config{Workers: 1})
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	f := act.With(client.Options{Attempts: 2, Backoff: 600 * time.Millisecond}).Submit(ctx, pool, s.part("a", "sentinel"))
	ended(t, failure(t, f), client.StatusCancelled, "its last attempt: looking", context.DeadlineExceeded, errNotFound)
	equal(t, "queued", stats(t, pool).Queued, 0)
	s.noneTwice(1)
}

func TestShutdownFinishesTheQueue(t *testing.T) {
	t.Parallel()
	s, pool := newStage(t), start(t, client.Config{Workers: 2})
	group := act.Group(t.Context(), pool)
	must(t, group.Add(s.gated("first")))
	must(t, group.Add(s.parts(50)...))
	worker := s.started("first")
	boss := bossOf(t, worker)
	done := make(chan error)
	go func() { done <- pool.Shutdown(t.Context()) }()
	testproc.Until(t, "a refusal", func() bool { return errors.Is(pool.Resize(2), client.ErrClosed) })
	ended(t, failure(t, square.Submit(t.Context(), pool, 1)), client.StatusSkipped, "closed", client.ErrClosed)
	s.open("first")
	must(t, <-done)
	equal(t, "processes left", testproc.Alive(t, worker) || testproc.Alive(t, boss), false)
	equal(t, "Err", pool.Err(), client.ErrClosed)
	for range 51 {
		r, ok := group.Next()
		equal(t, "a result after Shutdown", ok && r.Err == nil, true)
	}
	must(t, pool.Close())
}

func TestShutdownEndsAnEndlessIteration(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 2})
	var last client.Result[int, int]
	for last = range square.InOrder(t.Context(), pool, endless) {
		if last.Index == 10 {
			must(t, pool.Shutdown(t.Context()))
		}
	}
	ended(t, last.Err, client.StatusSkipped, "", client.ErrInputCut, client.ErrClosed)
}

func TestForcedShutdownDoesNotFinishTheQueue(t *testing.T) {
	t.Parallel()
	expired, cancel := context.WithCancel(t.Context())
	cancel()
	for name, stop := range map[string]func(*client.Pool){
		"Close": func(p *client.Pool) { must(t, p.Close()) },
		"Shutdown": func(p *client.Pool) {
			equal(t, "Shutdown failed", errors.Is(p.Shutdown(expired), context.Canceled), true)
		},
	} {
		s, pool := newStage(t), start(t, client.Config{Workers: 1, Grace: time.Hour})
		running, queued := act.Submit(t.Context(), pool, s.part("a", "spin")), act.Submit(t.Context(), pool, s.part("b", ""))
		worker := s.started("a")
		stop(pool)
		equal(t, name+" left the worker alive", testproc.Alive(t, worker), false)
		ended(t, failure(t, running), client.StatusCancelled, "closed", client.ErrClosed)
		ended(t, failure(t, queued), client.StatusSkipped, "closed", client.ErrClosed)
		equal(t, "starts", s.order(), "a")
	}
}

func TestCloseWhileLargeResultsAreOnTheirWay(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 2})
	var futures []*client.Future[[]byte]
	for range 40 {
		futures = append(futures, inflate.Submit(t.Context(), pool, 16<<20))
	}
	value(t, futures[0])
	must(t, pool.Close())
	for i, f := range futures {
		select {
		case <-f.Done():
		default:
			t.Fatalf("future %d is not settled", i)
		}
		if out, err := f.Wait(t.Context()); len(out) != 16<<20 && !errors.Is(err, client.ErrClosed) {
			t.Errorf("future %d: %d bytes, %v", i, len(out), err)
		}
	}
}
