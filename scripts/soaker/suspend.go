package main

import (
	"context"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/bossworker/bossworker/client"
)

// suspension returns what suspends a pool for a moment, and may reload it meanwhile.
func (s *soak) suspension(p *testPool) func(context.Context, random) {
	return func(ctx context.Context, d random) {
		if !p.suspension.TryLock() {
			return
		}
		defer p.suspension.Unlock()
		resume, err := p.Suspend()
		if err != nil {
			return // the pool has ended
		}
		defer resume()
		s.injected.add("pool suspended")
		// Another fault may kill a new worker as it starts, which fails the reload.
		if d.oneIn(4) && p.reload(ctx) == nil {
			s.injected.add("pool reloaded during a suspension")
		}
		sleep(ctx, d.duration(50*time.Millisecond))
	}
}

func (p *testPool) reload(ctx context.Context) error {
	config := p.config
	config.Workers = 0 // as many as now
	return p.Reload(ctx, config)
}

// whileSuspended returns an ending that comes when a job is running and suspended.
func whileSuspended(end poolEnding) poolEnding {
	return func(s *soak, p *testPool) {
		p.suspension.Lock() // for good
		c := &call{way: "Map", steps: 1, jobs: []Job{{Act: wait}}, options: client.Options{Priority: 2}}
		var submitting sync.WaitGroup
		defer submitting.Wait()
		if s.number(c) {
			submitting.Go(func() { s.submitNumbered(p, c) })
			// A fault may have cost the job its start, or its worker.
			e := &s.record[c.jobs[0].ID]
			eventually(time.Second, func() bool { return e.worker.Load() != 0 })
			_, _ = p.Suspend()
			eventually(200*time.Millisecond, func() bool { return stopped(int(e.worker.Load())) })
		}
		end(s, p)
	}
}

// probeSuspension checks that no job starts in a suspended pool, not even on new workers.
func (s *soak) probeSuspension(p *testPool) {
	c := &call{way: "Map", steps: 1, jobs: make([]Job, 50)}
	resume, err := p.Suspend()
	if err != nil || !s.number(c) {
		s.broken(incomplete, "suspending an idle pool: %v", err)
		return
	}
	var submitting sync.WaitGroup
	submitting.Go(func() { s.submitNumbered(p, c) })
	if !p.durable {
		if err := p.reload(context.Background()); err != nil {
			s.broken(3, "in a suspended pool: %v", err)
		}
	}
	if eventually(30*time.Millisecond, func() bool { return s.record.countEnded(c.jobs) > 0 }) {
		s.broken(limitPassed, "jobs ran while their pool was suspended")
	}
	resume()
	submitting.Wait()
}

// outgrowBudget runs jobs that together need more memory than their pool may have. Once
// the boss has suspended some, it reloads the pool, and then kills a worker or the boss.
func (s *soak) outgrowBudget(d random) error {
	config := s.poolConfig(4)
	config.Memory = 4 * growth
	p, err := s.startPool(config)
	if err != nil {
		return err
	}
	c := &call{way: "AsCompleted", steps: 1, jobs: make([]Job, 5), budget: true}
	for i := range c.jobs {
		c.jobs[i].Act = grow
	}
	ctx, finished := context.WithCancel(context.Background())
	go func() {
		defer finished()
		s.submit(p, c)
	}()
	for sleep(ctx, time.Millisecond) {
		if stats, _ := p.Stats(); stats.Memory.Suspended > 0 {
			s.hitSuspended(ctx, d, p)
			break
		}
	}
	<-ctx.Done()
	s.closePool(p)
	s.requireClean("a suspension for memory")
	return nil
}

func (s *soak) hitSuspended(ctx context.Context, d random, p *testPool) {
	if d.oneIn(2) && p.reload(ctx) == nil {
		s.injected.add("pool reloaded during a suspension")
	}
	if d.oneIn(3) {
		p.closing.Store(true)
		s.injected.add("boss killed during a suspension")
		s.killBoss(p)
		return
	}
	for _, pid := range inRole(p.boss.pid, "worker") {
		worker := hold(p.boss.pid, pid)
		if worker == nil {
			continue
		}
		if stopped(pid) && s.kill(worker) == nil {
			s.injected.add("worker killed during a suspension")
		}
		_ = worker.Release()
	}
}

// pressCtrlZ suspends a `run` or a `map` until resume is called. It does nothing while
// another press lasts.
func (r *commandRun) pressCtrlZ(p *os.Process) (resume func(), pressed bool) {
	if !r.suspension.TryLock() {
		return func() {}, false
	}
	pressed = p.Signal(syscall.SIGTSTP) == nil
	over := func() bool { return stopped(p.Pid) || !alive(p.Pid) }
	if pressed && !eventually(r.slack, over) {
		r.broken(limitPassed, "Ctrl-Z did not stop %v", r.call)
	}
	return func() {
		_ = p.Signal(syscall.SIGCONT)
		r.suspension.Unlock()
	}, pressed
}
