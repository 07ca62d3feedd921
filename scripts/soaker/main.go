// Soaker runs jobs through bossworker while it injects faults, and holds what comes
// back against the eight promises. docs/reliability.md has the method.
//
// Jobs note their own starts in a file that the product knows nothing of (record.go),
// calls and faults are drawn from a seed (call.go, faults.go), and the checker
// (check.go, result.go) judges each result by those two.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/bossworker/bossworker/client"
)

// A target is one of the product's interfaces.
type target struct {
	soak func(*soak, quota) error
	// Of the quota, this target takes one job and one fault in so many.
	jobs, faults int
}

var targets = map[string]target{
	"library": {(*soak).library, 1, 1},
	"run":     {(*soak).commands, 2000, 10},
	"map":     {(*soak).mapLines, 25, 10},
	"daemon":  {(*soak).daemon, 10, 5},
}

func main() {
	client.Main()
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
	s := &soak{log: os.Stdout}
	var q quota
	flags := flag.NewFlagSet("soak", flag.ExitOnError)
	flags.Uint64Var(&s.seed, "seed", 1, "the seed of all calls and faults")
	flags.IntVar(&q.jobs, "jobs", 500_000, "the least number of jobs for the library; the other targets take a share of it")
	flags.IntVar(&q.faults, "faults", 500, "likewise for faults; with 0, no signal is sent under load")
	flags.DurationVar(&s.interval, "interval", 15*time.Millisecond, "the mean time between faults")
	flags.StringVar(&s.bossworker, "bossworker", "bossworker", "the program whose `run` is tested")
	slack := flags.Duration("slack", 3*time.Second, "what a busy machine may add to any time limit")
	names := flags.String("targets", "library,run,map,daemon", "what to soak")
	_ = flags.Parse(args)

	if err := s.prepare(q, *slack); err != nil {
		return errors.Join(err, os.RemoveAll(s.dir))
	}
	finish := sync.OnceValue(s.finish)
	s.giveUp = func() {
		fmt.Fprintln(os.Stderr, finish())
		os.Exit(1)
	}
	go s.watch()
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, os.Interrupt, syscall.SIGTERM)
	go func() {
		s.broken(0, "ended by the signal %q", <-interrupted)
		s.giveUp()
	}()
	for name := range strings.SplitSeq(*names, ",") {
		t, known := targets[name]
		if !known {
			return errors.Join(fmt.Errorf("there is no target %q", name), finish())
		}
		if s.violationsSoFar() != nil {
			break
		}
		s.logf("%s, seed %d", name, s.seed)
		began, jobs, faults := time.Now(), s.checked(), s.faults.total()
		if err := t.soak(s, quota{q.jobs / t.jobs, q.faults / t.faults}); err != nil {
			return errors.Join(fmt.Errorf("%s: %w", name, err), finish())
		}
		s.logf("%s: %d jobs and %d faults in %v", name, s.checked()-jobs, s.faults.total()-faults, time.Since(began).Round(time.Second/10))
	}
	return finish()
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

// finish cleans up and reports. Its error lists the violations.
func (s *soak) finish() error {
	errs := []error{}
	for _, v := range s.violationsSoFar() {
		errs = append(errs, errors.New(v.String()))
	}
	eventually(s.slack, killSurvivors)
	s.logf("%10d  results", s.checked()+int(s.results[client.StatusSkipped].Load()))
	for status := range s.results {
		s.logf("%10d    %v", s.results[status].Load(), client.Status(status))
	}
	s.logf("%10d  faults", s.faults.total())
	for _, line := range s.faults.lines() {
		s.logf("%s", line)
	}
	if len(errs) == 0 {
		s.logf("no promise was broken")
	}
	return errors.Join(append(errs, os.RemoveAll(s.dir))...)
}
