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
	for _, fault := range []string{"hang", "spin", "stop"} {
		t.Run(fault, func(t *testing.T) {
			s, pool := newFixture(t), start(t, client.Config{Workers: 1, Grace: 20 * time.Millisecond})
			f := probe.With(client.Options{Timeout: 200 * time.Millisecond}).Submit(t.Context(), pool, s.spec("a", fault))
			behind := probe.Submit(t.Context(), pool, s.spec("b", ""))
			ended(t, failure(t, f), client.StatusTimeout, "timed out after 200ms", client.ErrTimeout)
			value(t, behind)
			equal(t, "the first worker is alive", testproc.Alive(t, s.started("a")), false)
		})
	}
}

func TestResultOfATimeoutDoesNotWaitForTheGrace(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 1, Timeout: 50 * time.Millisecond, Grace: time.Hour})
	for _, p := range []spec{s.spec("obedient", "await the context"), s.gated("late")} {
		ended(t, failure(t, probe.Submit(t.Context(), pool, p)), client.StatusTimeout, "timed out")
	}
	s.open("late")
	after := value(t, probe.With(client.Options{Timeout: -1}).Submit(t.Context(), pool, spec{Sleep: 100 * time.Millisecond}))
	equal(t, "the worker, kept by handlers that returned in time", after.PID, s.started("obedient"))
}

func TestWaitingIsNotCountedInATimeout(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 1, Timeout: time.Second})
	warm(t, pool)
	_, err := probe.Map(t.Context(), pool, slices.Repeat([]spec{{Sleep: 100 * time.Millisecond}}, 12))
	must(t, err)
}

func TestOneDeadlineOverManyJobs(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 2})
	ctx, cancel := context.WithTimeout(t.Context(), 1100*time.Millisecond)
	defer cancel()
	specs := s.specs(5)
	specs[1].Sleep, specs[2].Fault, specs[3].Fault = 50*time.Millisecond, "hang", "hang"
	var got []client.Status
	for r := range probe.InOrder(ctx, pool, slices.Values(specs)) {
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
	s, pool := newFixture(t), start(t, client.Config{Workers: 1, Grace: time.Hour})
	warm(t, pool)
	var futures []*client.Future[jobReport]
	for _, p := range []spec{s.spec("running", "await the context"), s.spec("before", ""), s.spec("queued", ""), s.spec("after", "")} {
		futures = append(futures, probe.Submit(t.Context(), pool, p))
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
	s, pool := newFixture(t), start(t, client.Config{Workers: 1})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := probe.Map(ctx, pool, s.specs(3))
	ended(t, err, client.StatusSkipped, "3 of 3", context.Canceled)
	_, err = probe.Submit(ctx, pool, s.spec("a", "")).Wait(ctx)
	ended(t, err, client.StatusSkipped, "skipped", context.Canceled)
	if err := probe.Group(ctx, pool).Add(s.spec("b", "")); !errors.Is(err, context.Canceled) {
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
	s, pool := newFixture(t), start(t, client.Config{Workers: 2})
	warm(t, pool)
	group := probe.With(client.Options{FailFast: true}).Group(t.Context(), pool)
	must(t, group.Add(s.spec("bystander", "await the context")))
	s.started("bystander")
	specs := s.specs(1000)
	specs[10].Fault = "sentinel"
	must(t, group.Add(specs...))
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
	if err := group.Add(spec{}); !errors.Is(err, client.ErrFailFast) {
		t.Errorf("Add gave %v", err)
	}
}

func TestFailFastMapShowsItsCause(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 2})
	specs := make([]spec, 100_000)
	specs[0].Fault, specs[500].Fault = "await the context", "sentinel"
	out, err := probe.With(client.Options{FailFast: true}).Map(t.Context(), pool, specs)
	ended(t, err, client.StatusFailed, "[500] probe: looking", errNotFound, client.ErrSkipped)
	equal(t, "length", len(out), len(specs))
}

func TestAttempts(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 2, Grace: 10 * time.Millisecond})
	thrice := probe.With(client.Options{Attempts: 3, Timeout: 400 * time.Millisecond})
	for _, fault := range []string{"fail", "panic", "kill", "hang", "await the context"} {
		if out := value(t, thrice.Submit(t.Context(), pool, spec{Fault: fault, Until: 2})); out.Attempt != 2 {
			t.Errorf("%s: ok at attempt %d", fault, out.Attempt)
		}
	}
	s := newFixture(t)
	e := ended(t, failure(t, thrice.Submit(t.Context(), pool, s.spec("deadly", "kill"))), client.StatusCrashed, "(attempt 3)")
	equal(t, "attempts", e.Attempts, 3)
	ended(t, failure(t, thrice.Submit(t.Context(), pool, s.spec("hopeless", "permanent"))), client.StatusFailed, "not found", errNotFound)
	equal(t, "starts", s.order(), "deadly deadly deadly hopeless")
}

func TestBackoff(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 1})
	task := probe.With(client.Options{Attempts: 3, Backoff: 40 * time.Millisecond})
	for name, least := range map[string][]time.Duration{"fail": {40, 80}, "later": {100, 100}} {
		ended(t, failure(t, task.Submit(t.Context(), pool, s.spec(name, name))), client.StatusFailed, "(attempt 3)")
		for i, log := 0, s.log(name); i < 2; i++ {
			if gap := log[i+1].at.Sub(log[i].at); gap < least[i]*time.Millisecond {
				t.Errorf("%s: attempt %d came after only %v", name, i+2, gap)
			}
		}
	}
}

func TestRetryBeginsOnlyWhenTheEarlierAttemptIsDead(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 2, Grace: 300 * time.Millisecond})
	p := s.spec("a", "hang")
	p.Until = 2
	value(t, probe.With(client.Options{Attempts: 2, Timeout: 200 * time.Millisecond}).Submit(t.Context(), pool, p))
	equal(t, "the first attempt is alive", testproc.Alive(t, s.started("a")), false)
}

func TestRetryDueAfterTheDeadlineDoesNotStart(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 1})
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	f := probe.With(client.Options{Attempts: 2, Backoff: 600 * time.Millisecond}).Submit(ctx, pool, s.spec("a", "sentinel"))
	ended(t, failure(t, f), client.StatusCancelled, "its last attempt: looking", context.DeadlineExceeded, errNotFound)
	equal(t, "queued", stats(t, pool).Queued, 0)
	s.noneTwice(1)
}

func TestShutdownFinishesTheQueue(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 2})
	group := probe.Group(t.Context(), pool)
	must(t, group.Add(s.gated("first")))
	must(t, group.Add(s.specs(50)...))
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
		s, pool := newFixture(t), start(t, client.Config{Workers: 1, Grace: time.Hour})
		running, queued := probe.Submit(t.Context(), pool, s.spec("a", "spin")), probe.Submit(t.Context(), pool, s.spec("b", ""))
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
