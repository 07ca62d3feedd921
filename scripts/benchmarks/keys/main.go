// Command keys measures limits for each key, for the resources suite. Its argument
// names the figure that it prints.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/bossworker/bossworker/client"
)

const keys = 100_000

var (
	names = func() (names []string) {
		for i := range keys {
			names = append(names, "host"+strconv.Itoa(i)+".example")
		}
		return names
	}()

	echo = client.Define("echo", func(ctx context.Context, n int) (int, error) {
		if n < 0 {
			<-ctx.Done()
		}
		return n, nil
	}).KeyBy(func(n int) string {
		if n < 0 {
			return "busy"
		}
		return names[n%keys]
	}).With(client.Options{ConcurrencyPerKey: 2, Timeout: time.Hour})
)

func main() {
	client.Main()
	pool, err := client.Start(client.Config{Workers: 2})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	switch os.Args[1] {
	case "rate":
		fmt.Println(rate(pool, echo, 2_000_000))
	case "memory":
		jobs, _ := strconv.Atoi(os.Args[2])
		rate(pool, echo, jobs)
		fmt.Println(bossPeak(pool))
	case "beside":
		waiting, _ := strconv.Atoi(os.Args[2])
		shared := echo.With(client.Options{PerWorker: 100})
		for range waiting {
			shared.Submit(context.Background(), pool, -1)
		}
		if _, err := pool.Stats(); err != nil { // its answer comes once the boss has them all
			log.Fatal(err)
		}
		fmt.Println(rate(pool, shared, 1_000_000))
	}
}

func rate(pool *client.Pool, task client.Task[int, int], jobs int) float64 {
	inputs := func(yield func(int) bool) {
		for n := 0; n < jobs && yield(n); n++ {
			continue
		}
	}
	began, left := time.Now(), jobs
	for r := range task.AsCompleted(context.Background(), pool, inputs) {
		if r.Err != nil || r.Out != r.In {
			log.Fatalf("a wrong result: %+v", r)
		}
		left--
	}
	if left != 0 {
		log.Fatalf("%d results are missing", left)
	}
	return float64(jobs) / time.Since(began).Seconds()
}

// bossPeak returns the most megabytes that the boss has held.
func bossPeak(pool *client.Pool) float64 {
	stats, err := pool.Stats()
	if err != nil {
		log.Fatal(err)
	}
	return float64(statusField(statusField(stats.Workers[0].PID, "PPid"), "VmHWM")) * 1024 / 1e6
}

func statusField(pid int, name string) (n int) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err == nil {
		_, rest, _ := strings.Cut(string(status), "\n"+name+":")
		_, err = fmt.Sscan(rest, &n)
	}
	if err != nil {
		log.Fatal(err)
	}
	return n
}
