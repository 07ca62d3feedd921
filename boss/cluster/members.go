package cluster

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	pb "github.com/bossworker/bossworker/proto"
)

// A member is a boss, as its heartbeat shows it. The zero member has left.
type member struct {
	heartbeat *pb.BossHeartbeat
	record    *stream.Record
	silent    time.Duration // by the server's clock alone
}

func memberIn(record *stream.Record, now time.Time) (member, error) {
	m := member{heartbeat: new(pb.BossHeartbeat), record: record, silent: max(now.Sub(record.Time), 0)}
	return m, decode(record, m.heartbeat)
}

// remaining returns how much longer the boss's lease lasts if it stays silent.
func (m member) remaining() time.Duration { return time.Duration(m.heartbeat.GetLeaseNs()) - m.silent }

func (m member) alive() bool { return m.remaining() > 0 && m.heartbeat.Member != nil }

// listMembers returns the bosses whose heartbeats match a filter, by host and age. It
// passes tombstones to deleted.
func listMembers(ctx context.Context, conn *connection, filter string, deleted func(*stream.Record)) ([]member, error) {
	listing, err := conn.jobs.List(ctx, filter)
	if err != nil {
		return nil, err
	}
	var members []member
	err = conn.jobs.ReadAll(ctx, listing.Subjects, func(record *stream.Record) error {
		if record == nil || record.Subject == conn.subjects.upgradeNotice() {
			return nil
		}
		if len(record.Data) == 0 {
			deleted(record)
			return nil
		}
		m, err := memberIn(record, listing.Now)
		members = append(members, m)
		return err
	})
	slices.SortFunc(members, func(x, y member) int {
		a, b := x.heartbeat.Member, y.heartbeat.Member
		return cmp.Or(bytes.Compare(a.GetHost(), b.GetHost()), cmp.Compare(a.GetStartedNs(), b.GetStartedNs()))
	})
	return members, err
}

// A memberCache answers whether bosses are alive, for the length of one operation. It
// reads each boss at most once for all the batches that were stored before. It is safe
// for concurrent use.
type memberCache struct {
	conn   *connection
	leases *leases

	mu      sync.Mutex
	now     time.Time
	members map[uint64]member
}

// get returns a boss's heartbeat, as of the write with a sequence number or later.
func (c *memberCache) get(ctx context.Context, id, seq uint64) (member, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A lease that was over may have been followed by a new one.
	if m := c.members[id]; m.record != nil && (m.record.Seq >= seq || m.alive()) {
		return m, nil
	}
	record, err := c.conn.jobs.Last(ctx, c.conn.subjects.heartbeat(id))
	if record == nil {
		return member{}, err
	}
	if c.now.IsZero() {
		listing, err := c.conn.jobs.List(ctx, "")
		if err != nil {
			return member{}, err
		}
		c.now, c.members = listing.Now, map[uint64]member{}
	}
	m, err := memberIn(record, c.now)
	if err == nil {
		c.members[id] = m
	}
	return m, err
}

// heldFor returns how much longer a batch's holder may have it; 0 if it has none.
func (c *memberCache) heldFor(ctx context.Context, b *batch) (time.Duration, error) {
	if b.data.Holder == 0 {
		return 0, nil
	}
	if own := c.leases.active.Load(); own != nil && b.data.Holder == c.conn.bossID && b.data.Lease == own.number {
		return c.conn.options.Lease, nil
	}
	holder, err := c.get(ctx, b.data.Holder, b.seq)
	if err != nil || holder.heartbeat.GetLease() > b.data.Lease {
		return 0, err
	}
	return max(holder.remaining(), 0), nil
}

// orphaned reports whether the boss whose client waited for a batch's jobs is gone.
// The caller has been in touch with NATS since it got the lease.
func (c *memberCache) orphaned(ctx context.Context, b *batch, own *lease) (bool, error) {
	id := b.data.Spec.Owner
	if id == 0 || id == c.conn.bossID {
		return false, nil
	}
	owner, err := c.get(ctx, id, 0)
	if err != nil {
		return false, err
	}
	length := time.Duration(owner.heartbeat.GetLeaseNs())
	// After an outage of NATS all bosses look dead until each has written again.
	return length == 0 || (owner.remaining() <= 0 && time.Since(own.began) > length/2), nil
}
