package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

func init() { suites["large"] = large }

// large races values that go through shared memory against Python's pools.
func large(b *bench) ([]row, error) {
	l, err := b.libraryPrograms()
	if err != nil {
		return nil, err
	}
	// The daemon's workers are our side's program, which then dials it.
	onDaemon := func(work string) measure {
		return func() (float64, error) {
			program, err := b.build("cmd/bossworker")
			if err != nil {
				return 0, err
			}
			return l.onDaemon(program, work)
		}
	}
	const size = "× its size"
	return []row{
		{work: "1 MiB in and out, 8 in flight", unit: "/s", ours: l.ours("1m"), peers: l.all("1m"), must: 2, aim: 3},
		{work: "64 MiB in and out, 2 in flight", unit: "/s", ours: l.ours("64m"), peers: l.all("64m"), must: 2, aim: 3, rounds: 5},
		{work: "64 MiB as a `Blob`, filled, echoed and compared", unit: "/s", ours: l.ours("64m-blob"), peers: l.all("64m"), must: 12, aim: 25, rounds: 5},
		{work: "256 MiB one way: peak memory of all processes", unit: size, lowerIsBetter: true, ours: l.ours("one-way"), bound: 3.2, rounds: 3},
		{work: "256 MiB one way as a `Blob`: peak memory", unit: size, lowerIsBetter: true, ours: l.ours("one-way-blob"), bound: 1.3, rounds: 3},
		{work: "256 MiB in and out through a daemon, by `Submit`: peak memory", unit: size, lowerIsBetter: true, ours: onDaemon("dialed"), bound: 10, rounds: 1},
		{work: "256 MiB in and out through a daemon, by `Enqueue`: peak memory", unit: size, lowerIsBetter: true, ours: onDaemon("enqueued"), bound: 10, rounds: 1},
		{
			work: "p99 of tiny jobs beside a stream of 100 MiB jobs", unit: "ms", lowerIsBetter: true, ours: l.ours("beside"),
			peers: []peer{{name: "with those in another pool", measure: l.ours("beside-another")}}, must: 0.5,
		},
	}, nil
}

func (l libraryPrograms) onDaemon(bossworker, work string) (float64, error) {
	dir, err := os.MkdirTemp(l.bench.dir, "state")
	if err != nil {
		return 0, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	socket := filepath.Join(dir, "socket")
	daemon := exec.Command(bossworker, "serve", "-j2", "--state", dir, "--socket", socket, "--worker", "exec "+l.pool)
	if err := daemon.Start(); err != nil {
		return 0, err
	}
	defer func() {
		_ = daemon.Process.Signal(syscall.SIGTERM)
		_ = daemon.Wait()
	}()
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat(socket); err == nil {
			return printed("env", "SOCKET="+socket, l.pool, work)()
		}
	}
	return 0, errors.New("the daemon did not start")
}
