package main

import (
	"context"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

// Probes run while a pool is otherwise idle. Under load, a stray fault could do
// what the product had failed to.

// probeTimeouts runs jobs that never end.
func (s *soak) probeTimeouts(p *testPool) {
	for _, perWorker := range []int{1, 4} {
		c := &call{way: "AsCompleted", steps: 1, options: client.Options{PerWorker: perWorker, Timeout: grace, Attempts: 2}}
		c.jobs = []Job{{Act: hang}, {Act: spawn}}
		s.submit(p, c)
	}
	s.watching.Wait()
}

// probeLimits runs jobs that would meet if their key, or their GPU, did not keep them apart.
func (s *soak) probeLimits(p *testPool) {
	jobs := func(gpus int) []Job { return slices.Repeat([]Job{{Pause: 10 * time.Millisecond, GPUs: gpus}}, 6) }
	s.submit(p, &call{way: "Map", steps: 1, jobs: jobs(0), keys: 1, options: client.Options{ConcurrencyPerKey: 1}})
	s.submit(p, &call{way: "Map", steps: 1, jobs: jobs(1), needs: true})
}

// probeTakeBack stops an idle worker. Jobs that it is then given must all move elsewhere.
func (s *soak) probeTakeBack(p *testPool) {
	const size = 3
	var stats client.Stats
	settled := p.boss.resize(size) == nil && eventually(s.slack, func() bool {
		stats, _ = p.Stats()
		return stats.Queued+stats.Running == 0 && len(stats.Workers) == size && len(inRole(p.boss.pid, "worker")) <= size+1
	})
	if !settled {
		s.broken(3, "the pool did not come back to %d idle workers: %+v", size, stats)
		return
	}
	for i, perWorker := range []int{1, 4} {
		worker := stats.Workers[i].PID
		c := &call{way: "Map", jobs: make([]Job, 200), steps: 1, options: client.Options{PerWorker: perWorker}}
		signalChild(p.boss.pid, worker, syscall.SIGSTOP)
		eventually(s.slack, func() bool { return stopped(worker) })
		resume := time.AfterFunc(s.slack, func() { signalChild(p.boss.pid, worker, syscall.SIGCONT) })
		s.submit(p, c)
		if !resume.Stop() {
			s.broken(7, "jobs waited for a stopped worker while others were free, in %v", c)
		}
		signalChild(p.boss.pid, worker, syscall.SIGCONT)
	}
}

// awaitStarts returns when all of a call's jobs have started.
func (s *soak) awaitStarts(c *call) {
	waiting := func(j Job) bool { return s.record[j.ID].starts[0].Load() == 0 }
	if !eventually(2*s.slack, func() bool { return !slices.ContainsFunc(c.jobs, waiting) }) {
		s.broken(7, "jobs have not started, in %v", c)
	}
}

// Behind a slow job, each of the others makes this many bytes. That is too few for
// shared memory to hide them in `map`, or a file in `run`.
const heavyBytes = 30_000

// behindSlowJob returns the jobs of an ordered call: one that waits, and at least one behind it.
func behindSlowJob(count int, heavy Job) []Job {
	const enough = 10_000 // to pass every limit on memory
	jobs := []Job{{Act: wait}}
	for range min(count+1, enough) {
		jobs = append(jobs, heavy)
	}
	return jobs
}

// releaseWhenStill waits until the jobs behind a call's first one have all ended, or no
// more do. It calls measure, and lets the first one end.
func (s *soak) releaseWhenStill(c *call, measure func()) {
	const still = 300 * time.Millisecond
	eventually(s.slack, func() bool { return s.record.countEnded(c.jobs) > 0 })
	for ended := 0; ended < len(c.jobs)-1; {
		before := ended
		eventually(still, func() bool {
			ended = s.record.countEnded(c.jobs)
			return ended > before
		})
		if ended == before {
			break
		}
	}
	measure()
	s.record[c.jobs[0].ID].released.Store(true)
}

// probeSlowJob checks that results do not pile up in the application while their turn has not come.
func (s *soak) probeSlowJob(p *testPool, jobs int) {
	const mostMebibytes = 150
	held := func() int {
		debug.FreeOSMemory()
		return usageOf(ownPID).memory
	}
	c := &call{way: "InOrder", steps: 1, jobs: behindSlowJob(jobs, Job{Reply: heavyBytes})}
	if !s.number(c) {
		return
	}
	before := held()
	var releasing sync.WaitGroup
	releasing.Go(func() {
		s.releaseWhenStill(c, func() {
			s.measureAll()
			if grown := held() - before; grown > mostMebibytes && !testproc.RaceDetector() {
				s.broken(8, "the application holds %d MiB of results behind a slow job", grown)
			}
		})
	})
	s.submitNumbered(p, c)
	releasing.Wait()
}

// startBackOffs submits jobs that fail and ask for their retry in an hour. Together they
// are larger than what a boss takes from its queue at a time. end cancels them through
// a pool on the same queue, and checks that none has started again.
func (s *soak) startBackOffs(p *testPool) (end func(*client.Pool)) {
	c := &call{way: "Submit", steps: 1, options: client.Options{Attempts: 2, Backoff: time.Hour}, began: now()}
	for range min(s.largestCall/500, 40) + 1 {
		c.jobs = append(c.jobs, Job{Act: postpone, Data: noise(0, 1<<20)})
	}
	if !s.number(c) {
		return func(*client.Pool) {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	sub := s.newSubmission(ctx, p.Pool, c)
	var submitting sync.WaitGroup
	if p.durable {
		sub.enqueue()
	} else {
		submitting.Go(sub.byFutures)
	}
	if !eventually(2*s.slack, sub.backingOff) {
		s.broken(7, "only %d jobs have reached their back-off, in %v", s.record.countEnded(c.jobs), c)
	}
	return func(pool *client.Pool) {
		c.stoppedAt.Store(uint32(now()))
		cancel()
		if p.durable {
			sub.pool = pool
			if err := pool.Cancel(context.Background(), sub.ids...); err != nil {
				s.broken(5, "%v, in %v", err, c)
			}
			sub.collect()
		}
		submitting.Wait()
	}
}

// backingOff reports whether the boss knows that all the call's jobs wait for their retry.
func (s *submission) backingOff() bool {
	if s.record.countEnded(s.jobs) < len(s.jobs) {
		return false
	}
	if s.ids == nil {
		stats, err := s.pool.Stats()
		return err == nil && stats.Running == 0
	}
	for record, err := range s.pool.Find(s.ctx, client.Query{IDs: s.ids}) {
		if err != nil || record.State != client.Scheduled {
			return false
		}
	}
	return true
}
