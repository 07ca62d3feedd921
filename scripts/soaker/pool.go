package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/bossworker/bossworker/client"
)

const (
	submitters = 6
	grace      = 50 * time.Millisecond
)

// A testPool is a pool under test, with the boss behind it.
type testPool struct {
	*client.Pool
	faultTarget
	durable bool // it takes enqueued jobs
	closing atomic.Bool
}

// library soaks one pool for the whole quota, then ends several in mid-flight.
func (s *soak) library(q quota) error {
	p, err := startPool(client.Config{MaxJobsPerWorker: 50_000})
	if err != nil {
		return err
	}
	s.runRounds(p, q)
	if err := p.Shutdown(context.Background()); err != nil {
		return err
	}
	s.requireClean("Shutdown")

	endings := map[string]func(*testPool){
		"pool closed":    func(p *testPool) { _ = p.Close() },
		"pool shut down": func(p *testPool) { _ = p.Shutdown(context.Background()) },
		"boss killed":    func(p *testPool) { signalChild(p.parent, p.boss, syscall.SIGKILL) },
	}
	names := slices.Sorted(maps.Keys(endings))
	for i := 0; i < len(names)*(1+q.faults/1000) && s.violationsSoFar() == nil; i++ {
		d, name := s.newRandom(), names[i%len(names)]
		p, err = startPool(client.Config{MaxJobsPerWorker: pick(d, 0, 100, 1000)})
		if err != nil {
			return err
		}
		time.AfterFunc(d.duration(400*time.Millisecond), func() {
			p.closing.Store(true)
			s.faults.add(name)
			endings[name](p)
		})
		s.load(p, 2000, true, func() bool { return p.Err() != nil })
		<-p.Done()
		s.requireClean(name)
	}
	return nil
}

func startPool(config client.Config) (*testPool, error) {
	config.Workers, config.Grace = 4, grace
	return own(client.Start(config))
}

// own finds the boss of a pool that has just been started.
func own(pool *client.Pool, err error) (*testPool, error) {
	if err != nil {
		return nil, err
	}
	bosses := inRole(ownPID, "boss")
	if len(bosses) != 1 {
		return nil, errors.Join(fmt.Errorf("found %d bosses", len(bosses)), pool.Close())
	}
	return &testPool{Pool: pool, faultTarget: faultTarget{ownPID, bosses[0], pool.Resize}}, nil
}

// runRounds runs rounds of load until the quota is met. In the idle time after each it probes the
// pool, and measures what the application and the boss hold.
func (s *soak) runRounds(p *testPool, q quota) {
	rounds := min(max(q.jobs/50_000, 1), 20)
	jobs, faults := s.checked(), s.faults.total()
	var application, boss []usage
	for round := 1; round <= rounds && s.violationsSoFar() == nil; round++ {
		jobsDue, faultsDue := jobs+q.jobs*round/rounds, faults+q.faults*round/rounds
		s.load(p, min(q.jobs/10, 80_000), q.faults > 0, func() bool { return s.checked() >= jobsDue && s.faults.total() >= faultsDue })
		s.probeTimeouts(p)
		s.probeTakeBack(p)
		s.requireNoSharedMemory(p.boss, "while the pool is idle")
		debug.FreeOSMemory()
		application, boss = append(application, usageOf(ownPID)), append(boss, usageOf(p.boss))
		s.logf("round %2d: %8d jobs, %5d faults; application %v, %d goroutines; boss %v",
			round, s.checked(), s.faults.total(), application[round-1], runtime.NumGoroutine(), boss[round-1])
	}
	s.requireFlat("the application", application)
	s.requireFlat("the boss", boss)
}

// load submits calls of at most so many jobs from several goroutines, until enough.
func (s *soak) load(p *testPool, most int, faults bool, enough func() bool) {
	ctx, stopFaults := context.WithCancel(context.Background())
	var injecting, submitting sync.WaitGroup
	if d := s.newRandom(); faults {
		injecting.Go(func() { s.injectFaults(ctx, d, p.faultTarget, s.interval) })
	}
	names := slices.Sorted(maps.Keys(ways))
	if !p.durable {
		names = slices.DeleteFunc(names, func(name string) bool { return name == "Enqueue" })
	}
	for n := range submitters {
		d := s.newRandom()
		submitting.Go(func() {
			for !enough() && s.violationsSoFar() == nil && !p.closing.Load() {
				c := d.plan(most)
				c.way = pick(d, names...)
				if c.way == "Enqueue" {
					c.makeDurable()
				}
				if n == 0 && c.way == "AsCompleted" {
					c.addWaiter(d)
				}
				if s.number(c) {
					s.submit(p.Pool, c, p.closing.Load)
				}
			}
		})
	}
	submitting.Wait()
	stopFaults()
	injecting.Wait()
}

// addWaiter makes a call that ends only if no job waits behind a slow one.
func (c *call) addWaiter(d random) {
	if len(c.jobs) > 1 && c.options.Timeout == 0 && !c.shared() && c.options.Concurrency == 0 {
		c.waiter = &c.jobs[d.IntN(len(c.jobs))]
		c.waiter.Act = wait
	}
}

// probeTimeouts runs jobs that never end. Under load, a stray kill could stop them
// where the product had failed to.
func (s *soak) probeTimeouts(p *testPool) {
	for _, perWorker := range []int{1, 4} {
		c := &call{way: "AsCompleted", steps: 1, options: client.Options{PerWorker: perWorker, Timeout: grace}}
		c.jobs = []Job{{Act: hang}, {Act: spawn}}
		if s.number(c) {
			s.submit(p.Pool, c, p.closing.Load)
		}
	}
	s.watching.Wait()
}

// probeTakeBack stops an idle worker. Jobs that it is then given must all move elsewhere.
func (s *soak) probeTakeBack(p *testPool) {
	const size = 3
	var stats client.Stats
	settled := p.resize(size) == nil && eventually(s.slack, func() bool {
		stats, _ = p.Stats()
		return stats.Queued+stats.Running == 0 && len(stats.Workers) == size && len(inRole(p.boss, "worker")) <= size+1
	})
	if !settled {
		s.broken(3, "the pool did not come back to %d idle workers: %+v", size, stats)
		return
	}
	for i, perWorker := range []int{1, 4} {
		worker := stats.Workers[i].PID
		c := &call{way: "Map", jobs: make([]Job, 200), steps: 1, options: client.Options{PerWorker: perWorker}}
		if !s.number(c) {
			return
		}
		signalChild(p.boss, worker, syscall.SIGSTOP)
		eventually(s.slack, func() bool { return strings.HasPrefix(status(worker, "State"), "T") })
		resume := time.AfterFunc(s.slack, func() { signalChild(p.boss, worker, syscall.SIGCONT) })
		s.submit(p.Pool, c, p.closing.Load)
		if !resume.Stop() {
			s.broken(7, "jobs waited for a stopped worker while others were free, in %v", c)
		}
		signalChild(p.boss, worker, syscall.SIGCONT)
	}
}
