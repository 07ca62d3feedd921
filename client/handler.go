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
	// while the submitter is behind, and fails once the job's context has ended.
	Stdout, Stderr io.Writer
}

// Job describes the job that ctx belongs to. Under [Task.Call], the streams are
// the process's own.
func Job(ctx context.Context) JobInfo { return JobInfo(worker.JobInfo(ctx)) }

// Command is [exec.CommandContext] for a command that dies with its job,
// descendants and all. If the job is ok, a daemon that a finished command left
// behind is spared.
//
// The command has a process group of its own, and a mark in Env by which its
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
