// Package resources_test holds the memory budget, the measurements and the search for
// devices against real processes.
package resources_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

const mib = 1 << 20

// A hog takes memory, in its worker or in a command, and keeps it for a moment.
type hog struct {
	MiB     int
	Command bool
	Starts  string // a file to which each start adds a byte
}

var (
	take = client.Define("take", func(ctx context.Context, h hog) (int, error) {
		starts, err := os.OpenFile(h.Starts, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
		if err != nil {
			return 0, err
		}
		defer starts.Close()
		if _, err := starts.WriteString("."); err != nil {
			return 0, err
		}
		if h.Command {
			return h.MiB, client.Command(ctx, os.Args[0], "take", strconv.Itoa(h.MiB)).Run()
		}
		return h.MiB, touch(h.MiB)
	})

	// wait writes the pid of a command that ends when a file exists.
	wait = client.Define("wait", func(ctx context.Context, dir string) (string, error) {
		cmd := client.Command(ctx, "sh", "-c", "echo $$ >pid.new; mv pid.new pid; until [ -e end ]; do sleep 0.01; done")
		cmd.Dir = dir
		return "ended", cmd.Run()
	})

	devices = client.Define("devices", func(ctx context.Context, _ int) ([]string, error) { return client.Job(ctx).GPUs, nil }).
		NeedsBy(func(n int) client.Needs { return client.Needs{GPUs: n} })
)

func touch(size int) error {
	memory, err := syscall.Mmap(-1, 0, size*mib, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	if err != nil {
		return err
	}
	for at := 0; at < len(memory); at += 4096 {
		memory[at] = 1
		if at%mib == 0 {
			time.Sleep(time.Millisecond) // growing is part of the work
		}
	}
	time.Sleep(100 * time.Millisecond)
	return syscall.Munmap(memory)
}

func TestMain(m *testing.M) {
	client.Main()
	if len(os.Args) == 3 && os.Args[1] == "take" {
		size, _ := strconv.Atoi(os.Args[2])
		must(touch(size))
		return
	}
	must(os.Setenv("GORACE", "atexit_sleep_ms=0"))
	self, err := os.Executable()
	must(err)
	os.Args[0] = self
	m.Run()
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func start(t *testing.T, config client.Config) *client.Pool {
	t.Helper()
	pool, err := client.Start(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = pool.Close() })
	return pool
}

func TestJobsThatWouldOutgrowTheBudgetAllEndOKAndStartOnce(t *testing.T) {
	for name, c := range map[string]struct {
		workers, perWorker int
		command            bool
	}{"handlers": {6, 1, false}, "commands that share workers": {2, 3, true}} {
		t.Run(name, func(t *testing.T) {
			pool := start(t, client.Config{Workers: c.workers, Memory: 900 * mib})
			h := hog{MiB: 250, Command: c.command, Starts: filepath.Join(t.TempDir(), "starts")}
			if _, err := take.With(client.Options{PerWorker: c.perWorker}).Map(t.Context(), pool, slices.Repeat([]hog{h}, 8)); err != nil {
				t.Fatal(err)
			}
			starts, _ := os.ReadFile(h.Starts)
			stats, err := pool.Stats()
			if err != nil || len(starts) != 8 || stats.Memory.EverSuspended == 0 {
				t.Errorf("8 jobs started %d times, with %+v (%v)", len(starts), stats.Memory, err)
			}
		})
	}
}

func TestJobLargerThanTheBudgetMatchesErrMemory(t *testing.T) {
	for _, command := range []bool{false, true} {
		pool := start(t, client.Config{Workers: 2, Memory: 400 * mib})
		starts := filepath.Join(t.TempDir(), "starts")
		task := take
		if command {
			task = take.With(client.Options{PerWorker: 2})
		}
		sizes, err := task.Map(t.Context(), pool, []hog{{2000, command, starts}, {10, command, starts}})
		if !errors.Is(err, client.ErrMemory) || sizes[1] != 10 {
			t.Errorf("with a command: %v; got %v and %v", command, sizes, err)
		}
	}
}

func TestResultHasTheMemoryAndCPUTimeOfADescendant(t *testing.T) {
	pool := start(t, client.Config{Workers: 1, Memory: 2000 * mib})
	h := hog{MiB: 200, Command: true, Starts: filepath.Join(t.TempDir(), "starts")}
	for r := range take.InOrder(t.Context(), pool, slices.Values([]hog{h})) {
		if r.Err != nil || r.PeakMemory < 100*mib || r.PeakMemory > 300*mib || r.CPU < 10*time.Millisecond {
			t.Errorf("got %d MiB and %v of CPU time (%v)", r.PeakMemory/mib, r.CPU, r.Err)
		}
	}
}

// suspendedJob returns the pid of a job's command, which Suspend has stopped.
func suspendedJob(t *testing.T, pool *client.Pool, dir string, options client.Options) (job *client.Future[string], pid int, resume func()) {
	t.Helper()
	job = wait.With(options).Submit(t.Context(), pool, dir)
	testproc.Until(t, "the command's start", func() bool {
		text, _ := os.ReadFile(filepath.Join(dir, "pid"))
		pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
		return pid > 0
	})
	resume, err := pool.Suspend()
	if err != nil {
		t.Fatal(err)
	}
	testproc.Until(t, "the command's stop", func() bool {
		// A shell that is stopped during a vfork waits uninterruptibly for its stopped child.
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		return strings.Contains(string(stat), ") T ") || strings.Contains(string(stat), ") D ")
	})
	return job, pid, resume
}

func TestSuspendedJobOutlastsItsTimeout(t *testing.T) {
	const timeout = 3 * time.Second
	for _, perWorker := range []int{1, 2} {
		t.Run(fmt.Sprint(perWorker, " per worker"), func(t *testing.T) {
			t.Parallel()
			dir, pool := t.TempDir(), start(t, client.Config{Workers: 1})
			job, _, resume := suspendedJob(t, pool, dir, client.Options{Timeout: timeout, PerWorker: perWorker})
			must(os.WriteFile(filepath.Join(dir, "end"), nil, 0o600))
			time.Sleep(timeout) // the passing of this time is what is tested
			resume()
			if out, err := job.Wait(t.Context()); err != nil || out != "ended" {
				t.Errorf("got %q and %v", out, err)
			}
		})
	}
}

func TestSuspendedJobDiesWithItsBoss(t *testing.T) {
	pool := start(t, client.Config{Workers: 1})
	stats, err := pool.Stats()
	must(err)
	worker, _ := testproc.Find(t, stats.Workers[0].PID)
	_, pid, _ := suspendedJob(t, pool, t.TempDir(), client.Options{})
	must(syscall.Kill(worker.Parent, syscall.SIGKILL))
	testproc.AwaitDeath(t, pid, worker.PID)
}

func TestDefaultDevices(t *testing.T) {
	dir := t.TempDir()
	must(os.WriteFile(filepath.Join(dir, "nvidia-smi"), []byte(`#!/bin/sh
echo 'GPU 0: Made Up (UUID: GPU-aa)'
echo '  MIG 1g.5gb Device 0: (UUID: MIG-cc)'
echo 'GPU 1: Made Up (UUID: GPU-bb)'
`), 0o700))
	t.Setenv("PATH", dir)
	for visible, want := range map[string]string{"unset": "[GPU-aa GPU-bb]", "3, 5,-1,7": "[3 5]"} {
		t.Setenv("CUDA_VISIBLE_DEVICES", visible)
		if visible == "unset" {
			must(os.Unsetenv("CUDA_VISIBLE_DEVICES"))
		}
		got, err := devices.Map(t.Context(), start(t, client.Config{Workers: 1}), []int{2, 3})
		if fmt.Sprint(got[0]) != want || !errors.Is(err, client.ErrUnsatisfiable) {
			t.Errorf("with CUDA_VISIBLE_DEVICES %s, got %v and %v", visible, got, err)
		}
	}
}
