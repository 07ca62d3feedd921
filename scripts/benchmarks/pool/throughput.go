package main

import (
	"slices"
	"sync"
	"time"

	"github.com/bossworker/bossworker/client"
)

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
	return 1e6 * median(5000, func(n int) time.Duration { return roundTrip(p, n) })
}

func roundTrip(p *client.Pool, n int) time.Duration {
	start := time.Now()
	out, err := echo.Submit(ctx, p, tiny{n}).Wait(ctx)
	check(err == nil && out.N == n, err)
	return time.Since(start)
}
