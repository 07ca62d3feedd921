package graphsoak

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/bossworker/bossworker/client"
)

// An event is the first word of a line in the log. A job's number and the time follow.
type event string

const (
	started     event = "started"
	succeeded   event = "succeeded"
	pauseBegun  event = "paused"
	pauseEnding event = "resuming"
	cancelAsked event = "cancelling"
	removeAsked event = "removing"
	retryAsked  event = "retrying"
)

// note adds a line for each job, in one write.
func note(log string, what event, jobs ...int) error {
	var lines []byte
	for _, n := range jobs {
		lines = fmt.Appendln(lines, what, n, time.Now().UnixNano())
	}
	file, err := os.OpenFile(log, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(lines)
	return errors.Join(err, file.Close())
}

// A history is what the log has said of one job so far.
type history struct {
	counts map[event]int
	paused bool
	// passed means that a job which waits for this one's end has started.
	passed bool
}

// A checker holds the log and the final records against the graph.
type checker struct {
	jobs       []job
	histories  []history
	violations []error
}

func (r *Round) check(records map[int]client.Record) (map[client.Status]int, error) {
	log, err := os.ReadFile(r.log())
	if err != nil {
		return nil, err
	}
	return check(r.jobs, string(log), records)
}

func check(jobs []job, log string, records map[int]client.Record) (map[client.Status]int, error) {
	c := &checker{jobs: jobs, histories: make([]history, len(jobs))}
	for n := range c.histories {
		c.histories[n].counts = map[event]int{}
	}
	for line := range strings.Lines(log) {
		var what event
		var n int
		var at int64
		if _, err := fmt.Sscan(line, &what, &n, &at); err != nil {
			return nil, fmt.Errorf("the log has the line %q: %w", line, err)
		}
		c.replay(what, n, time.Unix(0, at))
	}
	outcomes := map[client.Status]int{}
	for n := range jobs {
		record, kept := records[n]
		c.require(kept || c.asked(n, removeAsked), n, "is lost")
		if kept {
			c.checkResult(n, records)
			outcomes[client.StatusOf(record.Err)]++
		}
	}
	return outcomes, errors.Join(c.violations...)
}

func (c *checker) require(holds bool, n int, otherwise string, args ...any) {
	if !holds && len(c.violations) < 10 {
		c.violations = append(c.violations, fmt.Errorf("job number %d %s, after %v", n, fmt.Sprintf(otherwise, args...), c.histories[n].counts))
	}
}

func (c *checker) asked(n int, what event) bool { return c.histories[n].counts[what] > 0 }

func (c *checker) replay(what event, n int, at time.Time) {
	h := &c.histories[n]
	h.counts[what]++
	switch what {
	case started:
		c.checkStart(n, at)
	case pauseBegun:
		h.paused = true
	case pauseEnding, cancelAsked: // a job that is cancelled and then retried is not paused
		h.paused = false
	case retryAsked:
		// It may have been skipped while it was paused.
		h.paused, h.passed = false, false
	}
}

func (c *checker) checkStart(n int, at time.Time) {
	j, h := &c.jobs[n], &c.histories[n]
	c.require(!h.paused, n, "started while it was paused")
	c.require(!at.Before(j.NotBefore) || c.asked(n, retryAsked), n, "started %v before its time", j.NotBefore.Sub(at))
	c.require(h.counts[started] <= 1+h.counts[retryAsked], n, "started twice unasked")
	// A cancelled job may have been given up a moment before its handler began.
	stopped := c.asked(n, cancelAsked) || c.asked(n, removeAsked)
	c.require(!h.passed || stopped || c.asked(n, retryAsked), n, "started after a job that waits for its end")
	for _, d := range j.After {
		c.require(c.asked(int(d), succeeded), n, "started before number %d was ok", d)
	}
	for _, d := range j.AfterEnd {
		c.histories[d].passed = true
	}
}

func (c *checker) checkResult(n int, records map[int]client.Record) {
	record, h := records[n], &c.histories[n]
	c.require(record.Retries <= h.counts[retryAsked], n, "was retried unasked")
	c.require(h.counts[started] <= 1+record.Retries, n, "started more often than its record says")
	switch status := client.StatusOf(record.Err); {
	case status == client.StatusOK:
		c.require(c.asked(n, succeeded), n, "is ok, and never succeeded")
	case status == client.StatusFailed:
		c.require(c.jobs[n].FailsUntil != "", n, "failed: %v", record.Err)
	case errors.Is(record.Err, client.ErrDependency):
		unmet := func(d client.Node) bool { return records[int(d)].Err != nil || c.asked(int(d), removeAsked) }
		c.require(slices.ContainsFunc(c.jobs[n].After, unmet), n, "is skipped, though all that it waited for are ok: %v", record.Err)
	case status != client.StatusCrashed:
		c.require(c.asked(n, cancelAsked) || c.asked(n, removeAsked), n, "was stopped unasked: %v", record.Err)
	}
}
