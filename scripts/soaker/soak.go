package main

import (
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/client"
)

// A soak is one run of this program.
type soak struct {
	*checker
	seed       uint64
	interval   time.Duration // between faults
	bossworker string
	dir, tmp   string // for the soak's files, and for the product's
	log        io.Writer
	giveUp     func() // reports, and ends the program at once

	faults  faultCounts
	streams uint64 // of random numbers
	nextID  atomic.Int64
	audited int
	waiting atomic.Pointer[call] // the one under way that has a waiter
}

// A quota is the least that a target must go through.
type quota struct{ jobs, faults int }

// newRandom returns the next stream of the seed. Only one goroutine may call it.
func (s *soak) newRandom() random {
	s.streams++
	return random{rand.New(rand.NewPCG(s.seed, s.streams))}
}

func (s *soak) logf(format string, args ...any) { fmt.Fprintf(s.log, format+"\n", args...) }

// checked counts the results so far, but for those of jobs that were skipped.
func (s *soak) checked() (n int) {
	for i := range s.results[:client.StatusSkipped] {
		n += int(s.results[i].Load())
	}
	return n
}

// number gives a call's jobs their places in the record, if that has room.
func (s *soak) number(c *call) bool {
	end := int(s.nextID.Add(int64(len(c.jobs))))
	if end > len(s.record) {
		s.broken(0, "the record is full; ask for more jobs or fewer faults")
		return false
	}
	for i := range c.jobs {
		c.jobs[i].ID = end - len(c.jobs) + i
	}
	return true
}

// watch ends the soak if it checks no result for a long time. Any wait may be the
// one that hangs: a call, a Shutdown, a start.
func (s *soak) watch() {
	for seen := -1; seen != s.checked(); time.Sleep(10 * s.slack) {
		seen = s.checked()
	}
	if c := s.waiting.Load(); c != nil {
		s.broken(7, "jobs still wait behind a slow one, in %v", c)
	}
	s.broken(1, "no result has come for %v", 10*s.slack)
	s.giveUp()
}

// requireClean checks that a pool which has ended leaves nothing, and audits its jobs.
func (s *soak) requireClean(after string) {
	var left []string
	if !eventually(s.slack, func() bool {
		left = nil
		for _, pid := range survivors() {
			left = append(left, fmt.Sprintf("process %d (%s)", pid, status(pid, "Name")))
		}
		files, _ := os.ReadDir(s.tmp)
		for _, file := range files {
			left = append(left, file.Name())
		}
		return left == nil
	}) {
		s.broken(6, "left behind after %q: %q", after, left)
		eventually(s.slack, killSurvivors)
	}
	s.requireNoSharedMemory(ownPID, "after "+after)
	end := min(int(s.nextID.Load()), len(s.record))
	s.audit(s.audited, end)
	s.audited = end
}

func (u usage) String() string {
	return fmt.Sprintf("%d MiB, %d descriptors, %d threads", u.mebibytes, u.descriptors, u.threads)
}

// requireFlat compares the last third of a process's usage with the first. A leak
// raises the floor, whereas the collector's rhythm only moves the peaks.
func (k *checker) requireFlat(who string, samples []usage) {
	const memory, descriptors = 48, 8 // a collection's worth, and a spare worker's
	third := len(samples) / 3
	if third < 2 {
		return
	}
	early, late := samples[:third], samples[len(samples)-third:]
	grew := func(of func(usage) int) int {
		order := func(a, b usage) int { return of(a) - of(b) }
		return of(slices.MinFunc(late, order)) - of(slices.MaxFunc(early, order))
	}
	if grew(func(u usage) int { return u.mebibytes }) > memory || grew(func(u usage) int { return u.descriptors }) > descriptors {
		k.broken(8, "%s grows: from %v to %v", who, early, late)
	}
}

// A faultCounts counts faults by kind.
type faultCounts struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *faultCounts) add(kind string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[kind]++
}

func (t *faultCounts) total() (n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, count := range t.counts {
		n += count
	}
	return n
}

func (t *faultCounts) lines() (lines []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, kind := range slices.Sorted(maps.Keys(t.counts)) {
		lines = append(lines, fmt.Sprintf("%10d    %s", t.counts[kind], kind))
	}
	return lines
}
