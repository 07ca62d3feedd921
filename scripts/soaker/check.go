package main

import (
	"bytes"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/client"
)

// An outcome is a job's result, through whichever interface it came.
type outcome struct {
	status   client.Status
	message  string
	answer   *Answer // nil if the interface has none
	step     int     // the last that it reached
	attempts int     // of that step; -1 if the interface does not say
	closing  bool    // the pool was being ended, which may drop output
	prompt   bool    // nothing made the result wait for its reader
	// expected says that the error names a cause which the soak did bring about: a
	// cancel, a deadline, another job's failure, or the end of the pool or its boss.
	expected bool
}

// A checker holds results against the record, and against the faults injected.
// Its methods are safe for concurrent use, one job at a time.
type checker struct {
	record record
	slack  time.Duration // what the machine may add to any time limit
	alive  func(identity) bool

	results [client.StatusSkipped + 1]atomic.Int64 // by status

	mu         sync.Mutex
	violations []violation
	kills      map[int32]*kill // the latest, by pid
	lastKill   moment
	killed     int // workers
	blamed     int // jobs that had a worker to themselves, and crashed by no act of theirs
	watching   sync.WaitGroup
}

type kill struct {
	at     moment
	blamed bool
}

// A violation is a broken promise, by its number, or one of these.
type violation struct {
	promise int
	detail  string
}

const (
	incomplete  = 0 // the soak's own trouble
	limitPassed = 9 // a job ran against a limit, a suspension or a back-off
)

func (v violation) String() string {
	switch v.promise {
	case incomplete:
		return "the soak is incomplete: " + v.detail
	case limitPassed:
		return "a limit was passed: " + v.detail
	default:
		return fmt.Sprintf("promise %d: %s", v.promise, v.detail)
	}
}

func newChecker(r record, slack time.Duration) *checker {
	return &checker{record: r, slack: slack, alive: identity.alive, kills: map[int32]*kill{}}
}

func (k *checker) broken(promise int, format string, args ...any) {
	const kept = 20
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.violations) < kept {
		k.violations = append(k.violations, violation{promise, fmt.Sprintf(format, args...)})
	}
}

func (k *checker) violationsSoFar() []violation {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.violations
}

// killing must be told of a kill before the signal is sent.
func (k *checker) killing(pid int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.lastKill = now()
	k.kills[int32(pid)] = &kill{at: k.lastKill}
	k.killed++
}

// wasKilled reports whether a process has been sent a kill lately, and so may be about to die.
func (k *checker) wasKilled(pid int) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	kill := k.kills[int32(pid)]
	return kill != nil && now().since(kill.at) < k.slack
}

// submitted notes that a job is about to be handed over, and is owed a result.
func (k *checker) submitted(c *call, j *Job) {
	e := &k.record[j.ID]
	e.owed++
	for step := range c.steps {
		e.allowed[step] = uint8(c.mostStarts())
	}
}

// expectNoResults gives up the results that have not come, as a reader who leaves does.
func (k *checker) expectNoResults(jobs []Job) {
	for i := range jobs {
		e := &k.record[jobs[i].ID]
		e.owed = min(e.owed, 0)
	}
}

// outputSeen is the output of a job's latest attempt.
type outputSeen struct {
	attempt, bytes int
	gap            bool // the daemon has said that it dropped some
}

// noteGap ends the checks of a job's output.
func (c *call) noteGap(j *Job) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.setOutput(j, outputSeen{gap: true})
}

func (c *call) setOutput(j *Job, seen outputSeen) {
	if c.output == nil {
		c.output = map[int]outputSeen{}
	}
	c.output[j.ID] = seen
}

// checkOutput checks a piece of a job's output.
func (k *checker) checkOutput(c *call, j *Job, attempt int, data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	h := c.output[j.ID]
	if h.gap {
		return
	}
	if attempt > h.attempt {
		h = outputSeen{attempt: attempt}
	}
	if attempt < h.attempt || !bytes.HasPrefix(noise(j.ID, j.OutputSize)[min(h.bytes, j.OutputSize):], data) {
		k.broken(1, "job %d: wrong output at byte %d of attempt %d, in %v", j.ID, h.bytes, attempt, c)
	}
	c.setOutput(j, outputSeen{attempt: h.attempt, bytes: h.bytes + len(data)})
}

// audit checks what can be known only once jobs can no longer start.
func (k *checker) audit(from, to int) {
	k.watching.Wait()
	for id := from; id < to; id++ {
		e := &k.record[id]
		if e.owed > 0 {
			k.broken(1, "job %d has no result", id)
		}
		for step, allowed := range e.allowed {
			if starts := e.starts[step].Load(); starts > uint32(allowed) {
				k.broken(2, "job %d started step %d %d times, where %d are allowed", id, step, starts, allowed)
			}
		}
	}
}

// eventually polls for a state of another process.
func eventually(limit time.Duration, holds func() bool) bool {
	for end := time.Now().Add(limit); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			return holds()
		}
	}
	return true
}
