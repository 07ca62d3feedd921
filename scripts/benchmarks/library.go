package main

import (
	"fmt"
	"os/exec"
)

func init() { suites["library"] = library }

const pythonPools = "scripts/benchmarks/peers/pools.py"

// libraryPrograms are the contenders of the library's suites. Our side is a program of
// its own, so that its workers link only what they need.
type libraryPrograms struct {
	bench *bench
	pool  string
}

func (b *bench) libraryPrograms() (libraryPrograms, error) {
	version, err := output(exec.Command(b.python, pythonPools, "version"))
	if err != nil {
		return libraryPrograms{}, fmt.Errorf("give -python one that has pebble and mpire: %w", err)
	}
	fmt.Printf("Peers: %s\n\n", version)
	pool, err := b.build("scripts/benchmarks/pool")
	return libraryPrograms{b, pool}, err
}

func (l libraryPrograms) ours(work string) measure { return printed(l.pool, work) }

func (l libraryPrograms) python(work string, pools ...string) (peers []peer) {
	for _, pool := range pools {
		peers = append(peers, peer{name: pool, measure: printed(l.bench.python, pythonPools, work, pool)})
	}
	return peers
}

func (l libraryPrograms) all(work string) []peer {
	return l.python(work, "Pool", "ProcessPoolExecutor", "pebble", "mpire")
}

// library races the client package, with two workers, against Python's pools.
func library(b *bench) ([]row, error) {
	l, err := b.libraryPrograms()
	if err != nil {
		return nil, err
	}
	plugin, err := b.build("scripts/benchmarks/unary")
	if err != nil {
		return nil, err
	}
	ours, python, all := l.ours, l.python, l.all
	// It has no boss, timeout or supervision, so it is no pool.
	unary := func(work string) peer {
		return peer{name: "unary go-plugin", measure: printed(plugin, work), reference: true}
	}
	return []row{
		{work: "tiny jobs through `AsCompleted`", unit: "/s", ours: ours("completed"), peers: append(all("completed"), unary("completed")), must: 15, aim: 30},
		{work: "tiny jobs through `Map`", unit: "/s", ours: ours("map"), peers: all("map"), must: 1.5, aim: 2},
		{work: "tiny jobs through `Group`", unit: "/s", ours: ours("group"), peers: python("completed", "Pool"), must: 8, aim: 15},
		{work: "tiny jobs through `Submit`, 100 × 100 futures", unit: "/s", ours: ours("submit"), peers: python("completed", "Pool"), must: 8, aim: 15},
		{work: "one job there and back", unit: "µs", lowerIsBetter: true, ours: ours("trip"), peers: append(all("trip"), unary("trip")), must: 1.5, aim: 2},
		{work: "records of 300 bytes, with a time, a list and a map, through `Map`", unit: "/s", ours: ours("records"), peers: python("records", "Pool"), must: 2, aim: 3},
		{work: "every tenth job kills its worker", unit: "/s", ours: ours("crash"), peers: python("crash", "pebble"), must: 16, aim: 20},
		{work: "lateness of a timeout's result", unit: "ms", lowerIsBetter: true, ours: ours("late"), peers: python("late", "pebble"), must: 20, aim: 100},
		{work: "start, one job, stop", unit: "ms", lowerIsBetter: true, ours: ours("start"), peers: append(all("start"), python("start", "forkserver")...), must: 1, aim: 2},
		{
			work: "start, one job, stop, against the least that Go allows", unit: "ms", lowerIsBetter: true, ours: ours("start"),
			peers: []peer{{name: "starting the binary three times at once", measure: ours("start-bare")}}, must: 1 / 1.4, aim: 1 / 1.1,
		},
		{work: "jobs of 1 ms of CPU, against plain goroutines", unit: "%", ours: ours("cpu"), bound: 95},
		{work: "a mix of 10 µs and 100 ms jobs, past the ideal schedule", unit: "%", lowerIsBetter: true, ours: ours("mix"), bound: 5},
		{work: "10,000 jobs that wait 1 s, with `PerWorker`: time", unit: "s", lowerIsBetter: true, ours: ours("waiting"), bound: 1.5},
		{work: "10,000 jobs that wait 1 s: peak memory of all processes", unit: "MB", lowerIsBetter: true, ours: ours("waiting-memory"), bound: 300},
		{work: "an idle pool: CPU time in 2 s", unit: "ms", lowerIsBetter: true, ours: ours("idle-cpu"), rounds: 3},
		{work: "an idle worker: private memory", unit: "MB", lowerIsBetter: true, ours: ours("idle-memory"), bound: 4},
		{work: "1 million lazy jobs: time for each", unit: "ns", lowerIsBetter: true, ours: ours("lazy-1")},
		{work: "10 million lazy jobs: time for each", unit: "ns", lowerIsBetter: true, ours: ours("lazy-10"), rounds: 3},
		{work: "1 million lazy jobs: peak memory of all processes", unit: "MB", lowerIsBetter: true, ours: ours("lazy-memory-1")},
		{work: "10 million lazy jobs: peak memory of all processes", unit: "MB", lowerIsBetter: true, ours: ours("lazy-memory-10"), rounds: 3},
		{work: "200 workers: start, 2,000 jobs that wait 10 ms, stop", unit: "s", lowerIsBetter: true, ours: ours("many"), rounds: 3},
	}, nil
}
