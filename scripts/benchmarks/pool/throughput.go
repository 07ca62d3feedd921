package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/bossworker/bossworker/client"
)

var echoBytes = client.Define("bytes", func(_ context.Context, b []byte) ([]byte, error) { return b, nil })

func completed(p *client.Pool, task client.Task[tiny, tiny], jobs int) float64 {
	start, sum := time.Now(), 0
	for r := range task.AsCompleted(ctx, p, func(yield func(tiny) bool) {
		for n := 0; n < jobs && yield(tiny{n}); {
			n++
		}
	}) {
		check(r.Err == nil && r.Out == r.In, r.Err)
		sum += r.Out.N + 1
	}
	check(sum == jobs*(jobs+1)/2, nil)
	return rate(jobs, start)
}

func mapped(p *client.Pool) float64 {
	inputs := tinies(500_000)
	start := time.Now()
	outputs, err := echo.Map(ctx, p, inputs)
	figure := rate(len(inputs), start)
	check(err == nil && slices.Equal(inputs, outputs), err)
	return figure
}

func grouped(p *client.Pool) float64 {
	const jobs = 1_000_000
	start, group := time.Now(), echo.Group(ctx, p)
	for n := range jobs {
		err := group.Add(tiny{n})
		check(err == nil, err)
	}
	for range jobs {
		r, ok := group.Next()
		check(ok && r.Err == nil && r.Out == r.In, r.Err)
	}
	return rate(jobs, start)
}

func submitted(p *client.Pool) float64 {
	const goroutines, each, rounds = 100, 100, 100
	start := time.Now()
	var wg sync.WaitGroup
	for range goroutines {
		wg.Go(func() {
			futures := make([]*client.Future[tiny], each)
			for range rounds {
				for n := range futures {
					futures[n] = echo.Submit(ctx, p, tiny{n})
				}
				for n, f := range futures {
					out, err := f.Wait(ctx)
					check(err == nil && out.N == n, err)
				}
			}
		})
	}
	wg.Wait()
	return rate(goroutines*each*rounds, start)
}

func trip(p *client.Pool) float64 {
	return 1e6 * median(5000, func(n int) time.Duration {
		start := time.Now()
		out, err := echo.Submit(ctx, p, tiny{n}).Wait(ctx)
		check(err == nil && out.N == n, err)
		return time.Since(start)
	})
}

func large(p *client.Pool) float64 {
	const jobs, inFlight = 600, 8
	value := make([]byte, 1<<20)
	rand.Read(value)
	var futures []*client.Future[[]byte]
	start := time.Now()
	for n := range jobs {
		futures = append(futures, echoBytes.Submit(ctx, p, value))
		for len(futures) == inFlight || (n == jobs-1 && len(futures) > 0) {
			out, err := futures[0].Wait(ctx)
			check(err == nil && bytes.Equal(out, value), err)
			futures = slices.Delete(futures, 0, 1)
		}
	}
	return rate(jobs, start)
}
