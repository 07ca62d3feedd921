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

	startedAt   time.Time
	figures     *figures
	largestCall int      // in jobs, for the present target
	helpers     sync.Map // the pids of the soak's own servers

	oneKill  sync.Mutex // held while a worker is chosen to die
	injected faultCounts
	streams  uint64 // of random numbers
	nextID   atomic.Int64
	audited  int
	waiting  atomic.Pointer[call] // the one under way that has a waiter
}

// A quota is the least that a target must go through.
type quota struct{ jobs, faults int }

// part returns n of so many parts of a quota, rounded up.
func (q quota) part(n, parts int) quota {
	return quota{(q.jobs*n + parts - 1) / parts, (q.faults*n + parts - 1) / parts}
}

// quotaMet returns what reports whether a quota has been gone through since this call.
func (s *soak) quotaMet(q quota) func() bool {
	jobs, faults := s.checked()+q.jobs, s.injected.total()+q.faults
	return func() bool { return s.checked() >= jobs && s.injected.total() >= faults }
}

// newRandom returns the next stream of the seed. Only one goroutine may call it.
func (s *soak) newRandom() random {
	s.streams++
	return random{rand.New(rand.NewPCG(s.seed, s.streams))}
}

func (s *soak) logf(format string, args ...any) { fmt.Fprintf(s.log, format+"\n", args...) }

func (s *soak) logProgress(kind string) {
	s.logf("%4.0f s: %8d jobs and %5d faults, after a round of %s", time.Since(s.startedAt).Seconds(), s.checked(), s.injected.total(), kind)
}

// checked counts the results so far, but for those of jobs that were skipped.
func (s *soak) checked() (n int) {
	for i := range s.results[:client.StatusSkipped] {
		n += int(s.results[i].Load())
	}
	return n
}

// reserve returns the first of some new places in the record.
func (s *soak) reserve(places int) int { return int(s.nextID.Add(int64(places))) - places }

// number gives a call's jobs their places in the record, if that has room.
func (s *soak) number(c *call) bool {
	first := s.reserve(len(c.jobs))
	if first+len(c.jobs) > len(s.record) {
		s.broken(incomplete, "the record is full; ask for more jobs or fewer faults")
		return false
	}
	for i := range c.jobs {
		c.jobs[i].ID = first + i
		if c.keys > 0 {
			c.jobs[i].Key = first + i%c.keys
		}
	}
	return true
}

// watch ends the soak if it checks no result for a long time. Any wait may be the
// one that hangs: a call, a Shutdown, a start.
func (s *soak) watch(limit time.Duration) {
	for seen := -1; seen != s.checked(); time.Sleep(limit) {
		seen = s.checked()
	}
	if c := s.waiting.Load(); c != nil {
		s.broken(7, "jobs still wait behind a slow one, in %v", c)
	}
	s.broken(1, "no result has come for %v", limit)
	s.giveUp()
}

// requireClean checks that a pool which has ended leaves nothing, and audits its jobs.
func (s *soak) requireClean(after string) {
	var left []string
	if !eventually(s.slack, func() bool {
		left = nil
		for _, pid := range s.leftRunning() {
			left = append(left, fmt.Sprintf("process %d (%s)", pid, status(pid, "Name")))
		}
		files, _ := os.ReadDir(s.tmp)
		for _, file := range files {
			left = append(left, file.Name())
		}
		return left == nil
	}) {
		s.broken(6, "left behind after %q: %q", after, left)
		eventually(s.slack, func() bool { return killAll(s.leftRunning()) })
	}
	s.requireNoSharedMemory(ownPID, "after "+after)
	end := min(int(s.nextID.Load()), len(s.record))
	s.audit(s.audited, end)
	s.audited = end
}

// leftRunning returns the processes that should have ended with the last pool.
func (s *soak) leftRunning() []int {
	return slices.DeleteFunc(survivors(), func(pid int) bool {
		_, helper := s.helpers.Load(pid)
		return helper
	})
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

func (t *faultCounts) byKind() map[string]int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.counts)
}
