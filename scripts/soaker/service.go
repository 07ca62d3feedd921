package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"sync"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/graphsoak"
)

// A service is the daemons that share a queue: a lone one, or the bosses of a cluster.
type service struct {
	*soak
	daemons []*daemon
	faults  []fault  // besides those of every boss; they end no daemon
	outages []outage // these come only while all jobs are enqueued ones

	mend      func()       // if set, ends the outages that last
	storage   func() usage // if set, measures what is stored outside the daemons
	smallDisk bool         // jobs may be refused, and output dropped
}

// An outage is a fault that a connected client's jobs need not survive.
type outage func(random) error

func (v *service) start() error {
	for _, m := range v.daemons {
		if err := m.start(); err != nil {
			return err
		}
	}
	return nil
}

func (v *service) shutDown(after string) (err error) {
	for _, m := range v.daemons {
		err = errors.Join(err, m.shutDown())
	}
	v.requireClean(after)
	return err
}

func (v *service) bosses() (bosses []boss) {
	for _, m := range v.daemons {
		bosses = append(bosses, m.dialed.Load().boss)
	}
	return bosses
}

// anyPool returns a client of one of the daemons, which may just have gone.
func (v *service) anyPool() *client.Pool {
	return v.daemons[rand.IntN(len(v.daemons))].dialed.Load().Pool
}

// runUnderLoad soaks a pool from Dial, with enqueued jobs among the rest.
func (v *service) runUnderLoad(q quota) error {
	if err := v.start(); err != nil {
		return err
	}
	p := v.daemons[0].dialed.Load()
	p.bosses, p.faults, p.storage = v.bosses, v.faults, v.storage
	v.runRounds(p, q)
	return v.shutDown("a daemon's Shutdown")
}

// runWithOutages runs rounds of enqueued jobs and outages until the quota is met.
func (v *service) runWithOutages(q quota) (err error) {
	outages := min(max(q.faults/5, 2), 6)
	for met := v.quotaMet(q); err == nil && v.violationsSoFar() == nil && !met(); {
		err = v.roundWithOutages(v.newRandom(), outages)
		v.logProgress("outages")
	}
	return err
}

// roundWithOutages enqueues calls and steers a graph between so many outages, and then collects
// the results. Some jobs are in a long back-off all the while.
func (v *service) roundWithOutages(d random, outages int) error {
	if err := v.start(); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(v.dir, "graph")
	if err != nil {
		return err
	}
	endBackOffs := v.startBackOffs(v.daemons[0].dialed.Load())
	stopFaults := v.injectFaults(v.newRandom(), v.bosses, v.faults, 2*v.interval)
	defer stopFaults()
	var steering sync.WaitGroup
	forGraph := v.newRandom()
	steering.Go(func() { v.steerGraph(dir, forGraph) })

	var calls []*submission
	for range outages {
		if sub := v.enqueueCall(d); sub != nil {
			calls = append(calls, sub)
		}
		time.Sleep(d.duration(150 * time.Millisecond))
		if err := pick(d, v.outages...)(d); err != nil {
			return err
		}
	}
	if v.mend != nil {
		v.mend()
	}
	for _, sub := range calls {
		sub.pool = v.anyPool()
		sub.collect()
	}
	steering.Wait()
	stopFaults()
	endBackOffs(v.anyPool())
	v.removeResults(v.anyPool())
	return errors.Join(v.shutDown("outages"), os.RemoveAll(dir))
}

// enqueueCall returns nil if the call was not accepted.
func (v *service) enqueueCall(d random) *submission {
	c := d.plan(v.largestCall)
	c.makeDurable(len(v.daemons) > 1)
	c.ending, c.restarted, c.smallDisk, c.began = completion, true, v.smallDisk, now()
	// A chain that may start afresh would need a count of starts for each life.
	c.options.Idempotent = c.steps == 1 && d.oneIn(2)
	if !v.number(c) {
		return nil
	}
	if c.blobs {
		defer v.giveBlobs(c)()
	}
	sub := v.newSubmission(context.Background(), v.anyPool(), c)
	if !sub.enqueue() {
		return nil
	}
	return sub
}

// steerGraph runs a random graph under random controls.
func (v *service) steerGraph(dir string, d random) {
	ctx, cancel := context.WithTimeout(context.Background(), 8*v.slack)
	defer cancel()
	jobs := min(v.largestCall, 300)
	round := graphsoak.Round{Dir: dir, Random: d.Rand, Jobs: jobs, Controls: jobs / 8, Pool: v.anyPool}
	outcomes, err := round.Run(ctx)
	if err != nil {
		v.broken(1, "in a graph: %v", err)
	}
	for status, n := range outcomes {
		v.results[status].Add(int64(n))
	}
}

// restartDaemon ends a daemon in a random way, and starts it again.
func (v *service) restartDaemon(d random) error {
	m := pick(d, v.daemons...)
	switch d.IntN(4) {
	case 0:
		v.injected.add("daemon closed")
		_ = m.owner.Close()
	case 1:
		v.injected.add("daemon shut down")
		// A running job may have no end, and a result no room.
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = m.owner.Shutdown(ctx)
	default:
		v.injected.add("daemon killed")
		m.kill()
	}
	m.awaitEnd()
	return m.start()
}
