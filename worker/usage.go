package worker

import (
	"context"
	"encoding/binary"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/bossworker/bossworker/internal/ledger"
	"github.com/bossworker/bossworker/internal/process"
)

// A job that takes less time than this is not measured, so that it pays nothing.
const measuredFrom = 5 * time.Millisecond

// usage is what a job has used.
type usage struct {
	cpu        time.Duration
	peakMemory int64
}

// A meter measures the jobs that have the worker to themselves. It is read at least
// every measuredFrom while they run, so earlier jobs add no more than that to one's
// figure. It belongs to the runner's goroutine.
type meter struct {
	readAt time.Duration
	cpu    time.Duration
}

// read returns the CPU time that the worker, and the children that it has waited for,
// have used since the last call.
func (m *meter) read(now time.Duration) time.Duration {
	var own, children syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &own) // these cannot fail
	_ = syscall.Getrusage(syscall.RUSAGE_CHILDREN, &children)
	before := m.cpu
	m.readAt, m.cpu = now, cpuTime(&own)+cpuTime(&children)
	return m.cpu - before
}

func cpuTime(r *syscall.Rusage) time.Duration {
	return time.Duration(r.Utime.Nano() + r.Stime.Nano())
}

func largestSize(r *syscall.Rusage) int64 {
	if runtime.GOOS == "darwin" {
		return r.Maxrss
	}
	return r.Maxrss << 10
}

// CountUsage says that all of a job's work was done by one command, which has been
// waited for and has used so much.
func CountUsage(ctx context.Context, command *syscall.Rusage) {
	j, inJob := ctx.Value(jobKey{}).(*job)
	if !inJob {
		return
	}
	used := &usage{cpu: cpuTime(command)}
	// A new process inherits the figure of its parent, so only a greater one is its own.
	var own syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &own)
	if command.Maxrss > own.Maxrss {
		used.peakMemory = largestSize(command)
	}
	j.state().commands.usage.Store(used)
}

// reportUsage comes just before a job's result is recorded.
func (w *worker) reportUsage(j *job, now time.Duration) {
	var used *usage
	if s := j.live.Load(); s != nil {
		used = s.commands.usage.Load()
	}
	if meter := &w.runner.meter; !j.assignment.Shared && now-meter.readAt >= measuredFrom {
		cpu := meter.read(now)
		if used == nil && now-j.start >= measuredFrom {
			used = &usage{cpu: cpu, peakMemory: process.Resident(os.Getpid())}
		}
	}
	if used != nil {
		peak := binary.LittleEndian.AppendUint64(nil, uint64(used.peakMemory))
		w.reporter.record(&ledger.Record{Kind: ledger.Usage, Number: j.number, Start: j.start, Duration: used.cpu, Body: peak})
	}
}
