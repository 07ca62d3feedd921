package main

import (
	"context"
	"strings"

	"github.com/bossworker/bossworker/client"
)

// makeDurable takes out of a call what enqueued jobs do not have.
func (c *call) makeDurable(inCluster bool) {
	c.way, c.options.FailFast = "Enqueue", false
	if c.ending != cancellation {
		c.ending = completion
	}
	c.shortenIfLimited()
	if inCluster { // where their limits hold on each boss
		c.keys, c.options.ConcurrencyPerKey = 0, 0
	}
}

func (s *submission) byQueue() {
	if !s.enqueue() {
		return
	}
	// The daemon hears of it later than this, which only makes the check lenient.
	cancelled := make(chan struct{})
	stop := context.AfterFunc(s.ctx, func() {
		_ = s.pool.Cancel(context.Background(), s.ids...)
		close(cancelled)
	})
	s.collect()
	if !stop() {
		<-cancelled
	}
}

// enqueue reports whether the jobs were accepted. If they were not, none may start.
func (s *submission) enqueue() bool {
	ids, err := s.task.Enqueue(context.Background(), s.pool, client.Filing{}, s.jobs...)
	if err != nil && s.smallDisk && strings.Contains(err.Error(), "is full") {
		return false
	}
	s.offer(s.jobs)
	if err != nil || len(ids) != len(s.jobs) {
		s.broken(1, "%d ids and the error %v, for %v", len(ids), err, s.call)
		return false
	}
	s.ids = ids
	return true
}

func (s *submission) collect() {
	offsets := map[client.JobID]int64{}
	query := client.Query{IDs: s.ids, Wait: true, Values: true, OnOutput: func(p client.Piece) {
		j := &s.jobs[p.ID-s.ids[0]]
		if p.Offset > offsets[p.ID] && s.smallDisk {
			s.noteGap(j)
		}
		offsets[p.ID] = p.Offset + int64(len(p.Data))
		s.checkOutput(s.call, j, p.Attempt, p.Data)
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

// removeResults empties a queue whose jobs have all ended, so that what stays on disk is a leak.
func (s *soak) removeResults(pool *client.Pool) {
	change, err := pool.RemoveJobs(context.Background(), client.Selection{All: true})
	if err != nil || len(change.Unchanged) > 0 {
		s.broken(1, "%d jobs could not be removed: %v", len(change.Unchanged), err)
	}
}
