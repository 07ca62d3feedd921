package client_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
)

// A request is what a test's context tells its middleware.
type request struct {
	id    string
	ended chan error
}

type requestKey struct{}

// hidden has a field that it keeps out of logs.
type hidden struct {
	Name     string
	Password string `json:"-"`
}

func (h hidden) String() string { return h.Name }

var (
	requestID = client.Define("requestID", func(ctx context.Context, fault string) (string, error) {
		r, _ := ctx.Value(requestKey{}).(request)
		return r.id, inject(ctx, fault)
	})
	logThen = client.Define("logThen", func(ctx context.Context, fault string) (int, error) {
		slog.Debug("too low")
		slog.With("outer", 1).WithGroup("g").Warn("careful", "took", time.Second, "who", hidden{"ann", "hunter2"},
			"err", errNotFound, "count", uint64(3), "long", strings.Repeat("x", len(fault)*20_000))
		return 0, inject(ctx, fault)
	})
)

func init() {
	client.Use(client.Middleware{
		Submit: func(ctx context.Context, _ string, carrier *client.Carrier) func(error) {
			r, ok := ctx.Value(requestKey{}).(request)
			if !ok {
				return nil
			}
			carrier.Set("id", "replaced")
			carrier.Set("id", r.id)
			return func(err error) { r.ended <- err }
		},
		Handle: func(ctx context.Context, task string, carrier *client.Carrier, next func(context.Context) error) error {
			if len(carrier.Keys()) == 0 {
				return next(ctx)
			}
			if err := next(context.WithValue(ctx, requestKey{}, request{id: carrier.Get("id")})); err != nil {
				return fmt.Errorf("%s of %s: %w", task, carrier.Get("id"), err)
			}
			return nil
		},
	})
}

func TestCarrierReachesTheHandlerByEveryWay(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 1})
	for way, run := range map[string]func(context.Context) string{
		"Submit": func(ctx context.Context) string { return value(t, requestID.Submit(ctx, pool, "")) },
		"Map": func(ctx context.Context) string {
			ids, _ := requestID.Map(ctx, pool, []string{"", ""})
			return ids[1]
		},
		"InOrder": func(ctx context.Context) string {
			return slices.Collect(requestID.InOrder(ctx, pool, slices.Values([]string{""})))[0].Out
		},
		"Group": func(ctx context.Context) string {
			group := requestID.Group(ctx, pool)
			must(t, group.Add(""))
			r, _ := group.Next()
			return r.Out
		},
		"Then": func(ctx context.Context) string {
			return value(t, client.Then(nothing, requestID).Submit(ctx, pool, 0))
		},
		"Call": func(ctx context.Context) string {
			id, _ := requestID.Call(ctx, "")
			return id
		},
	} {
		r := request{way, make(chan error, 2)}
		equal(t, "id", run(context.WithValue(t.Context(), requestKey{}, r)), way)
		equal(t, way+": calls of done", len(r.ended), 1)
	}
}

var nothing = client.Define("nothing", func(context.Context, int) (string, error) { return "", nil })

func TestJobsThatShareAContextKeepTheirOwnCarriers(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 1})
	done := make(chan error, 100)
	var futures []*client.Future[string]
	for i := range 100 {
		futures = append(futures, requestID.Submit(context.WithValue(t.Context(), requestKey{}, request{fmt.Sprint(i), done}), pool, ""))
	}
	for i, f := range futures {
		equal(t, "id", value(t, f), fmt.Sprint(i))
	}
}

func TestMiddlewareHearsOfAFailureThatNobodyWaitsFor(t *testing.T) {
	t.Parallel()
	pool, r := start(t, client.Config{Workers: 1}), request{"7", make(chan error)}
	requestID.Submit(context.WithValue(t.Context(), requestKey{}, r), pool, "fail")
	ended(t, <-r.ended, client.StatusFailed, "requestID of 7: no luck")
}

// A logBuffer can be read while a pool logs to it.
type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) take() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.text.Reset()
	return b.text.String()
}

func TestHandlersLogReachesTheApplicationBeforeItsResult(t *testing.T) {
	t.Parallel()
	needOwnWorkers(t)
	for _, fault := range []string{"", "kill"} {
		var log logBuffer
		pool := start(t, client.Config{Workers: 1, Logger: slog.New(slog.NewJSONHandler(&log, &slog.HandlerOptions{AddSource: true}))})
		_, _ = result(t, logThen.Submit(t.Context(), pool, fault))
		line, _, _ := strings.Cut(log.take(), "\n")
		var got struct {
			Level, Msg, Task string
			Source           struct{ File string }
			Outer, Attempt   int
			Job              *int
			G                map[string]any
		}
		must(t, json.Unmarshal([]byte(line), &got))
		equal(t, "record", fmt.Sprintln(got.Level, got.Msg, got.Task, got.Outer, got.Attempt, got.Job != nil), "WARN careful logThen 1 1 true\n")
		equal(t, "source", filepath.Base(got.Source.File), "observe_test.go")
		equal(t, "length of the long value", len(got.G["long"].(string)), len(fault)*20_000)
		delete(got.G, "long")
		equal(t, "group", fmt.Sprint(got.G), "map[count:3 err:not found took:1e+09 who:map[Name:ann]]")
	}
}

func TestFutureGivesTheWholeResult(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 1})
	probe.Submit(t.Context(), pool, s.gated("a"))
	s.started("a")
	f := probe.With(client.Options{Attempts: 2}).Submit(t.Context(), pool, spec{Fault: "fail", Until: 2, Sleep: time.Millisecond})
	stats(t, pool) // the boss has it now
	queued := time.Now()

	over, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := f.Result(over); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v before the job had run", err)
	}
	held := time.Since(queued)
	s.open("a")
	r, err := f.Result(t.Context())
	must(t, errors.Join(err, r.Err))
	equal(t, "PID", r.PID, r.Out.PID)
	equal(t, "attempts", r.Attempts, 2)
	if earlier := r.Earlier(); len(earlier) != 1 || earlier[0].Status != client.StatusFailed || !earlier[0].Start.Before(r.Start) {
		t.Errorf("the earlier attempts are %v", earlier)
	}
	if r.Waited < held || r.Duration < time.Millisecond {
		t.Errorf("it waited %v and ran %v", r.Waited, r.Duration)
	}
}

func TestStatsCountEndingsAndDeaths(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 1})
	_, _ = probe.Map(t.Context(), pool, []spec{{}, {}, {Fault: "fail"}, {Fault: "kill"}})
	got := stats(t, pool)
	equal(t, "ended", fmt.Sprint(got.Ended), "map[ok:2 failed:1 crashed:1]")
	equal(t, "deaths", got.WorkerDeaths, 1)
}
