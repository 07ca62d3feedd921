// Soaker runs jobs through bossworker while it injects faults, and holds what comes
// back against the eight promises. docs/reliability.md has the method.
//
// Jobs note their own starts in a file that the product knows nothing of (record.go),
// calls and faults are drawn from a seed (call.go, faults.go), and the checker
// (check.go, result.go, usage.go) judges each result and each process by those two.
package main

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testnats"
)

// A target is one of the product's interfaces.
type target struct {
	soak func(*soak, quota) error
	// The target's shares of the quota. Those of all targets add up to 1.
	jobs, faults float64
}

var targets = map[string]target{
	"library": {(*soak).soakLibrary, 0.8533, 0.53},
	"run":     {(*soak).soakRun, 0.0002, 0.04},
	"map":     {(*soak).soakMap, 0.005, 0.06},
	"daemon":  {(*soak).soakDaemon, 0.14, 0.22},
	"disk":    {(*soak).soakFullDisk, 0.001, 0.02},
	"cluster": {(*soak).soakCluster, 0.0005, 0.13},
}

func main() {
	client.Main()
	testnats.Main()
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) == 2 && args[0] == "job" {
		return workAsCommand(args[1])
	}
	if len(args) == 1 && args[0] == "lines" {
		return workAsLines()
	}
	s := &soak{log: os.Stdout, figures: newFigures(), startedAt: time.Now()}
	var q quota
	flags := flag.NewFlagSet("soak", flag.ExitOnError)
	flags.Uint64Var(&s.seed, "seed", 1, "the seed of all calls and faults")
	flags.IntVar(&q.jobs, "jobs", 1_000_000, "the least number of jobs; each target takes a fixed share")
	flags.IntVar(&q.faults, "faults", 1000, "likewise for faults; with 0, no signal is sent under load")
	flags.DurationVar(&s.interval, "interval", 12*time.Millisecond, "the mean time between faults")
	flags.StringVar(&s.bossworker, "bossworker", "bossworker", "the program whose `run` and map are tested")
	slack := flags.Duration("slack", 3*time.Second, "what a busy machine may add to any time limit")
	names := flags.String("targets", "library,run,map,daemon,disk,cluster", "what to soak")
	_ = flags.Parse(args)

	if err := s.prepare(q, *slack); err != nil {
		return errors.Join(err, os.RemoveAll(s.dir))
	}
	finish := sync.OnceValue(s.finish)
	s.giveUp = func() {
		fmt.Fprintln(os.Stderr, finish())
		os.Exit(1)
	}
	go s.watch(10 * max(*slack, electionSlack))
	go func() {
		for range time.Tick(250 * time.Millisecond) {
			s.measureAll()
		}
	}()
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, os.Interrupt, syscall.SIGTERM)
	go func() {
		s.broken(incomplete, "ended by the signal %q", <-interrupted)
		s.giveUp()
	}()
	for name := range strings.SplitSeq(*names, ",") {
		if s.violationsSoFar() != nil {
			break
		}
		if err := s.runTarget(name, q); err != nil {
			s.broken(incomplete, "%s: %v", name, err)
		}
	}
	return finish()
}

func (s *soak) runTarget(name string, all quota) error {
	t, known := targets[name]
	if !known {
		return errors.New("there is no such target")
	}
	share := func(n int, of float64) int { return int(math.Ceil(float64(n) * of)) }
	q := quota{share(all.jobs, t.jobs), share(all.faults, t.faults)}
	s.largestCall = min(max(q.jobs/10, 50), 80_000)
	s.logf("%s, seed %d: %d jobs and %d faults", name, s.seed, q.jobs, q.faults)
	s.figures.begin(name)
	defer s.noteTotals()
	return t.soak(s, q)
}

// prepare makes the record, and gives the product a TMPDIR that nothing else uses.
func (s *soak) prepare(q quota, slack time.Duration) (err error) {
	if err := adoptOrphans(); err != nil {
		return err
	}
	// Given a long TMPDIR, the product would put its sockets elsewhere.
	s.dir, err = os.MkdirTemp("/tmp", "soak")
	if err != nil {
		return err
	}
	s.tmp = filepath.Join(s.dir, "tmp")
	path := filepath.Join(s.dir, "record")
	r, err := createRecord(path, 8*q.jobs+20_000*q.faults+4<<20)
	s.checker = newChecker(r, slack)
	return errors.Join(err, os.Mkdir(s.tmp, 0o700), os.Setenv("TMPDIR", s.tmp), os.Setenv(recordVariable, path))
}

// noteTotals brings the figures up to date, and returns their rows in order.
func (s *soak) noteTotals() (rows []string) {
	note := func(row string, total int) {
		rows = append(rows, row)
		s.figures.noteTotal(row, total)
	}
	note("jobs that started", s.checked())
	for status := range s.results {
		note(client.Status(status).String(), int(s.results[status].Load()))
	}
	note("faults", s.injected.total())
	kinds := s.injected.byKind()
	for _, kind := range slices.Sorted(maps.Keys(kinds)) {
		note(kind, kinds[kind])
	}
	note("seconds", int(time.Since(s.startedAt).Seconds()))
	return rows
}

// finish cleans up and reports. Its error lists the violations.
func (s *soak) finish() error {
	errs := []error{}
	for _, v := range s.violationsSoFar() {
		errs = append(errs, errors.New(v.String()))
	}
	eventually(s.slack, func() bool { return killAll(survivors()) })
	s.figures.print(s.log, s.noteTotals())
	if len(errs) == 0 {
		s.logf("no promise was broken")
	}
	return errors.Join(append(errs, os.RemoveAll(s.dir))...)
}
