package main

import (
	"bytes"
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/bossworker/bossworker/client"
)

var (
	slowStart = client.DefineLocal("slow start", func(_ context.Context, d time.Duration) (struct{}, error) {
		time.Sleep(d)
		return struct{}{}, nil
	}, nil)

	leaked [][]byte
	// leak keeps some bytes for ever, takes 2 ms, and returns its worker's pid.
	leak = client.Define("leak", func(_ context.Context, size int) (int, error) {
		leaked = append(leaked, bytes.Repeat([]byte{1}, size))
		time.Sleep(2 * time.Millisecond)
		return os.Getpid(), nil
	})
)

func init() {
	works["wait-jobs"] = func() float64 { return longestWait(client.Config{MaxJobsPerWorker: 700}, 0, false) }
	works["wait-memory"] = func() float64 { return longestWait(client.Config{RecycleAbove: 100 << 20}, 100<<10, false) }
	works["wait-reload"] = func() float64 { return longestWait(client.Config{}, 0, true) }
	works["leak"] = leakFailures
}

// longestWait keeps each worker busy, with a start of 1 s, until all have been replaced
// twice. It returns the longest that a job waited, in milliseconds.
func longestWait(config client.Config, leakSize int, reload bool) float64 {
	ctx := context.Background()
	config.Locals = []client.LocalConfig{slowStart.With(time.Second)}
	pool := start(config)
	defer pool.Close()
	var reloads sync.WaitGroup
	defer reloads.Wait()
	if reload {
		reloads.Go(func() {
			for range 2 {
				err := pool.Reload(ctx, config)
				check(err == nil, err)
			}
		})
	}
	group := leak.Group(ctx, pool)
	err := group.Add(slices.Repeat([]int{leakSize}, workers)...)
	var longest time.Duration
	for pids := map[int]bool{}; len(pids) < 3*workers; {
		r, _ := group.Next()
		check(err == nil && r.Err == nil, errors.Join(err, r.Err))
		pids[r.Out] = true
		longest = max(longest, r.Waited)
		err = group.Add(leakSize)
	}
	return longest.Seconds() * 1000
}

// leakFailures returns how many of 1,000 jobs that each leak 10 MiB were not ok.
func leakFailures() float64 {
	pool := start(client.Config{RecycleAbove: 200 << 20, MaxMemory: 300 << 20})
	defer pool.Close()
	failures := 0
	for r := range leak.AsCompleted(context.Background(), pool, slices.Values(slices.Repeat([]int{10 << 20}, 1000))) {
		if r.Err != nil {
			failures++
		}
	}
	return float64(failures)
}
