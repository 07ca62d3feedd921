package main

import (
	"bytes"
	"fmt"
	"strings"
	"time"

	"github.com/bossworker/bossworker/client"
)

// A resultCheck is the checking of one result.
type resultCheck struct {
	*checker
	*outcome
	call  *call
	job   *Job
	entry *entry
}

func (h resultCheck) require(holds bool, promise int, what string) {
	if !holds {
		e := h.entry
		h.broken(promise, "job %d (%v at step %d, started %d+%d times, last in %d) %s: %v %q at step %d after %d attempts, in %v",
			h.job.ID, h.job.Act, h.job.Step, e.starts[0].Load(), e.starts[1].Load(), e.worker.Load(), what, h.status, h.message, h.step, h.attempts, h.call)
	}
}

// result checks a job's result.
func (k *checker) result(c *call, j *Job, o outcome) {
	h := resultCheck{k, &o, c, j, &k.record[j.ID]}
	if o.answer != nil {
		defer func() { _ = o.answer.Blob.Close() }()
	}
	k.results[o.status].Add(1)
	h.entry.owed--
	h.require(h.entry.owed == 0, 1, "has a result too many")
	if !o.expected || o.status != client.StatusCrashed { // after its boss's death, nobody knows
		h.limitStarts()
	}
	h.require(!h.entry.overlapped.Load(), 4, "started while its earlier attempt was alive")
	h.require(!h.entry.crowded.Load(), limitPassed, "did not have its key and its GPUs to itself")
	h.require(j.Act != postpone || h.entry.starts[0].Load() <= 1, limitPassed, "started again during its back-off")
	switch o.status {
	case client.StatusOK:
		h.ok()
	case client.StatusFailed:
		h.failed()
	case client.StatusTimeout:
		h.timeout()
	case client.StatusCrashed:
		h.crashed()
	case client.StatusCancelled, client.StatusSkipped:
		h.stopped()
	}
	if o.status != client.StatusOK && j.Act.endless() {
		h.awaitDeaths()
	}
}

// limitStarts allows the job no more starts than its result owns up to. The audit
// applies that, since a start may also come later.
func (h resultCheck) limitStarts() {
	if h.attempts < 0 {
		return
	}
	h.require(h.attempts <= h.call.mostStarts(), 2, "had too many attempts")
	h.require(h.status != client.StatusSkipped || h.step+h.attempts == 0, 1, "was skipped after it had started")
	h.entry.allowed[h.step] = uint8(min(h.attempts, h.call.mostStarts()))
	clear(h.entry.allowed[h.step+1:])
}

func (h resultCheck) acted() bool { return h.step == h.job.Step }

// recorded reports whether the entry describes the last attempt. A job can be
// stopped between being claimed and saying so.
func (h resultCheck) recorded() bool { return int(h.entry.starts[h.step].Load()) == h.attempts }

func (h resultCheck) ok() {
	for step := range h.call.steps {
		h.require(h.entry.starts[step].Load() > 0, 1, "is ok, and never ran")
	}
	h.require(h.job.Act < flake || (h.job.Act == flake && h.entry.starts[h.job.Step].Load() > 1), 1, "cannot be ok")
	if got := h.answer; got != nil {
		want := h.job.answer(h.call.steps - 1)
		h.require(got.ID == want.ID && got.Passed == want.Passed && got.Sum == want.Sum && bytes.Equal(got.Data, want.Data), 1, "has a wrong answer")
		h.require(h.job.Blob == nil || (got.Blob != nil && bytes.Equal(got.Blob.Bytes(), h.job.answerBlob())), 1, "has a wrong blob")
	}
	h.wholeOutput()
}

func (h resultCheck) wholeOutput() {
	if h.job.OutputSize > 0 && (h.status == client.StatusOK || !h.closing) {
		h.call.mu.Lock()
		defer h.call.mu.Unlock()
		seen := h.call.output[h.job.ID]
		h.require(seen.gap || seen.bytes == h.job.OutputSize, 3, "lost output")
	}
}

func (h resultCheck) attemptsUsedUp() {
	h.require(h.attempts < 0 || h.attempts >= h.call.attempts(), 1, "was given up with attempts left")
}

func (h resultCheck) failed() {
	h.require(h.acted() && h.job.Act >= flake && h.job.Act <= panics, 1, "cannot fail")
	h.require(strings.Contains(h.message, h.job.errorText()), 3, "has the wrong error")
	h.attemptsUsedUp()
	h.wholeOutput()
}

func (h resultCheck) timeout() {
	const rounding = 2 * time.Millisecond
	limit, at := h.call.options.Timeout, now()
	h.require(limit > 0 && at.since(h.call.began) >= limit-rounding, 4, "timed out early")
	h.attemptsUsedUp()
	if !h.recorded() {
		return
	}
	if free := moment(h.entry.free.Load()); free != 0 && !h.call.shared() {
		h.require(at.since(free) >= limit-rounding, 4, "was timed while it waited")
	}
	h.require(!h.prompt || at.since(moment(h.entry.began.Load())) <= limit+h.slack, 4, "timed out late")
}

func (h resultCheck) crashed() {
	if h.expected {
		return
	}
	h.attemptsUsedUp()
	alone := !h.call.shared() || h.call.options.Idempotent
	if strings.Contains(h.message, fmt.Sprintf("exit status %d", exitCode)) {
		h.require(!alone || (h.job.Act == exit && h.acted()), 3, "paid for another job's exit")
		if alone {
			h.wholeOutput()
		}
		return
	}
	h.require(strings.Contains(h.message, "SIGKILL"), 3, "crashed for no reason of ours")
	h.require(h.blame(alone), 3, "paid for a kill that did not hit it")
}

// blame looks for the kill that a job died of. Each may cost one job that was alone.
func (h resultCheck) blame(alone bool) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if alone {
		h.blamed++
	}
	if !h.recorded() || h.entry.worker.Load() == 0 {
		return h.killed > 0 && h.blamed <= h.killed && h.call.began.since(h.lastKill) < h.slack
	}
	k := h.kills[h.entry.worker.Load()]
	if k == nil || (alone && k.blamed) {
		return false
	}
	k.blamed = k.blamed || alone
	return true
}

func (h resultCheck) stopped() {
	h.require(h.expected, 5, "was stopped for no reason of ours")
	c, e := h.call, h.entry
	stop, ended := moment(c.stoppedAt.Load()), moment(e.ended.Load())
	if h.closing || stop == 0 || ended == 0 || stop.since(ended) <= 0 || c.shared() || c.attempts() > 1 || c.ending == abandonment || e.starts[c.steps-1].Load() == 0 {
		return
	}
	// In each worker, one job may have been between returning and reporting.
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unseen == nil {
		c.unseen = map[int32]int{}
	}
	c.unseen[e.worker.Load()]++
	h.require(c.unseen[e.worker.Load()] == 1, 5, "had finished before its call was stopped")
}

// awaitDeaths checks, in the background, that a job which will never end by itself
// is really stopped.
func (h resultCheck) awaitDeaths() {
	running := func() bool {
		process, descendant := identity(h.entry.process.Load()), identity(h.entry.descendant.Load())
		return (h.entry.ended.Load() == 0 && h.alive(process)) || h.alive(descendant)
	}
	h.watching.Go(func() {
		h.require(eventually(h.slack, func() bool { return !running() }), 4, "still runs, or its descendant does")
	})
}
