package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/bossworker/bossworker/client"
)

// A record is an ordinary payload of about 300 bytes.
type record struct {
	Name   string
	At     time.Time
	Scores []float64
	Labels map[string]string
}

var (
	echoRecord = client.Define("record", func(_ context.Context, r record) (record, error) { return r, nil })
	failsOnce  = client.Define("fails once", func(ctx context.Context, v tiny) (tiny, error) {
		if client.Job(ctx).Attempt == 1 {
			return v, errors.New("not yet")
		}
		return v, nil
	})
	looks = client.Define("looks", func(ctx context.Context, v tiny) (tiny, error) { return v, ctx.Err() })
	talks = client.Define("talks", func(ctx context.Context, v tiny) (tiny, error) {
		_, err := io.WriteString(client.Job(ctx).Stdout, "a line\n")
		return v, err
	})
)

// These leave the fast path. Each gives jobs a second.
func init() {
	with := func(task client.Task[tiny, tiny], options client.Options, jobs int) func(*client.Pool) float64 {
		return func(p *client.Pool) float64 { return completed(p, task.With(options), jobs) }
	}
	works["attempts"] = with(echo, client.Options{Attempts: 3, Priority: 1, FailFast: true}, 1_000_000)
	works["retried"] = with(failsOnce, client.Options{Attempts: 2}, 100_000)
	works["chain"] = with(client.Then(client.Then(echo, echo), echo), client.Options{}, 500_000)
	works["limited"] = with(echo, client.Options{Concurrency: 1}, 1_000_000)
	works["rate"] = with(echo, client.Options{Rate: 5000, PerWorker: 100}, 5000)
	works["shared"] = with(echo, client.Options{PerWorker: 1000}, 200_000)
	works["context"] = with(looks, client.Options{}, 500_000)
	works["output"] = with(talks.OnOutput(func(tiny, client.Output) {}), client.Options{}, 200_000)
	works["ordered"] = func(p *client.Pool) float64 { return ordered(p, echo, tinies(1_000_000), nil) }
	works["records"] = records
	works["10k"] = func(p *client.Pool) float64 {
		return ordered(p, echoBytes, slices.Repeat([][]byte{make([]byte, 10<<10)}, 30_000), func(b []byte) bool { return len(b) == 10<<10 })
	}
	works["100k"] = func(p *client.Pool) float64 {
		return ordered(p, echoBytes, slices.Repeat([][]byte{make([]byte, 100<<10)}, 5000), func(b []byte) bool { return len(b) == 100<<10 })
	}
	works["apart"] = apart
	works["cancelled"] = cancelled
}

func ordered[T any](p *client.Pool, task client.Task[T, T], inputs []T, right func(T) bool) float64 {
	start, next := time.Now(), 0
	for r := range task.InOrder(ctx, p, slices.Values(inputs)) {
		check(r.Err == nil && r.Index == next && (right == nil || right(r.Out)), r.Err)
		next++
	}
	check(next == len(inputs), nil)
	return rate(next, start)
}

func records(p *client.Pool) float64 {
	inputs, now := make([]record, 100_000), time.Now()
	for n := range inputs {
		scores := make([]float64, 20)
		for i := range scores {
			scores[i] = float64(n) + float64(i)/7
		}
		labels := map[string]string{"rack": fmt.Sprint("r", n%100), "role": "web"}
		inputs[n] = record{fmt.Sprintf("web%06d.example.com", n), now.Add(time.Duration(n) * time.Second), scores, labels}
	}
	start := time.Now()
	outputs, err := echoRecord.Map(ctx, p, inputs)
	figure := rate(len(inputs), start)
	check(err == nil && slices.EqualFunc(inputs, outputs, func(a, b record) bool {
		return a.Name == b.Name && a.At.Equal(b.At) && slices.Equal(a.Scores, b.Scores) && maps.Equal(a.Labels, b.Labels)
	}), err)
	return figure
}

// apart gives every job a deadline and a priority of its own.
func apart(p *client.Pool) float64 {
	futures := make([]*client.Future[tiny], 100_000)
	start := time.Now()
	for n := range futures {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		futures[n] = echo.With(client.Options{Priority: n * 7919 % 100}).Submit(ctx, p, tiny{n})
	}
	for n, f := range futures {
		out, err := f.Wait(ctx)
		check(err == nil && out.N == n, err)
	}
	return rate(len(futures), start)
}

// cancelled cancels waiting jobs one by one, in a scattered order.
func cancelled(p *client.Pool) float64 {
	futures := make([]*client.Future[time.Duration], 100_000)
	for n := range futures {
		futures[n] = sleep.Submit(ctx, p, time.Minute)
	}
	start := time.Now()
	for n := range futures {
		futures[n*7919%len(futures)].Cancel()
	}
	for _, f := range futures {
		_, err := f.Wait(ctx)
		check(errors.Is(err, context.Canceled), err)
	}
	return rate(len(futures), start)
}
