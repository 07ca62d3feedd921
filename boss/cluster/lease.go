package cluster

import (
	"context"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	"github.com/bossworker/bossworker/boss/internal/queue"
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
	workers    uint32 // at the start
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
	abilities, workers := s.demand.abilities.Load(), s.workers
	if abilities != nil {
		workers = abilities.Cpus // which follows a resize
	}
	heartbeat.Member = &pb.Member{Host: hostname(), Pid: int32(os.Getpid()), StartedNs: s.started.UnixNano(), Workers: workers, Abilities: abilities}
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
