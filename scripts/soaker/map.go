package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"strconv"
	"time"

	"github.com/bossworker/bossworker/client"
)

// soakMap soaks `bossworker map`, with this program answering the lines.
func (s *soak) soakMap(q quota) error {
	slow := &call{way: "map", jobs: behindSlowJob(q.jobs/10, Job{Reply: heavyBytes})}
	plan := func(d random) *call { return planLines(d, min(max(q.jobs/2, 10), 5000)) }
	return s.soakCommand(q, slow, plan, mapArguments)
}

// planLines draws jobs for a program that can only answer, hang or die.
func planLines(d random, most int) *call {
	c := &call{way: "map", steps: 1, jobs: make([]Job, 1+d.IntN(most)), after: d.duration(time.Second)}
	c.ending = pick(d, completion, completion, completion, cancellation, deadline, abandonment)
	c.options = client.Options{
		Attempts: pick(d, 1, 1, 2, 3), Timeout: pick(d, 0, 200*time.Millisecond), FailFast: d.oneIn(10), Concurrency: pick(d, 2, 4, 8),
	}
	acts := []act{exit, hang, spin, spawn}
	if c.options.Timeout == 0 {
		acts = acts[:1]
	}
	for i := range c.jobs {
		j := &c.jobs[i]
		j.Data, j.Reply = noise(i, d.upTo(200)), d.upTo(200)
		if d.oneIn(20) {
			j.Pause, j.OutputSize = d.duration(20*time.Millisecond), d.upTo(pick(d, 100, 100, 200<<10))
			j.Data, j.Reply = noise(i, d.upTo(pick(d, 100, 200<<10))), d.upTo(pick(d, 100, 200<<10))
		}
		if d.oneIn(300) {
			j.Act = pick(d, acts...)
		}
	}
	return c
}

// workAsLines is the program of `map`. Jobs and answers are lines of JSON.
func workAsLines() error {
	worker := os.Getppid()
	for jobs, answers := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout); ; {
		var j Job
		err := jobs.Decode(&j)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = j.perform(context.Background(), worker, os.Stderr)
		}
		if err == nil {
			err = answers.Encode(j.answer(0))
		}
		if err != nil {
			return err
		}
	}
}

func mapArguments(r *commandRun, self string) []string {
	o := r.options
	args := []string{
		"map", "--json", "-j", strconv.Itoa(o.Concurrency), "--attempts", strconv.Itoa(o.Attempts), "--timeout", o.Timeout.String(),
		"--max-jobs", strconv.Itoa(pick(r.random, 0, 0, 100)),
	}
	if !r.ordered {
		args = append(args, "--unordered")
	}
	if o.FailFast {
		args = append(args, "--fail-fast")
	}
	if r.ending == deadline {
		args = append(args, "--deadline", r.after.String())
		r.stoppedAt.Store(uint32(now()) + uint32(r.after.Milliseconds()))
	}
	return append(args, self, "lines")
}
