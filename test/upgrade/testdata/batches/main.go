// Command batches adds jobs 17 at a time to five workers, and drains each round
// before the next, as a Parallel::Fork::BossWorkerAsync program would.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"time"

	"github.com/bossworker/bossworker/client"
)

type job struct {
	ID   int
	Time time.Duration
}

var work = client.Define("work", func(_ context.Context, j job) (pid int, err error) {
	time.Sleep(j.Time)
	return os.Getpid(), nil
})

func main() {
	client.Main()
	second := flag.Duration("second", time.Second, "how long each job takes")
	flag.Parse()

	pool, err := client.Start(client.Config{Workers: 5})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	var jobs []job
	for id := 1; id <= 53; id++ {
		jobs = append(jobs, job{id, *second})
	}
	var ids []int
	workers := map[int]bool{}
	group := work.Group(context.Background(), pool)
	group.OnResult = func(r *client.Result[job, int]) { ids = append(ids, r.In.ID) }

	for round := range slices.Chunk(jobs, 17) {
		if err := group.Add(round...); err != nil {
			log.Fatal(err)
		}
		for group.Pending() > 0 {
			r, _ := group.Next()
			if r.Err != nil {
				log.Fatal(r.Err)
			}
			workers[r.Out] = true
		}
		fmt.Printf("%d done by %d workers\n", len(ids), len(workers))
	}
	slices.Sort(ids)
	fmt.Println("ids:", ids)
}
