package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/client"
)

// A call is some jobs that are submitted together, and what is done to them.
type call struct {
	way     string
	jobs    []Job
	steps   int
	options client.Options
	keys    int  // its jobs take turns to have so many, and one job of each may run at once
	needs   bool // its jobs say how many CPUs and GPUs they need
	blobs   bool // each job has one, and so has its answer
	ending  ending
	after   time.Duration // when the ending comes
	waiter  *Job          // one of the jobs, which ends only after all the others

	restarted bool // its jobs have outlived a daemon
	smallDisk bool // it may be refused, and its output dropped
	budget    bool // its jobs may be killed for their memory
	began     moment
	stoppedAt atomic.Uint32 // the moment when its context ended, or 0

	mu     sync.Mutex
	output map[int]outputSeen // by job id, until its result
	unseen map[int32]int      // by worker: jobs that had returned, and were cancelled all the same
}

// An ending is how a call is cut short.
type ending int

const (
	completion ending = iota
	cancellation
	deadline
	abandonment // the reader leaves its loop, or cancels its futures one by one
)

func (c *call) shared() bool { return c.options.PerWorker > 1 }

func (c *call) limited() bool { return c.options.Concurrency > 0 || c.keys > 0 || c.needs }

func (c *call) attempts() int { return max(c.options.Attempts, 1) }

// mostStarts is how often a step may start. Reruns after a shared crash halve the group
// each time.
func (c *call) mostStarts() int {
	const afterSharedCrashes, afterRestart = 6, 3
	most := c.attempts()
	if c.options.Idempotent && c.shared() {
		most += afterSharedCrashes
	}
	if c.options.Idempotent && c.restarted {
		most += afterRestart
	}
	return most
}

func (c *call) String() string {
	return fmt.Sprintf("%s of %d jobs, %d steps, %d keys, needs %v, blobs %v, restarted %v, ending %d after %v, %+v",
		c.way, len(c.jobs), c.steps, c.keys, c.needs, c.blobs, c.restarted, c.ending, c.after, c.options)
}

// A random source makes every choice, so that a seed gives the same calls and faults. What
// meets what is left to the machine's timing.
type random struct{ *rand.Rand }

func (d random) oneIn(n int) bool { return d.IntN(n) == 0 }

// upTo returns a number from 1 to most, with every order of magnitude as likely.
func (d random) upTo(most int) int { return int(math.Pow(float64(most+1), d.Float64())) }

func (d random) duration(most time.Duration) time.Duration {
	return time.Duration(d.upTo(int(most/(100*time.Microsecond)))) * 100 * time.Microsecond
}

func pick[T any](d random, choices ...T) T { return choices[d.IntN(len(choices))] }

// plan makes a call of at most so many jobs, which have no ids yet.
func (d random) plan(most int) *call {
	c := &call{steps: pick(d, 1, 1, 2), options: client.Options{Attempts: pick(d, 1, 1, 2, 3), Priority: pick(d, 0, 0, 0, 1)}}
	o := &c.options
	if d.oneIn(2) {
		o.Timeout = 20*time.Millisecond + d.duration(80*time.Millisecond)
	}
	if d.oneIn(4) {
		o.Backoff = d.duration(20 * time.Millisecond)
	}
	o.FailFast = d.oneIn(10)
	c.ending, c.after = pick(d, completion, completion, completion, completion, cancellation, deadline, abandonment), d.duration(200*time.Millisecond)

	size, payload, pause := 1+d.IntN(pick(d, most/20, most/20, most/20, most/5, most)+1), 16, time.Duration(0)
	switch d.IntN(8) {
	case 0, 1:
		o.PerWorker, o.Idempotent = 1+d.upTo(15), d.oneIn(2)
		size, payload, pause = d.upTo(300), pick(d, 16, 100<<10), 5*time.Millisecond
	case 2:
		size, payload = d.upTo(60), maxPayload
	case 3:
		size, payload, pause = d.upTo(60), 100<<10, 5*time.Millisecond
	case 4:
		size, payload = d.upTo(2000), 4<<10
	case 5:
		size, payload, pause = d.upTo(200), pick(d, 16, 100<<10), 2*time.Millisecond
		c.steps, c.needs = 1, !d.oneIn(3) // a key's limit holds for each step's task
		if !c.needs || d.oneIn(2) {
			c.keys, o.ConcurrencyPerKey = d.upTo(8), 1
		}
	}
	if c.steps == 1 && d.oneIn(6) {
		o.Concurrency = 2
	}
	c.blobs = payload >= 100<<10 && d.oneIn(2)
	c.jobs = make([]Job, max(1, min(size, most)))
	for i := range c.jobs {
		j := &c.jobs[i]
		j.Step, j.Reply, j.Data = d.IntN(c.steps), d.size(payload), noise(d.IntN(1<<20), d.size(payload))
		if c.needs {
			j.CPUs, j.GPUs = pick(d, 1, 1, 1, leastWorkers), pick(d, 0, 0, 1, 1, 2)
		}
		if pause > 0 {
			j.Pause = d.duration(pause)
		}
	}
	for range d.IntN(6) {
		c.jobs[d.IntN(len(c.jobs))].OutputSize = d.upTo(1 << 20)
	}
	acts := []act{shell, flake, fail, panics, exit, obey, hang, spin, spawn}
	if o.Timeout == 0 {
		acts = acts[:5]
	}
	for range d.IntN(4) {
		c.jobs[d.IntN(len(c.jobs))].Act = pick(d, acts...)
	}
	return c
}

// makeHarmless takes out of a call all that could make the boss kill a worker.
func (c *call) makeHarmless() {
	c.ending, c.options.Timeout, c.options.FailFast = completion, 0, false
	for i := range c.jobs {
		if c.jobs[i].Act >= exit {
			c.jobs[i].Act = shell
		}
	}
}

// shortenIfLimited is for queues, where a job that waits for a limit costs writes of its own.
func (c *call) shortenIfLimited() {
	if c.limited() {
		c.jobs = c.jobs[:min(len(c.jobs), 20)]
	}
}

// addWaiter makes a call that ends only if no job waits behind a slow one.
func (c *call) addWaiter(d random) {
	if len(c.jobs) > 1 && c.options.Timeout == 0 && !c.shared() && !c.limited() {
		c.waiter = &c.jobs[d.IntN(len(c.jobs))]
		c.waiter.Act = wait
	}
}

func (d random) size(most int) int {
	if most <= 16 {
		return d.IntN(most)
	}
	return d.upTo(most)
}
