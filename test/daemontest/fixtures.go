// Package daemontest has one suite of options and promises for every kind of pool,
// and the tasks and helpers for more tests of daemons. A test binary that uses it
// must call client.Main.
package daemontest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

// A Script tells the task Act what to do, in the order of its fields.
type Script struct {
	Name, Log string // the name is added to the file
	Say       string // on stdout
	Times     int    // if more than once
	Gate      string // a file to wait for, until the job's context ends
	Stderr    string
	// Fault is "fail", "permanent", "later" (retry in an hour), "panic", "kill" or "hang".
	Fault string
	Until int // the attempt from which it has no fault, if set
}

// The tasks.
var (
	// Act follows a script, and returns its name.
	Act    = client.Define("daemontest.act", act)
	Double = client.Define("daemontest.double", func(_ context.Context, n int) (int, error) { return 2 * n, nil })
)

// ErrNoLuck is the error of a script that fails. It is registered.
var ErrNoLuck = errors.New("no luck")

func init() { client.RegisterErrors(ErrNoLuck) }

func act(ctx context.Context, s Script) (string, error) {
	job := client.Job(ctx)
	if err := s.logStart(); err != nil {
		return "", err
	}
	for range max(s.Times, 1) {
		if _, err := io.WriteString(job.Stdout, s.Say); err != nil {
			return "", err
		}
	}
	for s.Gate != "" && ctx.Err() == nil && syscall.Access(s.Gate, 0) != nil {
		time.Sleep(time.Millisecond)
	}
	fmt.Fprint(job.Stderr, s.Stderr)
	if s.Until > 0 && job.Attempt >= s.Until {
		return s.Name, ctx.Err()
	}
	switch s.Fault {
	case "fail":
		return s.Name, ErrNoLuck
	case "permanent":
		return s.Name, client.Permanent(ErrNoLuck)
	case "later":
		return s.Name, client.RetryAfter(ErrNoLuck, time.Hour)
	case "panic":
		panic("oh dear")
	case "kill":
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	case "hang":
		time.Sleep(time.Hour)
	}
	return s.Name, ctx.Err()
}

func (s *Script) logStart() error {
	if s.Log == "" {
		return nil
	}
	file, err := os.OpenFile(s.Log, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = io.WriteString(file, s.Name+"\n")
	return errors.Join(err, file.Close())
}

// A Tracker is a directory through which a test watches and releases its jobs.
type Tracker struct {
	t   testing.TB
	dir string
}

// NewTracker returns a tracker that has seen no job.
func NewTracker(t testing.TB) Tracker { return Tracker{t, t.TempDir()} }

// Job returns a job that records its start.
func (s Tracker) Job(name string) Script { return Script{Name: name, Log: filepath.Join(s.dir, "log")} }

// Gated returns such a job that then waits for Open.
func (s Tracker) Gated(name string) Script {
	job := s.Job(name)
	job.Gate = filepath.Join(s.dir, "gate")
	return job
}

// Faulty returns a job that records its start, and then has a fault.
func (s Tracker) Faulty(name, fault string) Script {
	job := s.Job(name)
	job.Fault = fault
	return job
}

// Open lets gated jobs go on.
func (s Tracker) Open() { Must(s.t, os.WriteFile(filepath.Join(s.dir, "gate"), nil, 0o600)) }

// Starts returns the names of the jobs that have started, in order.
func (s Tracker) Starts() []string {
	text, _ := os.ReadFile(filepath.Join(s.dir, "log"))
	return strings.Fields(string(text))
}

// AwaitStarts waits until there have been n starts.
func (s Tracker) AwaitStarts(n int) {
	s.t.Helper()
	testproc.Until(s.t, fmt.Sprint(n, " starts"), func() bool { return len(s.Starts()) >= n })
}
