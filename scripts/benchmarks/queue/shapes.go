package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/bossworker/bossworker/client"
)

// A shape does some work with so many jobs on an empty queue, and returns when its timed part began.
type shape func(ctx context.Context, pool *client.Pool, jobs int) (began time.Time, err error)

var shapes = map[string]shape{
	// Layers of 100, each job after two of the layer before.
	"layers": graph(func(n int) []client.Node {
		const width = 100
		if n < width {
			return nil
		}
		before := n - n%width - width
		return []client.Node{client.Node(before + n%width), client.Node(before + (n+1)%width)}
	}),
	"chain":      startOfChain,
	"fan":        graph(func(n int) []client.Node { return []client.Node{0}[:min(n, 1)] }),
	"after":      afterOne,
	"scheduled":  schedule,
	"backed-off": backOff,
	"cancel":     cancelScattered,
	"retry":      retryScattered,
}

func runShape(ctx context.Context, socket string, work shape, count string) error {
	jobs, err := strconv.Atoi(count)
	if err != nil {
		return err
	}
	pool, err := client.Dial(socket)
	if err != nil {
		return err
	}
	defer pool.Close()
	began, err := work(ctx, pool, jobs)
	fmt.Println(time.Since(began).Seconds())
	return err
}

// graph times a graph from its making to its last result.
func graph(after func(n int) []client.Node) shape {
	return func(ctx context.Context, pool *client.Pool, jobs int) (time.Time, error) {
		began := time.Now()
		if err := enqueueGraph(ctx, pool, jobs, after); err != nil {
			return began, err
		}
		return began, check(ctx, pool, jobs)
	}
}

func enqueueGraph(ctx context.Context, pool *client.Pool, jobs int, after func(n int) []client.Node) error {
	var g client.Graph
	for n := range jobs {
		if _, err := square.AddTo(&g, n, client.Placement{After: after(n)}); err != nil {
			return err
		}
	}
	_, err := pool.EnqueueGraph(ctx, client.Filing{}, &g)
	return err
}

// startOfChain times the first 2,000 links of a chain. Each waits for the disk, so all of
// a long one would take minutes.
func startOfChain(ctx context.Context, pool *client.Pool, jobs int) (time.Time, error) {
	const timed = 2000
	err := enqueueGraph(ctx, pool, jobs, func(n int) []client.Node { return []client.Node{client.Node(n - 1)}[:min(n, 1)] })
	began := time.Now()
	if err != nil {
		return began, err
	}
	last, err := square.Await(ctx, pool, timed)
	if err == nil && last.Out != (timed-1)*(timed-1) {
		err = fmt.Errorf("a wrong result: %+v", last)
	}
	return began, err
}

// afterOne is the fan as two submissions, the second with Filing.After.
func afterOne(ctx context.Context, pool *client.Pool, jobs int) (began time.Time, err error) {
	began = time.Now()
	if err := pool.PauseQueue(ctx); err != nil { // so that all the others have to wait
		return began, err
	}
	inputs := upTo(jobs)
	first, err := square.Enqueue(ctx, pool, client.Filing{}, inputs[0])
	if err == nil {
		_, err = square.Enqueue(ctx, pool, client.Filing{After: first}, inputs[1:]...)
	}
	if err == nil {
		err = pool.ResumeQueue(ctx)
	}
	if err != nil {
		return began, err
	}
	return began, check(ctx, pool, jobs)
}

func upTo(n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i
	}
	return numbers
}

// schedule leaves jobs that each have their own time, a day or more from now.
func schedule(ctx context.Context, pool *client.Pool, jobs int) (time.Time, error) {
	const perCall = 10_000
	began := time.Now()
	for from := 0; from < jobs; from += perCall {
		var g client.Graph
		for n := from; n < min(from+perCall, jobs); n++ {
			due := began.Add(24*time.Hour + time.Duration(n)*time.Millisecond)
			if _, err := square.AddTo(&g, n, client.Placement{NotBefore: due}); err != nil {
				return began, err
			}
		}
		if _, err := pool.EnqueueGraph(ctx, client.Filing{}, &g); err != nil {
			return began, err
		}
	}
	return began, nil
}

// backOff leaves jobs that have failed once, and wait a day for their next attempt.
func backOff(ctx context.Context, pool *client.Pool, jobs int) (time.Time, error) {
	began := time.Now()
	if _, err := busy.With(client.Options{Attempts: 2}).Enqueue(ctx, pool, client.Filing{}, upTo(jobs)...); err != nil {
		return began, err
	}
	for {
		status, err := pool.Status(ctx)
		if err != nil || status.Scheduled == jobs {
			return began, err
		}
		if len(status.Kept) > 0 || status.Trouble != "" {
			return began, fmt.Errorf("not all jobs can back off: %+v", status)
		}
		time.Sleep(200 * time.Millisecond)
	}
}

// scattered enqueues ten times as many jobs, and selects every tenth.
func scattered(ctx context.Context, pool *client.Pool, jobs int) (selected client.Selection, err error) {
	ids, err := square.Enqueue(ctx, pool, client.Filing{}, upTo(10*jobs)...)
	for i := 0; i < len(ids); i += 10 {
		selected.IDs = append(selected.IDs, ids[i])
	}
	return selected, err
}

func cancelScattered(ctx context.Context, pool *client.Pool, jobs int) (began time.Time, err error) {
	if err := pool.PauseQueue(ctx); err != nil {
		return began, err
	}
	selected, err := scattered(ctx, pool, jobs)
	if err != nil {
		return began, err
	}
	began = time.Now()
	change, err := pool.CancelJobs(ctx, selected)
	return began, requireChanged(change, err, jobs)
}

func retryScattered(ctx context.Context, pool *client.Pool, jobs int) (began time.Time, err error) {
	selected, err := scattered(ctx, pool, jobs)
	if err == nil {
		err = check(ctx, pool, 10*jobs)
	}
	if err != nil {
		return began, err
	}
	began = time.Now()
	change, err := pool.RetryJobs(ctx, selected, nil)
	return began, requireChanged(change, err, jobs)
}

func requireChanged(change client.Change, err error, jobs int) error {
	if err == nil && len(change.Changed) != jobs {
		return fmt.Errorf("%d jobs were changed, not %d", len(change.Changed), jobs)
	}
	return err
}
