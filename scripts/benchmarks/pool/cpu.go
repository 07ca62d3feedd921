package main

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/client"
)

// churn does a fixed amount of arithmetic. Unlike waiting for a clock, it takes
// longer when something else has the CPU.
func churn(rounds int) uint64 {
	x := uint64(rounds) | 1
	for range rounds {
		x ^= x << 13
		x ^= x >> 7
		x ^= x << 17
	}
	return x
}

var churning = client.Define("churn", func(_ context.Context, rounds int) (uint64, error) { return churn(rounds), nil })

// roundsFor returns how many rounds take about d.
func roundsFor(d time.Duration) int {
	const sample = 1_000_000
	seconds := median(21, func(int) time.Duration {
		start := time.Now()
		check(churn(sample) != 0, nil)
		return time.Since(start)
	})
	return int(sample * d.Seconds() / seconds)
}

// inWorkers and inGoroutines return how long the same jobs take, taken in order by
// whichever of two workers is free.
func inWorkers(p *client.Pool, jobs []int) time.Duration {
	start := time.Now()
	outputs, err := churning.Map(ctx, p, jobs)
	elapsed := time.Since(start)
	want := map[int]uint64{}
	for i, rounds := range jobs {
		if want[rounds] == 0 {
			want[rounds] = churn(rounds)
		}
		check(err == nil && outputs[i] == want[rounds], err)
	}
	return elapsed
}

func inGoroutines(jobs []int) time.Duration {
	var next atomic.Int64
	var wg sync.WaitGroup
	start := time.Now()
	for range workers {
		wg.Go(func() {
			for i := int(next.Add(1)); i <= len(jobs); i = int(next.Add(1)) {
				check(churn(jobs[i-1]) != 0, nil)
			}
		})
	}
	wg.Wait()
	return time.Since(start)
}

// cpu returns the rate of jobs of a millisecond, in percent of that of goroutines.
func cpu(p *client.Pool) float64 {
	jobs := slices.Repeat([]int{roundsFor(time.Millisecond)}, 3000)
	return 100 * inGoroutines(jobs).Seconds() / inWorkers(p, jobs).Seconds()
}

// mix returns by how many percent 20 long jobs among 20,000 short ones, shuffled,
// end later than they do with no cost for handing them out.
func mix(p *client.Pool) float64 {
	long := roundsFor(100 * time.Millisecond)
	jobs := append(slices.Repeat([]int{long}, 20), slices.Repeat([]int{long / 10_000}, 20_000)...)
	rand.Shuffle(len(jobs), func(i, j int) { jobs[i], jobs[j] = jobs[j], jobs[i] })
	return 100 * (inWorkers(p, jobs).Seconds()/inGoroutines(jobs).Seconds() - 1)
}
