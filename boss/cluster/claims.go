package cluster

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A claim is a batch that this boss has taken, with its work item.
type claim struct {
	lease      *lease
	item       stream.Item
	subject    string
	spec       *pb.Spec
	submission span.Span
	since      time.Time
	ids        span.Set  // at first
	inputs     []*pb.Run // the jobs with their own inputs

	// mu is held for each write of the batch.
	mu      sync.Mutex
	batch   *batch // nil once the claim is over
	outputs map[uint64][]outputRecord

	// These are under leases.mu.
	roomPerJob         int64
	running, unstarted uint64
}

// add hands a claim's jobs to the consumer, unless the lease has ended meanwhile.
func (s *leases) add(c *claim, runnable []*pb.Run, roomPerJob int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.active.Load() != c.lease {
		return false
	}
	s.claims[c] = struct{}{}
	c.roomPerJob, c.unstarted = roomPerJob, c.ids.Len()
	s.reserved.Add(c.roomPerJob * int64(c.unstarted))
	for _, r := range runnable {
		for id := range uint64(r.Count) {
			s.byJob[r.Id+id] = c
		}
		s.consumer.Lease(r)
	}
	return true
}

// count takes note of the jobs that a claim is about to be left with, for the
// heartbeat that goes with that write.
func (s *leases) count(c *claim, runs []*pb.Run) {
	var running, unstarted uint64
	for _, r := range runs {
		if r.Running {
			running += uint64(r.Count)
		} else if r.Leased {
			unstarted += uint64(r.Count)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, current := s.claims[c]; current {
		s.reserved.Add(c.roomPerJob * (int64(running+unstarted) - int64(c.running+c.unstarted)))
		c.running, c.unstarted = running, unstarted
	}
}

// remove ends a claim that has no jobs left.
func (s *leases) remove(c *claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.removeLocked(c)
}

// removeLocked returns those of the claim's jobs that no later one has.
func (s *leases) removeLocked(c *claim) (ids span.Set) {
	if _, current := s.claims[c]; !current {
		return nil
	}
	delete(s.claims, c)
	s.reserved.Add(-c.roomPerJob * int64(c.running+c.unstarted))
	for _, jobs := range c.ids {
		for id := jobs.From; id < jobs.To; id++ {
			if s.byJob[id] == c {
				delete(s.byJob, id)
				ids.Add(span.One(id))
			}
		}
	}
	return ids
}

// revoke ends a claim whose batch is no longer this boss's, and stops its jobs.
func (s *leases) revoke(c *claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.revokeLocked(c)
}

func (s *leases) revokeLocked(c *claim) {
	for _, ids := range s.removeLocked(c) {
		s.consumer.Revoke(ids)
	}
}

// notify tells the consumer of the cancels and pauses in a batch, if that is one of its
// claims. It may have been told before.
func (s *leases) notify(b *batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range b.data.Runs {
		if c := s.byJob[r.Id]; r.Schedule != nil && c != nil && c.subject == b.subject && c.lease == s.active.Load() {
			queue.Transition{From: new(pb.Run), To: r}.Notify(s.consumer)
		}
	}
}

// recall asks for all jobs back that a pause of the queue applies to.
func (s *leases) recall(pause uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.claims {
		for _, ids := range c.ids {
			if c.spec.Owner == 0 {
				s.consumer.Recall(ids)
			}
		}
	}
	s.recalledFor = pause
}

func (s *leases) list() []*claim {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.claims))
}

// byClaim divides changes among the claims. Those of revoked jobs are dropped.
func (s *leases) byClaim(changes *queue.Changes) map[*claim]*queue.Changes {
	s.mu.Lock()
	defer s.mu.Unlock()
	divided := map[*claim]*queue.Changes{}
	of := func(id uint64) *queue.Changes {
		c := s.byJob[id]
		if divided[c] == nil {
			divided[c] = new(queue.Changes)
		}
		return divided[c]
	}
	for _, mark := range changes.Marks {
		part := of(mark.Id)
		part.Marks = append(part.Marks, mark)
	}
	for _, piece := range changes.Output {
		part := of(piece.Id)
		part.Output = append(part.Output, piece)
	}
	for _, result := range changes.Results {
		part := of(result.Id)
		part.Results = append(part.Results, result)
	}
	for _, deferred := range changes.Deferred {
		part := of(deferred.ID)
		part.Deferred = append(part.Deferred, deferred)
	}
	for _, ids := range changes.Returned {
		part := of(ids.From)
		part.Returned = append(part.Returned, ids)
	}
	delete(divided, nil)
	return divided
}
