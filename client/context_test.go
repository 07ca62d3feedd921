package client_test

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

var (
	deadlineOf = client.Define("deadlineOf", func(ctx context.Context, _ int) (time.Time, error) {
		deadline, _ := ctx.Deadline()
		return deadline, nil
	})
	// recordEnd waits for the end of a context derived from its own, and writes the error to a file.
	recordEnd = client.Define("recordEnd", func(ctx context.Context, path string) (int, error) {
		derived, cancel := context.WithCancel(ctx)
		defer cancel()
		<-derived.Done()
		return 0, errors.Join(derived.Err(), os.WriteFile(path, []byte(derived.Err().Error()), 0o600))
	})
	// setUpThen spends a time in Untimed, and then has a fault.
	setUpThen = client.Define("setUpThen", func(ctx context.Context, p spec) (int, error) {
		derived, cancel := context.WithCancel(ctx)
		defer cancel()
		err := client.Untimed(ctx, func(context.Context) error {
			time.Sleep(p.Sleep)
			return derived.Err()
		})
		return 0, errors.Join(err, inject(derived, p.Fault))
	})
	// pollErr says that it has started, calls Err until that is set, and writes it to a file.
	pollErr = client.Define("pollErr", func(ctx context.Context, s spec) (int, error) {
		note(s.Log, s.Name)
		for ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		return 0, os.WriteFile(s.Gate, []byte(ctx.Err().Error()), 0o600)
	})
	beat = client.Define("beat", func(ctx context.Context, d time.Duration) (int, error) {
		for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(time.Millisecond) {
			client.Job(ctx).Heartbeat()
		}
		return 0, nil
	})
)

func TestHandlerSeesTheEarlierOfDeadlineAndTimeout(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 1})
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	for timeout, want := range map[time.Duration]time.Duration{0: time.Hour, 2 * time.Hour: time.Hour, 30 * time.Minute: 30 * time.Minute} {
		deadline := value(t, deadlineOf.With(client.Options{Timeout: timeout}).Submit(ctx, pool, 0))
		equal(t, "time left", time.Until(deadline).Round(time.Minute), want)
	}
	equal(t, "deadline without either", value(t, deadlineOf.Submit(t.Context(), pool, 0)), time.Time{})
}

func TestHandlerSeesThatTheDeadlineWasExceeded(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 1, Grace: testproc.Limit})
	// On a loaded machine the deadline may pass before the job has started.
	for limit := 50 * time.Millisecond; ; limit *= 2 {
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		err := failure(t, recordEnd.With(client.Options{Attempts: 3}).Submit(ctx, pool, s.path("end")))
		cancel()
		if client.StatusOf(err) != client.StatusSkipped {
			equal(t, "attempts", ended(t, err, client.StatusCancelled, "deadline", context.DeadlineExceeded).Attempts, 1)
			break
		}
	}
	value(t, square.Submit(t.Context(), pool, 1))
	text, err := os.ReadFile(s.path("end"))
	must(t, err)
	equal(t, "what the handler saw", string(text), context.DeadlineExceeded.Error())
}

func TestHandlerThatOnlyPollsErrSeesWhyItEnded(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 1, Grace: testproc.Limit})
	cancelled, timed := s.gated("cancelled"), s.gated("timed")
	f := pollErr.Submit(t.Context(), pool, cancelled)
	s.started("cancelled")
	f.Cancel()
	ended(t, failure(t, pollErr.With(client.Options{Timeout: 20 * time.Millisecond}).Submit(t.Context(), pool, timed)), client.StatusTimeout, "")
	value(t, square.Submit(t.Context(), pool, 1)) // so both have returned
	for path, want := range map[string]error{cancelled.Gate: context.Canceled, timed.Gate: context.DeadlineExceeded} {
		text, err := os.ReadFile(path)
		must(t, err)
		equal(t, "what the handler saw", string(text), want.Error())
	}
}

func TestCallEndsAsAPoolsJobDoes(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 1})
	timed := probe.With(client.Options{Timeout: 20 * time.Millisecond, Grace: 20 * time.Millisecond})
	over, cancel := context.WithCancel(t.Context())
	cancel()
	for name, c := range map[string]struct {
		ctx context.Context
		job spec
	}{
		"heeds its context": {t.Context(), spec{Fault: "await the context"}}, "hangs": {t.Context(), spec{Fault: "hang"}},
		"returns late": {t.Context(), spec{Sleep: 30 * time.Millisecond}}, "never starts": {over, spec{}},
	} {
		want := failure(t, timed.Submit(c.ctx, pool, c.job))
		_, got := timed.Call(c.ctx, c.job)
		if got == nil || got.Error() != want.Error() || client.StatusOf(got) != client.StatusOf(want) {
			t.Errorf("a job that %s: Call gave %v, and the pool %v", name, got, want)
		}
	}
}

func TestUntimedStopsTheTimeoutAndStartsItAgain(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 1})
	timed := setUpThen.With(client.Options{Timeout: 500 * time.Millisecond})
	value(t, timed.Submit(t.Context(), pool, spec{Sleep: 700 * time.Millisecond}))
	for _, fault := range []string{"await the context", "hang"} {
		ended(t, failure(t, timed.Submit(t.Context(), pool, spec{Sleep: 30 * time.Millisecond, Fault: fault})), client.StatusTimeout, "500ms")
	}
}

func TestHeartbeatKeepsAJobFromStalling(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 2})
	stall := client.Options{StallTimeout: 700 * time.Millisecond}
	alive, stuck := beat.With(stall).Submit(t.Context(), pool, 1500*time.Millisecond), probe.With(stall).Submit(t.Context(), pool, spec{Fault: "hang"})
	ended(t, failure(t, stuck), client.StatusTimeout, "heartbeat", client.ErrTimeout)
	value(t, alive)
}
