package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/bossworker/bossworker/client"
)

var (
	echoOrDie = client.Define("die", func(_ context.Context, v tiny) (tiny, error) {
		if v.N%10 == 9 {
			return v, syscall.Kill(os.Getpid(), syscall.SIGKILL)
		}
		return v, nil
	})
	sleep = client.Define("sleep", func(_ context.Context, d time.Duration) (time.Duration, error) {
		time.Sleep(d)
		return d, nil
	})
)

func crash(p *client.Pool) float64 {
	inputs := tinies(2000)
	start := time.Now()
	for r := range echoOrDie.InOrder(ctx, p, slices.Values(inputs)) {
		check(errors.Is(r.Err, client.ErrCrashed) == (r.In.N%10 == 9) && (r.Err != nil || r.Out == r.In), r.Err)
	}
	return rate(len(inputs), start)
}

// late counts from the job's start, for a handler that ignores its context.
func late(p *client.Pool) float64 {
	const timeout = 100 * time.Millisecond
	group := sleep.With(client.Options{Timeout: timeout}).Group(ctx, p)
	return 1e3 * median(7, func(int) time.Duration {
		err := group.Add(time.Minute)
		r, _ := group.Next()
		check(errors.Is(r.Err, client.ErrTimeout), errors.Join(err, r.Err))
		return time.Since(r.Start) - timeout
	})
}

func startAndStop(*client.Pool) float64 {
	return 1e3 * median(21, func(n int) time.Duration {
		begin := time.Now()
		pool := start(workers)
		out, err := echo.Submit(ctx, pool, tiny{n}).Wait(ctx)
		err = errors.Join(err, pool.Close())
		check(err == nil && out.N == n, err)
		return time.Since(begin)
	})
}

// startBare starts this program as often as a pool does, all at once, to do nothing.
func startBare(*client.Pool) float64 {
	return 1e3 * median(21, func(int) time.Duration {
		begin := time.Now()
		var wg sync.WaitGroup
		for range 1 + workers {
			wg.Go(func() {
				err := exec.Command(os.Args[0], "exit").Run()
				check(err == nil, err)
			})
		}
		wg.Wait()
		return time.Since(begin)
	})
}

func many(*client.Pool) float64 {
	begin := time.Now()
	pool := start(200)
	slots := map[int]bool{}
	for r := range sleep.AsCompleted(ctx, pool, slices.Values(slices.Repeat([]time.Duration{10 * time.Millisecond}, 2000))) {
		check(r.Err == nil, r.Err)
		slots[r.Slot] = true
	}
	err := pool.Close()
	check(err == nil && len(slots) > 100, err) // a worker that gets no CPU for a while loses its jobs to others
	return time.Since(begin).Seconds()
}

func waiting(p *client.Pool) float64 {
	inputs := slices.Repeat([]time.Duration{time.Second}, 10_000)
	begin := time.Now()
	outputs, err := sleep.With(client.Options{PerWorker: len(inputs) / workers}).Map(ctx, p, inputs)
	check(err == nil && slices.Equal(inputs, outputs), err)
	return time.Since(begin).Seconds()
}
