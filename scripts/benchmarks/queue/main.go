// Command queue is the daemon suite's worker, and its client. As the client,
//
//	queue SOCKET JOBS PER_CALL CALLERS [leave]
//
// enqueues tiny jobs, reads back and checks every stored result, and prints jobs a
// second. With "leave", the jobs stay queued behind others that never end,
// and each call is a submission of its own, as if from a separate program.
//
//	queue SOCKET SHAPE JOBS
//
// does the work of one of the shapes in shapes.go, and prints the seconds that it took.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/bossworker/bossworker/client"
)

var (
	square = client.Define("square", func(_ context.Context, n int) (int, error) { return n * n, nil })
	_      = client.Define("nap", func(_ context.Context, ms int) (int, error) {
		time.Sleep(time.Duration(ms) * time.Millisecond)
		return ms, nil
	})
	busy = client.Define("busy", func(context.Context, int) (int, error) {
		return 0, client.RetryAfter(errors.New("the service is busy"), 24*time.Hour)
	})
	block = client.Define("block", func(ctx context.Context, _ int) (int, error) {
		<-ctx.Done()
		return 0, ctx.Err()
	})
)

func main() {
	client.Main()
	if err := run(context.Background(), os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string) error {
	if shape := shapes[args[1]]; shape != nil {
		return runShape(ctx, args[0], shape, args[2])
	}
	number := func(i int) int {
		n, _ := strconv.Atoi(args[i])
		return n
	}
	jobs, perCall, callers, leave := number(1), number(2), number(3), len(args) > 4
	start := time.Now()
	pool, err := client.Dial(args[0])
	if err != nil {
		return err
	}
	defer pool.Close()
	if leave {
		// There are enough of them to occupy the workers after every restart too.
		if _, err := block.With(client.Options{Priority: 1}).Enqueue(ctx, pool, client.Filing{}, make([]int, 100)...); err != nil {
			return err
		}
	}
	err = enqueue(ctx, pool, jobs, perCall, callers, leave)
	if err == nil && !leave {
		err = check(ctx, pool, jobs)
	}
	fmt.Println(float64(jobs) / time.Since(start).Seconds())
	return err
}

func enqueue(ctx context.Context, pool *client.Pool, jobs, perCall, callers int, apart bool) error {
	var wg sync.WaitGroup
	errs := make([]error, callers)
	for caller := range callers {
		wg.Go(func() {
			for from := caller * perCall; from < jobs && errs[caller] == nil; from += callers * perCall {
				inputs := make([]int, min(perCall, jobs-from))
				for i := range inputs {
					inputs[i] = from + i
				}
				var filing client.Filing
				if apart {
					filing.Label = strconv.Itoa(from)
				}
				_, errs[caller] = square.Enqueue(ctx, pool, filing, inputs...)
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

func check(ctx context.Context, pool *client.Pool, jobs int) error {
	seen := make([]bool, jobs)
	for record, err := range pool.Find(ctx, client.Query{Wait: true, Values: true}) {
		if err != nil {
			return err
		}
		r := square.Result(record)
		if r.Err != nil || r.Out != r.In*r.In || seen[r.In] {
			return fmt.Errorf("a wrong result: %+v", r)
		}
		seen[r.In] = true
		jobs--
	}
	if jobs != 0 {
		return fmt.Errorf("%d results are missing", jobs)
	}
	return nil
}
