package cluster

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A boss has one lease for all that it holds, which each of its writes renews.
// JetStream's own, a ticket's ack wait, only says when to look at it: that one
// confirms nothing to its holder, and so cannot tell a boss when to stop.
//
// A boss that has had no write confirmed for two thirds of the lease kills its
// jobs. The last third is for them to die.

// held is the lease, and the jobs held under it.
type held struct {
	mu       sync.Mutex
	length   time.Duration
	lease    *lease // nil between two
	number   uint64 // of the latest
	free     time.Time
	left     bool
	holdings map[*holding]struct{}
	byJob    map[uint64]*holding
	lost     []jetstream.Msg // tickets to give back once their jobs are dead
}

type lease struct {
	number       uint64
	began, until time.Time
	ctx          context.Context
	end          context.CancelFunc
}

// A holding is a part that this boss has taken.
type holding struct {
	lease   *lease
	ticket  jetstream.Msg
	taken   *part // as it was then
	since   time.Time
	inputs  []*pb.Run
	ids     span.Set
	offered uint64 // the jobs of the part that it was cut from

	// These belong to the caller of Record.
	part    *part
	outputs map[uint64][]outputRecord

	running uint64 // under held.mu
}

func (s *held) current() *lease {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lease
}

// settled reports whether this boss has been in touch for long enough that one
// with the given lease could have been too.
func (s *held) settled(lease time.Duration) bool {
	l := s.current()
	return l != nil && time.Since(l.began) > lease/2
}

func (s *held) describe(tally *pb.Tally) {
	s.mu.Lock()
	defer s.mu.Unlock()
	tally.Lease, tally.LeaseNs, tally.Running = s.number, int64(s.length), 0
	if s.left {
		tally.LeaseNs = 0
	} else if s.lease == nil && time.Now().After(s.free) {
		tally.Lease++
	}
	for h := range s.holdings {
		tally.Member.Running += h.running
		if h.taken.Spec.Owner == 0 {
			tally.Running += h.running
		}
	}
}

// confirmLease takes note of a write that was sent at one time, and has arrived.
func (q *queue) confirmLease(sent time.Time, number uint64) {
	s := &q.held
	s.mu.Lock()
	until := sent.Add(s.length * 2 / 3)
	if l := s.lease; l != nil || number == s.number || s.left {
		if l != nil && time.Now().Before(l.until) {
			l.until = until
		}
		s.mu.Unlock()
		return
	}
	l := &lease{number: number, began: sent, until: until}
	l.ctx, l.end = context.WithCancel(q.ctx)
	s.lease, s.number, s.holdings, s.byJob = l, number, map[*holding]struct{}{}, map[uint64]*holding{}
	lost := s.lost
	s.lost = nil
	s.mu.Unlock()

	giveBack(lost...)
	if number > 1 {
		q.holder.Log(slog.LevelInfo, "taking jobs again", "")
	}
	q.demand.change(func() { q.demand.leased = true })
	q.followers.rouse()
}

func giveBack(tickets ...jetstream.Msg) {
	for _, ticket := range tickets {
		_ = ticket.Nak() // or else it times out
	}
}

func (q *queue) beat(ctx context.Context) error { return q.commit(ctx, new(change)) }

func (q *queue) renewLease() {
	q.every(q.Lease/12, func() { _ = q.beat(q.ctx) }) // watchLease sees to failures
}

func (q *queue) watchLease() {
	s := &q.held
	q.every(q.Lease/100, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.lease == nil || time.Now().Before(s.lease.until) {
			return
		}
		q.holder.Log(slog.LevelError, "lease lost", "NATS has confirmed nothing for too long, so this boss stops its jobs")
		q.demand.change(func() { q.demand.leased = false })
		for h := range s.holdings {
			s.lost = append(s.lost, h.ticket)
			q.revoke(h)
		}
		s.lease.end()
		s.lease, s.free = nil, time.Now().Add(s.length/3)
	})
}

// leave ends the lease for good, and returns the tickets of what was still held.
func (s *held) leave() []jetstream.Msg {
	s.mu.Lock()
	defer s.mu.Unlock()
	for h := range s.holdings {
		s.lost = append(s.lost, h.ticket)
	}
	if s.lease != nil {
		s.lease.end()
	}
	s.lease, s.holdings, s.left = nil, nil, true
	return s.lost
}

// hold hands a part's jobs to the boss, unless the lease has ended meanwhile.
func (q *queue) hold(h *holding) bool {
	s := &q.held
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lease != h.lease {
		return false
	}
	s.holdings[h] = struct{}{}
	for _, r := range h.inputs {
		for id := range uint64(r.Count) {
			s.byJob[r.Id+id] = h
		}
		q.holder.Hold(&pb.Run{Id: r.Id, Count: r.Count, Spec: h.taken.Spec, Inputs: r.Inputs, Step: r.Step, Starts: r.Starts})
	}
	q.passOn(q.notices.about(h.ids))
	return true
}

// forget ends a holding, and returns those of its jobs that no later one has.
func (s *held) forget(h *holding) (ids span.Set) {
	delete(s.holdings, h)
	for _, r := range h.ids {
		for id := r.From; id < r.To; id++ {
			if s.byJob[id] == h {
				delete(s.byJob, id)
				ids.Add(one(id))
			}
		}
	}
	return ids
}

// revoke stops a holding's jobs. The caller has held.mu.
func (q *queue) revoke(h *holding) {
	for _, ids := range q.held.forget(h) {
		q.holder.Revoke(ids)
	}
}

// reread returns a holding's part as it is now, or nil after revoking it if that
// is no longer this boss's.
func (q *queue) reread(ctx context.Context, h *holding) (*part, error) {
	p, err := q.readPart(ctx, h.taken.subject)
	if p == nil && err == nil {
		err = q.confirmGone(ctx, h.taken.subject)
	}
	switch {
	case err != nil && !errors.Is(err, errDamaged):
		return nil, err
	case p != nil && p.seq < h.taken.seq:
		return nil, errors.New("NATS gave an answer that is out of date")
	case p != nil && p.Holder == q.id && p.Lease == h.lease.number:
		q.passOn(p.Stops)
		return p, nil
	}
	q.held.mu.Lock()
	defer q.held.mu.Unlock()
	q.revoke(h)
	return nil, nil
}

// patrol keeps the tickets of long jobs, and catches the stops whose notice was lost.
func (q *queue) patrol() {
	q.every(q.Lease/6, func() {
		q.held.mu.Lock()
		holdings := slices.Collect(maps.Keys(q.held.holdings))
		q.held.mu.Unlock()
		holdings = slices.DeleteFunc(holdings, func(h *holding) bool { return time.Since(h.since) < q.Lease/12 })
		for _, h := range holdings {
			_ = h.ticket.InProgress() // or else another boss draws it, and leaves it
		}
		bosses := roll{q: q}
		for _, h := range holdings {
			if p, _ := q.reread(h.lease.ctx, h); p != nil { // an error is tried again in the next round
				stops, _ := q.due(h.lease.ctx, p, &bosses)
				q.passOn(stops)
			}
		}
	})
}
