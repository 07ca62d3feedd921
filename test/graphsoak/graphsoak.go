// Package graphsoak runs a random graph of jobs under random controls, while its
// caller kills daemons or servers, and checks the order of the jobs' starts.
//
// The jobs and the controls add lines to one file that the product knows nothing of,
// so the order of its lines is the order of events. A program that uses this package
// must call client.Main.
package graphsoak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/bossworker/bossworker/client"
)

// A job is the input of the task, and what the round knows of it.
type job struct {
	Log             string
	Number          int
	Sleep           time.Duration
	FailsUntil      string // a file; the job fails while that is missing
	After, AfterEnd []client.Node
	NotBefore       time.Time
}

var task = client.Define("graphsoak", func(_ context.Context, j job) (int, error) {
	if err := note(j.Log, started, j.Number); err != nil {
		return 0, err
	}
	time.Sleep(j.Sleep)
	if _, err := os.Stat(j.FailsUntil); j.FailsUntil != "" && err != nil {
		return 0, err
	}
	return j.Number, note(j.Log, succeeded, j.Number)
})

// A Round is one graph.
type Round struct {
	// Dir is an empty directory. Its name is also the jobs' key and label.
	Dir            string
	Random         *rand.Rand
	Jobs, Controls int
	// Pool returns a pool on some daemon. A call that fails is repeated with the next.
	Pool func() *client.Pool

	jobs []job
	ids  []client.JobID
}

// Run submits the graph, applies the controls and waits for every job. It returns how
// many ended in each way, and an error for each promise that was broken.
func (r *Round) Run(ctx context.Context) (map[client.Status]int, error) {
	graph, err := r.draw()
	if err != nil {
		return nil, err
	}
	err = r.repeat(ctx, func(pool *client.Pool) error {
		receipt, err := pool.EnqueueGraph(ctx, client.Filing{Key: r.Dir, Label: r.Dir}, graph)
		r.ids = receipt.IDs
		return err
	})
	for i := 0; i < r.Controls && err == nil; i++ {
		time.Sleep(r.duration(10 * time.Millisecond))
		if i == r.Controls/2 {
			err = os.WriteFile(r.cure(), nil, 0o600)
		}
		if err == nil {
			err = r.control(ctx)
		}
	}
	if err == nil {
		err = r.resume(ctx, r.numbers())
	}
	if err != nil {
		return nil, err
	}
	records, err := r.find(ctx, true)
	if err != nil {
		return nil, r.stranded(err)
	}
	return r.check(records)
}

func (r *Round) log() string  { return filepath.Join(r.Dir, "log") }
func (r *Round) cure() string { return filepath.Join(r.Dir, "cure") }

func (r *Round) duration(most time.Duration) time.Duration {
	return time.Duration(r.Random.Int64N(int64(most)))
}

func (r *Round) draw() (*client.Graph, error) {
	var graph client.Graph
	for n := range r.Jobs {
		j := job{Log: r.log(), Number: n}
		for range min(n, r.Random.IntN(3)) {
			earlier := client.Node(n - 1 - r.Random.IntN(min(n, 30)))
			if r.Random.IntN(4) == 0 {
				j.AfterEnd = append(j.AfterEnd, earlier)
			} else {
				j.After = append(j.After, earlier)
			}
		}
		switch r.Random.IntN(30) {
		case 0:
			j.FailsUntil = r.cure()
		case 1, 2:
			j.NotBefore = time.Now().Add(r.duration(300 * time.Millisecond))
		case 3, 4, 5, 6, 7, 8:
			j.Sleep = r.duration(20 * time.Millisecond)
		}
		r.jobs = append(r.jobs, j)
		if _, err := task.AddTo(&graph, j, client.Placement{After: j.After, AfterEnd: j.AfterEnd, NotBefore: j.NotBefore}); err != nil {
			return nil, err
		}
	}
	return &graph, nil
}

// repeat makes a call until it succeeds, or ctx ends.
func (r *Round) repeat(ctx context.Context, call func(*client.Pool) error) error {
	for {
		err := call(r.Pool())
		if err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// find returns the records of the jobs that are kept, by their numbers.
func (r *Round) find(ctx context.Context, wait bool) (records map[int]client.Record, err error) {
	err = r.repeat(ctx, func(pool *client.Pool) error {
		records = map[int]client.Record{}
		for record, err := range pool.Find(ctx, client.Query{Filter: client.Filter{Labels: []string{r.Dir}}, Wait: wait}) {
			if err != nil {
				return err
			}
			records[int(record.ID-r.ids[0])] = record
		}
		return nil
	})
	return records, err
}

// stranded adds to the error of a wait the first jobs that have not ended.
func (r *Round) stranded(err error) error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	records, _ := r.find(ctx, false) // without them there is still the error
	errs := []error{err}
	for _, n := range r.numbers() {
		if record, kept := records[n]; kept && record.State != client.Ended && len(errs) < 5 {
			errs = append(errs, fmt.Errorf("job %d is stranded: %v, awaiting %v", record.ID, record.State, record.Awaited))
		}
	}
	return errors.Join(errs...)
}

func (r *Round) numbers() []int {
	all := make([]int, r.Jobs)
	for n := range all {
		all[n] = n
	}
	return all
}

// pick returns up to most of the jobs that fit.
func (r *Round) pick(records map[int]client.Record, most int, fits func(client.Record) bool) []int {
	fitting := slices.DeleteFunc(r.Random.Perm(r.Jobs), func(n int) bool {
		record, kept := records[n]
		return !kept || !fits(record)
	})
	return fitting[:min(len(fitting), most)]
}
