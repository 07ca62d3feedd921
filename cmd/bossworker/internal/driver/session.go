package driver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"syscall"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver/report"
)

const (
	// FirstBackoff is the pause before a second attempt; it doubles from there.
	FirstBackoff = 100 * time.Millisecond
	// exitDelay is how long after its jobs' grace an interrupted program may go
	// on writing results.
	exitDelay = 5 * time.Second
)

// PoolConfig is what a command asks of its pool.
type PoolConfig struct {
	// Workers is the number of worker processes; zero chooses it from -j.
	Workers int
	// Grace is what a stopped handler needs to clean up; zero is the client's default.
	Grace time.Duration
	// FitMemory delays the starts of jobs that would not fit the machine's memory.
	FitMemory bool
	// These are client.Config's.
	Locals                    []client.LocalConfig
	StartTimeout, StopTimeout time.Duration
	// Dial, if set, gives a pool on a daemon, to which the other fields do not apply.
	// There each job has a worker to itself, and a -j of 0 sets no limit.
	Dial func() (*client.Pool, error)
}

// Session owns a command's pool, signals, stdout and stderr.
type Session struct {
	flags          *Flags
	pool           *client.Pool
	workers        int // 0 on a daemon
	console        *console
	ctx            context.Context
	stop           context.CancelCauseFunc
	releaseSignals func()
	releaseSuspend func()
}

// Open starts a session, which the caller must Close.
func Open(flags *Flags, config PoolConfig) (*Session, error) {
	if flags.Report != "" {
		if err := report.Check(flags.Report); err != nil {
			return nil, err
		}
	}
	if config.Dial != nil && (flags.Pool.MemoryBudget != 0 || flags.Pool.GPUs != nil) {
		return nil, errors.New("--memory-budget and --gpu-ids describe a pool; for a daemon, give them to bossworker serve")
	}
	s := &Session{flags: flags, workers: config.Workers}
	if s.workers == 0 && config.Dial == nil {
		s.workers = workersFor(flags.Jobs)
	}
	s.ctx, s.stop = context.WithCancelCause(context.Background())
	s.console = newConsole(s.stop)

	var err error
	if config.Dial != nil {
		s.pool, err = config.Dial()
	} else {
		memory := flags.Pool.MemoryBudget
		if memory == 0 && config.FitMemory {
			memory = client.AvailableMemory
		}
		s.pool, err = client.Start(client.Config{
			Workers: s.workers, Grace: config.Grace, Locals: config.Locals,
			StartTimeout: config.StartTimeout, StopTimeout: config.StopTimeout, Memory: memory, GPUs: flags.Pool.GPUs,
		})
	}
	if err != nil {
		return nil, err
	}
	s.releaseSignals = catchSignals(config.Grace+exitDelay, s.stop, func() { _ = s.pool.Close() })
	s.releaseSuspend = s.catchSuspend()
	return s, nil
}

// Shutdown waits until stopped jobs have used their grace, and ends the pool.
func (s *Session) Shutdown() error { return s.pool.Shutdown(context.Background()) }

// Close calls Shutdown, and ends the session.
func (s *Session) Close() {
	_ = s.console.flush() // a failure has been reported to s.stop
	_ = s.Shutdown()      // every result is in; nothing is left to lose
	s.releaseSuspend()
	s.releaseSignals()
	s.stop(nil)
}

// Context ends at the first signal, failed write or call of Fail. Its cause is
// the error that the command should return.
func (s *Session) Context() context.Context { return s.ctx }

// Fail stops the run for a fault of the program's own, such as a full disk.
func (s *Session) Fail(err error) { s.stop(err) }

// Stdout may be written while the progress bar shows. A failed write stops the run.
func (s *Session) Stdout() io.Writer { return &s.console.stdout }

// BufferStdout makes many tiny writes to Stdout cheap. They are passed on within a
// millisecond, and before any write to Stderr, entry in the job log or summary.
func (s *Session) BufferStdout() { s.console.bufferStdout() }

// Stderr is like Stdout.
func (s *Session) Stderr() io.Writer { return &s.console.stderr }

// Options are the flags as options for a task, or for one step of a chain.
func (s *Session) Options(step string) client.Options {
	f := s.flags
	options := client.Options{
		Timeout: f.Timeout, Attempts: f.Attempts, Backoff: FirstBackoff, FailFast: f.FailFast,
		Rate: f.Rate.For(step),
	}
	if s.workers == 0 {
		options.Concurrency = f.Jobs
		if f.FailFast && f.Jobs == 0 {
			options.Concurrency = maxJobs // for the reason below
		}
		return options
	}
	options.PerWorker = ceilDiv(f.Jobs, s.workers)
	// Where the number of workers is the limit, the boss can send jobs ahead,
	// but a worker would then start one before the boss knew of a failure.
	if f.Jobs != s.workers || f.FailFast || f.Weighted {
		options.Concurrency = f.Jobs
	}
	return options
}

// stats are zero if the boss has died, which shows in the results.
func (s *Session) stats() client.Stats {
	stats, _ := s.pool.Stats()
	return stats
}

// memoryNotes say whether memory has held jobs back, in a pool of our own.
func (s *Session) memoryNotes() []string {
	const worthSaying = 500 * time.Millisecond
	if s.workers == 0 {
		return nil
	}
	stats := s.stats()
	var notes []string
	if stats.Memory.ShortFor >= worthSaying {
		notes = append(notes, fmt.Sprint("jobs waited for memory for ", rounded(stats.Memory.ShortFor)))
	}
	if stats.Memory.EverSuspended > 0 {
		notes = append(notes, fmt.Sprint(stats.Memory.EverSuspended, " had to be suspended for memory"))
	}
	return notes
}

// Summarize writes the closing summary, unless the run is one to keep quiet about.
func (s *Session) Summarize(o *Outcome) { s.console.summarize(o, s.flags.Quiet) }

func (c *console) summarize(o *Outcome, quiet bool) {
	code, fault := ExitCode(o.Err())
	if code == 0 && quiet || code == errStdoutClosed.Code || fault && o.Total == 0 {
		return
	}
	c.say(o.summary(c.colors))
}

// workersFor gives a few jobs a worker each, so that they share no fate;
// many share, so that -j 500 does not cost 500 processes.
func workersFor(jobs int) int {
	cpus := runtime.GOMAXPROCS(0)
	if jobs <= max(cpus, 8) {
		return jobs
	}
	return max(cpus, ceilDiv(jobs, maxPerWorker()))
}

// maxPerWorker keeps a worker's threads and descriptors in bounds. A command
// holds six descriptors while it starts.
func maxPerWorker() int {
	files := syscall.Rlimit{Cur: 256}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files)
	return max(1, int(min(files.Cur/8, 250)))
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// InCluster reports whether the jobs may run on other machines.
func (s *Session) InCluster() bool { return s.pool.InCluster() }
