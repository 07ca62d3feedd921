package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

// A pool never has fewer workers than this, so that one job that waits cannot hold
// up all the others.
const leastWorkers, mostWorkers = 2, 6

// A boss is a process whose workers are its children.
type boss struct {
	parent, pid int
	resize      func(workers int) error // nil if it cannot be resized
}

// A fault is one that only some targets have.
type fault struct {
	oneIn int // of all the target's faults
	// inject runs on a goroutine of its own. It has undone what it did when it returns,
	// which it does soon after ctx has ended.
	inject func(ctx context.Context, d random)
}

// injectFaults injects a fault about once in each interval, until stop is called. That
// leaves nothing stopped.
func (s *soak) injectFaults(d random, bosses func() []boss, others []fault, interval time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for sleep(ctx, time.Duration(d.ExpFloat64()*float64(interval))) {
			own := random{rand.New(rand.NewPCG(d.Uint64(), 0))}
			if i := slices.IndexFunc(others, func(f fault) bool { return d.oneIn(f.oneIn) }); i >= 0 {
				running.Go(func() { others[i].inject(ctx, own) })
			} else {
				running.Go(func() { s.hitBoss(own, pick(own, bosses()...)) })
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// hitBoss injects one fault into a boss or one of its workers.
func (s *soak) hitBoss(d random, b boss) {
	if statusNumber(b.pid, "PPid") != b.parent {
		return // it has gone
	}
	roll, span := d.IntN(20), d.duration(300*time.Millisecond)
	if roll < 3 && b.resize != nil {
		if b.resize(leastWorkers+d.IntN(mostWorkers-leastWorkers+1)) == nil {
			s.injected.add("pool resized")
		}
		return
	}
	if roll == 3 {
		s.freeze(hold(b.parent, b.pid), span/8, "boss stopped", nil)
		return
	}
	// These include workers that are still starting.
	workers := inRole(b.pid, "worker")
	if len(workers) == 0 {
		return
	}
	worker := hold(b.pid, pick(d, workers...))
	kill := func(worker *os.Process) error { return s.killUnlessLast(b, worker) }
	switch {
	case worker == nil:
	case roll < 10:
		s.freeze(worker, span, "worker stopped", nil)
	case roll < 12:
		s.freeze(worker, span, "worker stopped, then killed", kill)
	default:
		if kill(worker) == nil {
			s.injected.add("worker killed")
		}
		_ = worker.Release()
	}
}

// killUnlessLast leaves a boss one worker. On a busy machine, five in a row could otherwise
// be killed before their first job, and the boss would then rightly give up.
func (s *soak) killUnlessLast(b boss, worker *os.Process) error {
	s.oneKill.Lock()
	defer s.oneKill.Unlock()
	survives := func(pid int) bool { return pid != worker.Pid && !s.wasKilled(pid) }
	if !slices.ContainsFunc(inRole(b.pid, "worker"), survives) {
		return errors.New("it is the last worker")
	}
	return s.kill(worker)
}

func (s *soak) kill(worker *os.Process) error {
	s.killing(worker.Pid)
	return worker.Kill()
}

// freeze stops a process, if there is one, for a span. Then it calls end, if that is set,
// and continues the process.
func (s *soak) freeze(p *os.Process, span time.Duration, name string, end func(*os.Process) error) {
	if p == nil {
		return
	}
	if p.Signal(syscall.SIGSTOP) == nil {
		s.injected.add(name)
	}
	time.Sleep(span)
	if end != nil {
		_ = end(p)
	}
	_ = p.Signal(syscall.SIGCONT)
	_ = p.Release()
}

// sleep reports whether the time has passed before ctx ended.
func sleep(ctx context.Context, span time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(span):
		return true
	}
}
