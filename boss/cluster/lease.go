package cluster

import (
	"context"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A lease is a time during which no other boss takes what this one has claimed.
type lease struct {
	number uint64
	began  time.Time
	until  time.Time // under leases.mu
	ctx    context.Context
	end    context.CancelFunc
}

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

// leases is a boss's current lease, and its claims.
//
// A boss has one lease for all that it holds, which each of its writes renews.
// JetStream's own, an item's ack wait, only says when to look at the item: that one
// confirms nothing to its holder, and so cannot tell a boss when to stop.
//
// A boss that has had no write confirmed for two thirds of the lease revokes its jobs.
// The last third is for them to die, and only then does its next lease begin.
//
// Every call of the consumer about a claim is made under mu, so none follows its Revoke.
type leases struct {
	consumer   queue.Consumer
	background *background
	demand     *demand
	workers    uint32
	started    time.Time
	// began is called when a lease has begun.
	began func()

	active   atomic.Pointer[lease] // nil between two; written under mu
	reserved atomic.Int64          // the room for the results of all claims; written under mu

	mu     sync.Mutex
	length time.Duration
	number uint64    // of the latest lease
	nextAt time.Time // when another may begin
	left   bool
	claims map[*claim]struct{}
	byJob  map[uint64]*claim
	// revoked are the items to give back once their jobs are dead.
	revoked []stream.Item
	// recalledFor is the pause of the queue for which the claims have been recalled.
	recalledFor uint64
}

var hostname = sync.OnceValue(func() []byte {
	name, _ := os.Hostname() // it is only shown
	return []byte(name)
})

// describe fills in what a heartbeat says about the boss at this moment.
func (s *leases) describe(heartbeat *pb.BossHeartbeat) {
	heartbeat.Member = &pb.Member{
		Host: hostname(), Pid: int32(os.Getpid()), StartedNs: s.started.UnixNano(), Workers: s.workers, Abilities: s.demand.abilities.Load(),
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	heartbeat.Lease, heartbeat.LeaseNs, heartbeat.Running = s.number, int64(s.length), 0
	if s.left {
		heartbeat.LeaseNs = 0
	} else if s.active.Load() == nil && time.Now().After(s.nextAt) {
		heartbeat.Lease++
	}
	var unstarted uint64
	for c := range s.claims {
		heartbeat.Member.Running += c.running
		if c.spec.Owner == 0 {
			heartbeat.Running += c.running
			unstarted += c.unstarted
		}
	}
	if unstarted == 0 {
		heartbeat.ObeyedPause = s.recalledFor
	}
}

// confirm takes note of a heartbeat that was sent at one time, and has arrived.
func (s *leases) confirm(sent time.Time, number uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	until := sent.Add(s.length * 2 / 3)
	if l := s.active.Load(); l != nil {
		if time.Now().Before(l.until) {
			l.until = until
		}
		return
	}
	if number == s.number || s.left {
		return
	}
	l := &lease{number: number, began: sent, until: until}
	l.ctx, l.end = context.WithCancel(s.background.ctx)
	s.number, s.claims, s.byJob = number, map[*claim]struct{}{}, map[uint64]*claim{}
	s.active.Store(l)
	giveBack(s.revoked)
	s.revoked = nil
	if number > 1 {
		s.consumer.Log(slog.LevelInfo, "taking jobs again", "")
	}
	s.began()
}

func giveBack(items []stream.Item) {
	for _, item := range items {
		item.Redeliver(0)
	}
}

// expire ends the lease if it is due to, and revokes its jobs.
func (s *leases) expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.active.Load()
	if l == nil || time.Now().Before(l.until) {
		return
	}
	s.active.Store(nil)
	s.consumer.Log(slog.LevelError, "lease lost", "NATS has confirmed nothing for too long, so this boss stops its jobs")
	for c := range s.claims {
		s.revoked = append(s.revoked, c.item)
		s.revokeLocked(c)
	}
	l.end()
	s.nextAt = time.Now().Add(s.length / 3)
}

// leave ends the lease for good, and returns the items of what was still claimed.
func (s *leases) leave() []stream.Item {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.claims {
		s.revoked = append(s.revoked, c.item)
	}
	if l := s.active.Swap(nil); l != nil {
		l.end()
	}
	s.claims, s.left = nil, true
	return s.revoked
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
