package client

import (
	"context"
	"errors"
	"time"
)

var (
	// ErrNoQueue means that a pool came from Start, and so has no durable queue.
	ErrNoQueue = errors.New("the pool has no queue; Dial a daemon")
	// ErrUnknownJob means that an id was never given out, or that its job has expired
	// or was removed.
	ErrUnknownJob = errors.New("unknown job")
	// ErrDependency means that a job was skipped because one that it waited for was not ok.
	ErrDependency = errors.New("a job that it waited for was not ok")
)

// A JobID names an enqueued job. A daemon never gives one out twice.
type JobID uint64

// A Filing says how a submission is kept, and when its jobs may start.
type Filing struct {
	// Key makes it safe to submit again: for as long as jobs with this key are
	// kept, Enqueue returns their ids and adds nothing. At most 1 KiB.
	Key string
	// Label is what lists call the jobs, and what a [Filter] selects them by. At most 4 KiB.
	Label string
	// Private inputs are never shown, and each is erased when its job ends. Such a
	// job cannot be retried.
	Private bool
	// Secret is a struct or a map whose fields are set in each input when its job
	// starts. It is stored once, never shown, and erased when the jobs have ended.
	Secret any
	// WholeOutput keeps all that the jobs write, whatever the daemon's limit.
	WholeOutput bool
	// After are jobs that must be ok first. If one is not, these are skipped with
	// [ErrDependency]. AfterEnd are jobs that must only have ended.
	After, AfterEnd []JobID
	// NotBefore is the earliest start, by the daemon's clock.
	NotBefore time.Time
}

// Enqueue hands jobs to a daemon for good: they outlive ctx, the pool and the
// daemon's process. It returns their ids once all are on disk; that takes a sync,
// so pass many inputs at a time (up to 256 MiB), or call it from many goroutines.
// After an error none was accepted, unless it came from ctx, matches [ErrClosed],
// or says that a cluster has not confirmed them: a Key settles that.
//
// Concurrency and Rate hold across all enqueued jobs of the task's name.
func (t Task[In, Out]) Enqueue(ctx context.Context, p *Pool, filing Filing, inputs ...In) ([]JobID, error) {
	var g Graph
	if _, err := g.sectionFor(t.plan, ""); err != nil { // so that even with no input, the task is checked
		return nil, err
	}
	for i := range inputs {
		if _, err := t.addTo(&g, &inputs[i], &Placement{}); err != nil {
			return nil, err
		}
	}
	receipt, err := p.EnqueueGraph(ctx, filing, &g)
	return receipt.IDs, err
}
