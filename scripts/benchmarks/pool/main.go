// Command pool is our side of the library suite: pool WORK prints one figure.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"time"

	"github.com/bossworker/bossworker/client"
)

const workers = 2

type tiny struct{ N int }

var (
	ctx  = context.Background()
	echo = client.Define("echo", func(_ context.Context, v tiny) (tiny, error) { return v, nil })
)

var works = map[string]func(*client.Pool) float64{
	"completed": func(p *client.Pool) float64 { return completed(p, echo, 2_000_000) },
	"map":       mapped, "group": grouped, "submit": submitted, "trip": trip,
	"crash": crash, "late": late, "start": startAndStop, "start-bare": startBare, "many": many,
	"cpu": cpu, "mix": mix,
	"waiting":        waiting,
	"waiting-memory": func(p *client.Pool) float64 { waiting(p); return peakMemory(p) },
	"idle-cpu":       idleCPU, "idle-memory": idleMemory,
	"lazy-1":         func(p *client.Pool) float64 { return 1e9 / completed(p, echo, 1_000_000) },
	"lazy-10":        func(p *client.Pool) float64 { return 1e9 / completed(p, echo, 10_000_000) },
	"lazy-memory-1":  func(p *client.Pool) float64 { completed(p, echo, 1_000_000); return peakMemory(p) },
	"lazy-memory-10": func(p *client.Pool) float64 { completed(p, echo, 10_000_000); return peakMemory(p) },
}

func main() {
	client.Main()
	if len(os.Args) == 2 && os.Args[1] == "exit" {
		return
	}
	if len(os.Args) != 2 || works[os.Args[1]] == nil {
		log.Fatal("usage: pool WORK")
	}
	pool := start(workers)
	defer pool.Close()
	completed(pool, echo, 100)
	fmt.Println(works[os.Args[1]](pool))
}

func start(workers int) *client.Pool {
	pool, err := client.Start(client.Config{Workers: workers, Timeout: 10 * time.Second})
	check(err == nil, err)
	return pool
}

func check(holds bool, err error) {
	if !holds {
		log.Fatalf("wrong answer (error: %v)", err)
	}
}

func tinies(n int) []tiny {
	values := make([]tiny, n)
	for i := range values {
		values[i].N = i
	}
	return values
}

func rate(jobs int, start time.Time) float64 { return float64(jobs) / time.Since(start).Seconds() }

// median runs once n times, and returns the middle one of its times, in seconds.
func median(n int, once func(i int) time.Duration) float64 {
	times := make([]time.Duration, n)
	for i := range times {
		times[i] = once(i)
	}
	slices.Sort(times)
	return times[n/2].Seconds()
}
