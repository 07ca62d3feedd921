// Command chain takes 200 names through three steps. The steps run in order for
// each name and all at once across names, each within limits of its own. Sleeping
// stands in for the network.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/bossworker/bossworker/client"
)

type host struct{ Name, Address string }

var (
	resolve = client.Define("resolve", func(_ context.Context, n int) (host, error) {
		time.Sleep(20 * time.Millisecond)
		if n == 13 {
			return host{}, errors.New("no such name")
		}
		return host{fmt.Sprintf("web%03d", n), fmt.Sprintf("192.0.2.%d", n)}, nil
	})
	connect = client.Define("connect", func(ctx context.Context, h host) (host, error) {
		if h.Name == "web042" && client.Job(ctx).Attempt == 1 {
			return h, errors.New("connection reset")
		}
		time.Sleep(50 * time.Millisecond)
		return h, nil
	})
	inspect = client.Define("inspect", func(_ context.Context, h host) (string, error) {
		if h.Name == "web150" {
			return "", errors.New("disk full")
		}
		return h.Name + " is at " + h.Address, nil
	})
)

func main() {
	client.Main()
	pool, err := client.Start(client.Config{Workers: 2, Timeout: 10 * time.Second})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	audit := client.Then(
		client.Then(
			resolve.With(client.Options{Rate: 500}),
			connect.With(client.Options{Concurrency: 32, Attempts: 2}),
		),
		inspect,
	).With(client.Options{PerWorker: 50}) // for every step: waiting costs a goroutine, not a process

	numbers := make([]int, 200)
	for i := range numbers {
		numbers[i] = i + 1
	}
	ok := 0
	for r := range audit.InOrder(context.Background(), pool, slices.Values(numbers)) {
		if r.Err != nil {
			fmt.Printf("host %d: %v\n", r.In, r.Err)
		} else {
			ok++
		}
	}
	fmt.Println(ok, "ok")
}
