// Command deadline runs two jobs that ignore their context under one deadline. It
// keeps the result that came in time, and the other job is killed.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/bossworker/bossworker/client"
)

var block = client.Define("block", func(_ context.Context, d time.Duration) (string, error) {
	time.Sleep(d)
	return "slept well", nil
})

func main() {
	client.Main()
	second := flag.Duration("second", time.Second, "the unit of the example's times")
	flag.Parse()

	pool, err := client.Start(client.Config{Workers: 2})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	ctx, cancel := context.WithTimeout(context.Background(), 5**second)
	defer cancel()
	for r := range block.AsCompleted(ctx, pool, slices.Values([]time.Duration{10 * *second, 3 * *second})) {
		if r.Err != nil {
			fmt.Printf("%v: %v\n", r.In, r.Err)
		} else {
			fmt.Printf("%v: %s\n", r.In, r.Out)
		}
	}
}
