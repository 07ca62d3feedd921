package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/bossworker/bossworker/boss/store"
	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/graphsoak"
)

// daemon soaks a pool from Dial, with enqueued jobs among the rest. Then it kills
// and restarts the daemon while it has a queue, and while a graph is steered.
func (s *soak) daemon(q quota) error {
	owner, p, err := s.serve()
	if err != nil {
		return err
	}
	s.runRounds(p, q)
	if err := errors.Join(p.Shutdown(context.Background()), owner.Shutdown(context.Background())); err != nil {
		return err
	}
	s.requireClean("a daemon's Shutdown")
	for i := 0; i <= q.faults/50 && s.violationsSoFar() == nil && err == nil; i++ {
		err = s.restartWithQueue(s.newRandom())
		s.requireClean("a daemon's restart")
		if err == nil {
			err = s.steerGraph(s.newRandom(), s.newRandom())
			s.requireClean("a graph")
		}
	}
	return err
}

// serve starts a daemon on the state that the last one left, and dials it.
func (s *soak) serve() (owner, dialed *testPool, err error) {
	socket := filepath.Join(s.dir, "socket")
	owner, err = own(client.Serve(client.Daemon{
		Config: client.Config{Workers: 4, Grace: grace}, Socket: socket, Queue: store.Options{Dir: filepath.Join(s.dir, "queue")},
	}))
	if err != nil {
		return nil, nil, err
	}
	pool, err := client.Dial(socket)
	if err != nil {
		return nil, nil, errors.Join(err, owner.Close())
	}
	return owner, &testPool{Pool: pool, faultTarget: owner.faultTarget, durable: true}, nil
}

// restartWithQueue enqueues some calls, ends the daemon a few times, and collects the results.
func (s *soak) restartWithQueue(d random) error {
	owner, p, err := s.serve()
	var calls []*submission
	for range 6 {
		c := d.plan(20_000)
		c.makeDurable()
		c.ending, c.restarted, c.began = completion, true, now()
		// A chain that may start afresh would need a count of starts for each life.
		c.options.Idempotent = c.steps == 1 && d.oneIn(2)
		if err == nil && s.number(c) {
			calls = append(calls, &submission{soak: s, call: c, ctx: context.Background(), pool: p.Pool, task: c.task(), closing: func() bool { return false }})
			err = calls[len(calls)-1].enqueue()
		}
	}
	for restarts := 1 + d.IntN(3); err == nil && restarts > 0; restarts-- {
		time.Sleep(d.duration(100 * time.Millisecond))
		s.endDaemon(d, owner, p)
		owner, p, err = s.serve()
	}
	if err != nil {
		return err
	}
	for _, sub := range calls {
		sub.pool = p.Pool
		sub.collect()
	}
	return errors.Join(p.Close(), owner.Shutdown(context.Background()))
}

// endDaemon ends a daemon in a random way, and waits until its client has noticed.
func (s *soak) endDaemon(d random, owner, dialed *testPool) {
	switch d.IntN(4) {
	case 0:
		s.faults.add("daemon closed")
		_ = owner.Close()
	case 1:
		s.faults.add("daemon shut down")
		_ = owner.Shutdown(context.Background())
	default:
		s.faults.add("daemon killed")
		signalChild(owner.parent, owner.boss, syscall.SIGKILL)
	}
	<-owner.Done()
	<-dialed.Done()
}

// steerGraph runs a random graph under random controls, and keeps ending the daemon.
func (s *soak) steerGraph(forGraph, forFaults random) error {
	dir, err := os.MkdirTemp(s.dir, "graph")
	if err != nil {
		return err
	}
	owner, dialed, err := s.serve()
	if err != nil {
		return err
	}
	var pool atomic.Pointer[client.Pool]
	pool.Store(dialed.Pool)
	ctx, cancel := context.WithTimeout(context.Background(), 8*s.slack)
	defer cancel()
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		round := graphsoak.Round{Dir: dir, Random: forGraph.Rand, Jobs: 400, Controls: 40, Pool: pool.Load}
		outcomes, err := round.Run(ctx)
		if err != nil {
			s.broken(1, "in a graph: %v", err)
		}
		for status, n := range outcomes {
			s.results[status].Add(int64(n))
		}
	}()
	for range 6 {
		time.Sleep(forFaults.duration(150 * time.Millisecond))
		s.endDaemon(forFaults, owner, dialed)
		owner, dialed, err = s.serve()
		if err != nil {
			return err
		}
		pool.Store(dialed.Pool)
	}
	<-finished
	return errors.Join(dialed.Close(), owner.Shutdown(context.Background()))
}

// makeDurable takes out of a call what enqueued jobs do not have.
func (c *call) makeDurable() {
	c.way, c.options.FailFast = "Enqueue", false
	if c.ending != cancellation {
		c.ending = completion
	}
}

func (s *submission) byQueue() {
	if err := s.enqueue(); err != nil {
		s.broken(1, "%v, in %v", err, s.call)
		return
	}
	// The daemon hears of it later than this, which only makes the check lenient.
	defer context.AfterFunc(s.ctx, func() { _ = s.pool.Cancel(context.Background(), s.ids...) })()
	s.collect()
}

func (s *submission) enqueue() (err error) {
	s.offer(s.jobs)
	s.ids, err = s.task.Enqueue(context.Background(), s.pool, client.Filing{}, s.jobs...)
	if err == nil && len(s.ids) != len(s.jobs) {
		return fmt.Errorf("%d ids for %d jobs", len(s.ids), len(s.jobs))
	}
	return err
}

func (s *submission) collect() {
	query := client.Query{IDs: s.ids, Wait: true, Values: true, OnOutput: func(p client.Piece) {
		s.checkOutput(s.call, &s.jobs[p.ID-s.ids[0]], p.Attempt, p.Data)
	}}
	for record, err := range s.pool.Find(context.Background(), query) {
		if err != nil {
			s.broken(1, "%v, in %v", err, s.call)
			return
		}
		r := s.task.Result(record)
		r.Index = int(record.ID - s.ids[0])
		s.take(&r, false)
	}
}
