package client

import (
	"context"
	"io"
	"os/exec"
	"time"

	"github.com/bossworker/bossworker/worker"
)

// JobInfo is what a handler can know about its job.
type JobInfo struct {
	// ID is unique in the pool, and stays the same across attempts and steps.
	ID uint64
	// Attempt counts from 1. So does Slot, which is the worker's place in the pool;
	// under PerWorker it is the lowest number that no other running job of the task has.
	Attempt, Slot int
	// Stdout and Stderr stream to the submitter; see [Task.OnOutput]. What Write
	// has accepted arrives even if the job then crashes or times out. Write blocks
	// while the submitter is behind, and soon fails once the job's context has ended.
	Stdout, Stderr io.Writer
	// GPUs are the ids of the devices that the job has to itself; see [Needs].
	GPUs []string

	info worker.Info
}

// Job describes the job that ctx belongs to. In a hook, it has the worker's Slot. There
// and under [Task.Call], the streams are the process's own.
func Job(ctx context.Context) JobInfo {
	i := worker.JobInfo(ctx)
	return JobInfo{ID: i.ID, Attempt: i.Attempt, Slot: i.Slot, Stdout: i.Stdout, Stderr: i.Stderr, GPUs: i.GPUs, info: i}
}

// Retire has this job's worker replaced, as when a library in it is no longer to be
// trusted. The job goes on, and so do any that share the worker, but no other starts there.
func (j JobInfo) Retire() { j.info.Retire() }

// Heartbeat says that the job is making progress, and so has its StallTimeout count
// from now. It is cheap enough for an inner loop.
func (j JobInfo) Heartbeat() { j.info.Heartbeat() }

// Untimed is for set-up that must be done inside a job, such as restarting a helper
// program. The job's Timeout does not run while fn does, and then counts from zero, as
// do its result's Start and Duration. Under PerWorker, or outside a job, it only calls fn.
func Untimed(ctx context.Context, fn func(context.Context) error) error {
	return worker.Untimed(ctx, fn)
}

// Command is [exec.CommandContext] for a command that dies with its job,
// descendants and all. If the job is ok, a daemon that a finished command left
// behind is spared.
//
// The command has a process group of its own, and a variable in Env by which its
// descendants are found: add to Env and SysProcAttr, and do not replace them.
func Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	return worker.Command(ctx, name, args...)
}

// Permanent marks a handler's error as not worth another attempt. Nil stays nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &worker.Advice{Err: err, Permanent: true}
}

// RetryAfter makes the next attempt, if one remains, wait at least d. Nil stays nil.
func RetryAfter(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return &worker.Advice{Err: err, After: d}
}

// Throttle is RetryAfter for the job's whole key (see [Task.KeyBy]), as when a server
// answers "too many requests". No job of the task with that key starts for d, and
// afterwards they start at a lower rate, which recovers as they succeed. The job runs
// again without using up Attempts, so its handler must decide when to give up.
// Nil stays nil.
func Throttle(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return &worker.Advice{Err: err, After: d, Throttle: true}
}
