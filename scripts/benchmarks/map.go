package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

func init() { suites["map"] = mapSuite }

const (
	pythonJobs = "scripts/benchmarks/peers/map_jobs.py"
	pythonPool = "scripts/benchmarks/peers/map_pools.py"
)

// mapSuite races `bossworker map` against Python's pools and xargs, on two workers.
// Each job doubles a number, and each time is that of the whole program.
func mapSuite(b *bench) ([]row, error) {
	program, err := b.build("cmd/bossworker")
	if err != nil {
		return nil, err
	}
	perlJobs := filepath.Join(b.dir, "jobs.pl")
	if err := os.WriteFile(perlJobs, []byte("sub double { 2 * $_[0] }\n"), 0o600); err != nil {
		return nil, err
	}
	ours := func(args ...string) []string {
		return append([]string{program, "map", "-q", "-j2", "--timeout", "10"}, args...)
	}
	call := func(function string) []string {
		return ours("--interpreter", b.python, "--call", pythonJobs+":"+function)
	}
	many, some, few := doubling{jobs: 200_000}, doubling{jobs: 30_000}, doubling{jobs: 1000}
	crashing, fewCrashing := doubling{jobs: 1000, tenthDies: true}, doubling{jobs: 200, tenthDies: true}

	byLines, byCall := many.rate(ours(b.python, pythonJobs)), many.rate(call("double"))
	pebble := []peer{{name: "pebble", measure: some.rate([]string{b.python, pythonPool, "pebble"})}}
	pool := []peer{{name: "`imap_unordered`", measure: doubling{jobs: 60_000}.rate([]string{b.python, pythonPool, "pool"})}}
	perl := []peer{{name: "xargs", measure: few.rate([]string{"xargs", "-P2", "-n1", "perl", "-le", "print 2 * $ARGV[0]"})}}
	python := []peer{{name: "xargs", measure: fewCrashing.rate([]string{"xargs", "-P2", "-n1", b.python, pythonJobs, "die"})}}
	return []row{
		{work: "tiny Python jobs by lines, against pebble", unit: "/s", ours: byLines, peers: pebble, must: 3, aim: 5},
		{work: "tiny Python jobs by `--call`, against pebble", unit: "/s", ours: byCall, peers: pebble, must: 3, aim: 5},
		{work: "tiny Python jobs by lines, against `multiprocessing`", unit: "/s", ours: byLines, peers: pool, must: 1, aim: 2},
		{work: "tiny Python jobs by `--call`, against `multiprocessing`", unit: "/s", ours: byCall, peers: pool, must: 1, aim: 2},
		{work: "tiny Perl jobs by lines", unit: "/s", ours: many.rate(ours("perl", "-lne", "BEGIN { $| = 1 } print 2 * $_")), peers: perl, must: 60, aim: 120},
		{work: "tiny Perl jobs by `--call`", unit: "/s", ours: many.rate(ours("--call", perlJobs+":double")), peers: perl, must: 60, aim: 120},
		{work: "every tenth Python job segfaults, by lines", unit: "/s", ours: crashing.rate(ours(b.python, pythonJobs, "die")), peers: python, must: 5, aim: 9},
		{work: "every tenth Python job segfaults, by `--call`", unit: "/s", ours: crashing.rate(call("double_or_die")), peers: python, must: 5, aim: 9},
		{work: "Python jobs through `serve --call` and `submit --task --wait`", unit: "/s", ours: b.servedRate(program, many), must: 0.3, aim: 0.7,
			peers: []peer{{name: "`map --call`", measure: many.rate(slices.Insert(call("double_value"), 2, "--json-input"))}}},
	}, nil
}

// A doubling is the numbers from 0 as jobs, each of which must be doubled once.
type doubling struct {
	jobs      int
	tenthDies bool
}

func (d doubling) rate(argv []string) measure {
	return func() (float64, error) {
		var input []byte
		for n := range int64(d.jobs) {
			input = append(strconv.AppendInt(input, n, 10), '\n')
		}
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Stdin = strings.NewReader(string(input))
		start := time.Now()
		out, err := cmd.Output()
		elapsed := time.Since(start)
		exit, failed := errors.AsType[*exec.ExitError](err)
		if failed && !d.tenthDies {
			return 0, fmt.Errorf("%s: %w\n%s", cmd, err, exit.Stderr)
		}
		if !failed && err != nil {
			return 0, err
		}
		return float64(d.jobs) / elapsed.Seconds(), d.check(string(out))
	}
}

func (d doubling) check(out string) error {
	seen, answers, wanted := map[string]int{}, strings.Fields(out), 0
	for _, answer := range answers {
		seen[answer]++
	}
	for n := range d.jobs {
		if d.tenthDies && n%10 == 9 {
			continue
		}
		wanted++
		if times := seen[strconv.Itoa(2*n)]; times != 1 {
			return fmt.Errorf("%d was doubled %d times", n, times)
		}
	}
	if len(answers) != wanted {
		return fmt.Errorf("got %d answers, want %d", len(answers), wanted)
	}
	return nil
}

// servedRate runs the jobs through a new daemon, whose start is not counted.
func (b *bench) servedRate(program string, d doubling) measure {
	return func() (float64, error) {
		state, err := os.MkdirTemp(b.dir, "state")
		if err != nil {
			return 0, err
		}
		defer func() { _ = os.RemoveAll(state) }()
		socket := filepath.Join(state, "socket")
		serve := exec.Command(program, "serve", "-j2", "--state", state, "--socket", socket, "--interpreter", b.python, "--call", pythonJobs+":double_value")
		stderr, err := serve.StderrPipe()
		if err == nil {
			err = serve.Start()
		}
		if err != nil {
			return 0, err
		}
		defer func() {
			_ = serve.Process.Kill()
			_ = serve.Wait()
		}()
		log := bufio.NewReader(stderr)
		if line, _ := log.ReadString('\n'); !strings.Contains(line, "msg=listening") {
			return 0, fmt.Errorf("the daemon did not start: %s", line)
		}
		go func() { _, _ = io.Copy(io.Discard, log) }()
		return d.rate([]string{program, "submit", "--socket", socket, "--timeout", "10", "--task", "double_value", "--wait"})()
	}
}
