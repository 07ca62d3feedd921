// Command service is our side of the service suite: service WORK prints one figure.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/bossworker/bossworker/client"
)

const workers = 2

// Middleware is for the whole program, so this variable says whether it has any.
const carrierVariable = "BENCH_CARRIER"

var works = map[string]func() float64{}

func main() {
	client.Main()
	if len(os.Args) != 2 || works[os.Args[1]] == nil {
		log.Fatal("usage: service WORK")
	}
	fmt.Println(works[os.Args[1]]())
}

func start(config client.Config) *client.Pool {
	config.Workers = workers
	pool, err := client.Start(config)
	check(err == nil, err)
	return pool
}

func check(holds bool, err error) {
	if !holds {
		log.Fatalf("wrong answer (error: %v)", err)
	}
}

type tiny struct{ N int }

var echo = client.Define("echo", func(_ context.Context, v tiny) (tiny, error) { return v, nil })

func init() {
	if os.Getenv(carrierVariable) != "" {
		client.Use(traceIDs)
	}
	keys := make([]string, 100_000)
	for i := range keys {
		keys[i] = "host" + strconv.Itoa(i)
	}
	keyed := echo.KeyBy(func(v tiny) string { return keys[v.N%len(keys)] })
	needing := keyed.NeedsBy(func(v tiny) client.Needs { return client.Needs{CPUs: 1, Memory: int64(1+v.N%4) << 20} })
	works["map"] = func() float64 { return mapped(echo) }
	works["map-attributes"] = func() float64 { return mapped(needing) }
	works["map-keys"] = func() float64 { return mapped(keyed) }
	works["lazy"] = func() float64 { return lazy(echo) }
	works["lazy-attributes"] = func() float64 { return lazy(needing) }
	works["submit"] = submitted
	works["requests"] = requests
}

// traceIDs sends a W3C trace header of the usual size, and checks it in the worker.
var traceIDs = client.Middleware{
	Submit: func(_ context.Context, _ string, carrier *client.Carrier) func(error) {
		carrier.Set("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")
		return nil
	},
	Handle: func(ctx context.Context, _ string, carrier *client.Carrier, next func(context.Context) error) error {
		check(strings.HasPrefix(carrier.Get("traceparent"), "00-0af7"), nil)
		return next(ctx)
	},
}

// rateOf returns how many jobs a second some work does, on a pool of its own.
func rateOf(jobs int, work func(*client.Pool)) float64 {
	pool := start(client.Config{Timeout: 10 * time.Second})
	defer pool.Close()
	began := time.Now()
	work(pool)
	return float64(jobs) / time.Since(began).Seconds()
}

func mapped(task client.Task[tiny, tiny]) float64 {
	inputs := make([]tiny, 1_000_000)
	for i := range inputs {
		inputs[i].N = i
	}
	return rateOf(len(inputs), func(pool *client.Pool) {
		outputs, err := task.Map(context.Background(), pool, inputs)
		check(err == nil && slices.Equal(outputs, inputs), err)
	})
}

func lazy(task client.Task[tiny, tiny]) float64 {
	const jobs = 500_000
	inputs := func(yield func(tiny) bool) {
		for n := 0; n < jobs && yield(tiny{n}); {
			n++
		}
	}
	return rateOf(jobs, func(pool *client.Pool) {
		for r := range task.AsCompleted(context.Background(), pool, inputs) {
			check(r.Err == nil && r.Out == r.In, r.Err)
		}
	})
}

// byCallers has 100 goroutines share some work, as a server's do.
func byCallers(jobs int, work func(pool *client.Pool, jobs int)) float64 {
	const callers = 100
	return rateOf(jobs, func(pool *client.Pool) {
		var all sync.WaitGroup
		for range callers {
			all.Go(func() { work(pool, jobs/callers) })
		}
		all.Wait()
	})
}

func submitted() float64 {
	ctx := context.Background()
	return byCallers(300_000, func(pool *client.Pool, jobs int) {
		var futures [100]*client.Future[tiny]
		for range jobs / len(futures) {
			for n := range futures {
				futures[n] = echo.Submit(ctx, pool, tiny{n})
			}
			for n, f := range futures {
				out, err := f.Wait(ctx)
				check(err == nil && out.N == n, err)
			}
		}
	})
}

// requests gives each job a context of its own, with a deadline.
func requests() float64 {
	return byCallers(30_000, func(pool *client.Pool, jobs int) {
		for n := range jobs {
			ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
			out, err := echo.Submit(ctx, pool, tiny{n}).Wait(ctx)
			cancel()
			check(err == nil && out.N == n, err)
		}
	})
}
