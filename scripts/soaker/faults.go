package main

import (
	"context"
	"os"
	"sync"
	"syscall"
	"time"
)

// A pool never has fewer workers than this, so that one job that waits cannot hold
// up all the others.
const leastWorkers, mostWorkers = 2, 6

// A faultTarget is a boss, with its workers.
type faultTarget struct {
	parent, boss int
	resize       func(workers int) error // nil if it cannot be resized
}

// injectFaults injects a fault about once in each interval, until ctx ends. It leaves
// nothing stopped.
func (s *soak) injectFaults(ctx context.Context, d random, v faultTarget, interval time.Duration) {
	var resumes sync.WaitGroup
	defer resumes.Wait()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Duration(d.ExpFloat64() * float64(interval))):
		}
		roll, which, span := d.IntN(20), d.IntN(720), d.duration(300*time.Millisecond)
		if roll < 3 && v.resize != nil {
			if v.resize(leastWorkers+which%(mostWorkers-leastWorkers+1)) == nil {
				s.faults.add("pool resized")
			}
			continue
		}
		if roll == 3 {
			s.freeze(&resumes, hold(v.parent, v.boss), span/8, "boss stopped", nil)
			continue
		}
		// These include workers that are still starting.
		workers := inRole(v.boss, "worker")
		if len(workers) == 0 {
			continue
		}
		worker := hold(v.boss, workers[which%len(workers)])
		switch {
		case worker == nil:
		case roll < 10:
			s.freeze(&resumes, worker, span, "worker stopped", nil)
		case roll < 12:
			s.freeze(&resumes, worker, span, "worker stopped, then killed", s.kill)
		default:
			if s.kill(worker) == nil {
				s.faults.add("worker killed")
			}
			_ = worker.Release()
		}
	}
}

func (s *soak) kill(worker *os.Process) error {
	s.killing(worker.Pid)
	return worker.Kill()
}

// freeze stops a process, if there is one, and later continues it or calls end.
func (s *soak) freeze(resumes *sync.WaitGroup, p *os.Process, span time.Duration, name string, end func(*os.Process) error) {
	if p == nil {
		return
	}
	if p.Signal(syscall.SIGSTOP) == nil {
		s.faults.add(name)
	}
	resumes.Go(func() {
		time.Sleep(span)
		if end != nil {
			_ = end(p)
		}
		_ = p.Signal(syscall.SIGCONT)
		_ = p.Release()
	})
}
