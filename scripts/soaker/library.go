package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/bossworker/bossworker/client"
)

// soakLibrary soaks one pool under faults and one without, and then ends several in mid-flight.
func (s *soak) soakLibrary(q quota) error {
	calmJobs, endingFaults := q.jobs/2, q.faults/10
	config := s.poolConfig(4)
	config.MaxJobsPerWorker = 50_000
	if err := s.withPool(config, func(p *testPool) { s.runRounds(p, quota{q.jobs - calmJobs, q.faults - endingFaults}) }); err != nil {
		return err
	}
	if err := s.withPool(s.poolConfig(4), func(p *testPool) { s.watchWorkers(p, calmJobs) }); err != nil {
		return err
	}
	met := s.quotaMet(quota{faults: endingFaults})
	names := slices.Sorted(maps.Keys(poolEndings))
	for i := 0; (i < len(names) || !met()) && s.violationsSoFar() == nil; i++ {
		if err := s.endUnderLoad(s.newRandom(), names[i%len(names)]); err != nil {
			return err
		}
		if i%(2*len(names)) != 0 {
			continue
		}
		if err := s.outgrowBudget(s.newRandom()); err != nil {
			return err
		}
	}
	return nil
}

// withPool lends a new pool to use, shuts it down and checks that it leaves nothing.
func (s *soak) withPool(config client.Config, use func(*testPool)) error {
	p, err := s.startPool(config)
	if err != nil {
		return err
	}
	use(p)
	defer s.requireClean("Shutdown")
	return p.Shutdown(context.Background())
}

type poolEnding func(*soak, *testPool)

func (*soak) closePool(p *testPool)    { _ = p.Close() }
func (*soak) shutPoolDown(p *testPool) { _ = p.Shutdown(context.Background()) }
func (*soak) killBoss(p *testPool)     { signalChild(ownPID, p.boss.pid, syscall.SIGKILL) }

var poolEndings = map[string]poolEnding{
	"pool closed":                     (*soak).closePool,
	"pool closed during a suspension": whileSuspended((*soak).closePool),
	"pool shut down":                  (*soak).shutPoolDown,
	"boss killed":                     (*soak).killBoss,
	"boss killed during a suspension": whileSuspended((*soak).killBoss),
}

func (s *soak) endUnderLoad(d random, ending string) error {
	config := s.poolConfig(4)
	config.MaxJobsPerWorker = pick(d, 0, 100, 1000)
	p, err := s.startPool(config)
	if err != nil {
		return err
	}
	s.loadUntil(d, p, ending)
	s.requireClean(ending)
	return nil
}

// loadUntil puts a pool under load, and ends it at a random moment in one of the poolEndings.
func (s *soak) loadUntil(d random, p *testPool, ending string) {
	ended := make(chan struct{})
	time.AfterFunc(d.duration(400*time.Millisecond), func() {
		p.closing.Store(true)
		s.injected.add(ending)
		poolEndings[ending](s, p)
		close(ended)
	})
	s.load(p, workload{largestCall: 2000, faults: true}, func() bool { return p.Err() != nil })
	<-ended
	<-p.Done()
}

// watchWorkers runs jobs that cost no worker its life, and checks that no worker grows.
// Under faults, none lives long enough for that to show.
func (s *soak) watchWorkers(p *testPool, jobs int) {
	rounds := quota{jobs: jobs}.rounds()
	past := history{}
	for round := 0; round < rounds && s.violationsSoFar() == nil; round++ {
		s.load(p, workload{largestCall: s.largestCall, harmless: true}, s.quotaMet(quota{jobs: jobs / rounds}))
		for _, pid := range inRole(p.boss.pid, "worker") {
			past.add(fmt.Sprint("worker ", pid), usageOf(pid))
		}
	}
	if stats, err := p.Stats(); err != nil || stats.WorkerDeaths > 0 {
		s.broken(3, "%d workers died for no reason of ours (%v)", stats.WorkerDeaths, err)
	}
	s.judgeHistory(past)
}
