package main

import (
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/client"
)

const (
	submitters = 6
	grace      = 50 * time.Millisecond
	// An idle daemon gives its garbage back within about this time.
	timeToRelease = 1500 * time.Millisecond
)

// A testPool is a pool under test.
type testPool struct {
	*client.Pool
	config  client.Config // unless it is durable
	boss    boss          // the one that it is connected to
	bosses  func() []boss // all that may run its jobs
	faults  []fault
	storage func() usage // if set, measures what is stored outside the bosses
	durable bool         // it takes enqueued jobs

	closing    atomic.Bool
	suspension sync.Mutex // held from Suspend until the resume
}

// poolConfig describes a pool with two made-up GPUs, whose ids are places in the record.
func (s *soak) poolConfig(workers int) client.Config {
	first := s.reserve(2)
	return client.Config{Workers: workers, Grace: grace, GPUs: []string{strconv.Itoa(first), strconv.Itoa(first + 1)}}
}

func (s *soak) startPool(config client.Config) (*testPool, error) {
	pool, b, err := withBoss(func() (*client.Pool, error) { return client.Start(config) })
	if err != nil {
		return nil, err
	}
	p := &testPool{Pool: pool, config: config, boss: b, bosses: func() []boss { return []boss{b} }}
	p.faults = []fault{{25, s.suspension(p)}}
	return p, nil
}

// withBoss starts a pool and finds its boss. No other may be starting.
func withBoss(start func() (*client.Pool, error)) (*client.Pool, boss, error) {
	before := inRole(ownPID, "boss")
	pool, err := start()
	if err != nil {
		return nil, boss{}, err
	}
	added := slices.DeleteFunc(inRole(ownPID, "boss"), func(pid int) bool { return slices.Contains(before, pid) })
	if len(added) != 1 {
		return nil, boss{}, errors.Join(fmt.Errorf("found %d new bosses", len(added)), pool.Close())
	}
	return pool, boss{ownPID, added[0], pool.Resize}, nil
}

// rounds returns into how many rounds a load is divided. Growth shows from six on.
func (q quota) rounds() int { return min(max(q.jobs/15_000, q.faults/100, 1), 15) }

// runRounds runs rounds of load until the quota is met, each beside jobs in a long back-off.
// In the idle time after each it probes the pool, and measures what its processes hold.
func (s *soak) runRounds(p *testPool, q quota) {
	rounds := q.rounds()
	past := history{}
	var met []func() bool // what a round does beyond its part counts for the next
	for round := range rounds {
		met = append(met, s.quotaMet(q.part(round+1, rounds)))
	}
	s.probeSlowJob(p, q.jobs/10)
	for round := 0; round < rounds && s.violationsSoFar() == nil; round++ {
		endBackOffs := s.startBackOffs(p)
		s.load(p, workload{largestCall: s.largestCall, faults: q.faults > 0}, met[round])
		endBackOffs(p.Pool)
		s.probeTimeouts(p)
		s.probeTakeBack(p)
		s.probeLimits(p)
		s.probeSuspension(p)
		if p.durable {
			s.removeResults(p.Pool)
		}
		if p.durable && rounds > 1 {
			time.Sleep(timeToRelease) // so that the history has what is live, and no garbage
		}
		for i, b := range p.bosses() {
			s.requireNoSharedMemory(b.pid, "while the pool is idle")
			if p.durable {
				s.requireIdleMemory(func() usage { return usageOf(b.pid) })
			}
			past.add(fmt.Sprint("boss ", i+1), usageOf(b.pid))
		}
		debug.FreeOSMemory()
		past.add("application", usageOf(ownPID))
		if p.storage != nil {
			past.add("streams", p.storage())
		}
		s.logProgress("load")
	}
	s.judgeHistory(past)
}

// A workload says what load submits and injects.
type workload struct {
	largestCall int // in jobs
	faults      bool
	harmless    bool // no job costs a worker its life
}

// load submits calls from several goroutines, until enough.
func (s *soak) load(p *testPool, w workload, enough func() bool) {
	if d := s.newRandom(); w.faults {
		defer s.injectFaults(d, p.bosses, p.faults, s.interval)()
	}
	names := slices.Sorted(maps.Keys(ways))
	if !p.durable {
		names = slices.DeleteFunc(names, func(name string) bool { return name == "Enqueue" })
	}
	var submitting sync.WaitGroup
	for n := range submitters {
		d := s.newRandom()
		submitting.Go(func() {
			for !enough() && s.violationsSoFar() == nil && !p.closing.Load() {
				c := d.plan(w.largestCall)
				c.way = pick(d, names...)
				if w.harmless {
					c.makeHarmless()
				}
				if len(p.bosses()) > 1 {
					c.shortenIfLimited()
				}
				if c.way == "Enqueue" {
					c.makeDurable(len(p.bosses()) > 1)
				}
				if n == 0 && c.way == "AsCompleted" {
					c.addWaiter(d)
				}
				s.submit(p, c)
			}
		})
	}
	submitting.Wait()
}
