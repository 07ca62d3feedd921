package cluster

import (
	"bytes"
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

const statuses = int(pb.Status_STATUS_SKIPPED) + 1

// counts is what a change adds to its boss's tally.
type counts struct {
	unfinished int64
	ended      [statuses]uint64
	inherited  []*pb.Period
}

func (c *counts) addTo(tally *pb.Tally, keep time.Duration) {
	// Results leave the counts in this many steps, each a little after they expire.
	const steps = 64
	now := time.Now()
	tally.Unfinished += c.unfinished
	if c.ended != [statuses]uint64{} {
		step := keep / steps
		addPeriod(tally, &pb.Period{ExpiresNs: now.Add(keep + step).Truncate(step).UnixNano(), Ended: c.ended[:]})
	}
	for _, period := range c.inherited {
		addPeriod(tally, period)
	}
	tally.Periods = slices.DeleteFunc(tally.Periods, func(p *pb.Period) bool { return p.ExpiresNs < now.UnixNano() })
}

func addPeriod(tally *pb.Tally, period *pb.Period) {
	i := slices.IndexFunc(tally.Periods, func(p *pb.Period) bool { return p.ExpiresNs == period.ExpiresNs })
	if i < 0 {
		i = len(tally.Periods)
		tally.Periods = append(tally.Periods, &pb.Period{ExpiresNs: period.ExpiresNs, Ended: make([]uint64, statuses)})
	}
	addEnded(tally.Periods[i].Ended, period)
}

func addEnded(sums []uint64, period *pb.Period) {
	for status := range min(len(sums), len(period.Ended)) {
		sums[status] += period.Ended[status]
	}
}

// sign fills in what a tally says about the boss at this moment.
func (q *queue) sign(tally *pb.Tally) {
	tally.Nonce = rand.Uint64()
	tally.Member = &pb.Member{Host: q.member.Host, Pid: q.member.Pid, Workers: q.workers.Load(), StartedNs: q.member.StartedNs}
	q.held.describe(tally)
}

// A peer is a boss, as its tally shows it.
type peer struct {
	*pb.Tally
	record *message
	silent time.Duration
}

// remaining returns how much longer the boss's lease lasts if it stays silent.
func (p peer) remaining() time.Duration { return time.Duration(p.GetLeaseNs()) - p.silent }

// A roll looks up bosses, each once. It goes by the server's clock alone.
type roll struct {
	q     *queue
	now   time.Time
	peers map[uint64]peer
}

func (r *roll) read(ctx context.Context, m *message) (peer, error) {
	if r.now.IsZero() {
		info, _, err := r.q.survey(ctx, r.q.stream, "")
		if err != nil {
			return peer{}, err
		}
		r.now = info.TimeStamp
	}
	p := peer{Tally: new(pb.Tally), record: m, silent: max(r.now.Sub(m.Time), 0)}
	return p, decode(m, p.Tally)
}

func (r *roll) peer(ctx context.Context, id uint64) (p peer, err error) {
	if p, ok := r.peers[id]; ok {
		return p, nil
	}
	m, err := r.q.last(ctx, r.q.stream, r.q.tally(id))
	if m != nil {
		p, err = r.read(ctx, m)
	}
	if r.peers == nil {
		r.peers = map[uint64]peer{}
	}
	if err == nil {
		r.peers[id] = p
	}
	return p, err
}

// leased returns how much longer a part's holder may have it; 0 if it is free.
func (r *roll) leased(ctx context.Context, p *part) (time.Duration, error) {
	if p.Holder == 0 {
		return 0, nil
	}
	holder, err := r.peer(ctx, p.Holder)
	if err != nil || holder.GetLease() > p.Lease {
		return 0, err
	}
	return max(holder.remaining(), 0), nil
}

// orphaned reports whether the boss whose client waited for a part's jobs is gone.
func (r *roll) orphaned(ctx context.Context, spec *pb.Spec) (bool, error) {
	if spec.Owner == 0 || spec.Owner == r.q.id {
		return false, nil
	}
	owner, err := r.peer(ctx, spec.Owner)
	// After an outage of NATS all bosses look dead until each has written again.
	return err == nil && (owner.GetLeaseNs() == 0 || (owner.remaining() <= 0 && r.q.held.settled(time.Duration(owner.LeaseNs)))), err
}

// census returns the tallies of all bosses, living and dead.
func (q *queue) census(ctx context.Context) ([]peer, error) {
	info, subjects, err := q.survey(ctx, q.stream, q.prefix+tallyKind+".*")
	if err != nil {
		return nil, err
	}
	r := roll{q: q, now: info.TimeStamp}
	var peers []peer
	err = q.readAll(ctx, subjects, func(m *message) error {
		p, err := r.read(ctx, m)
		peers = append(peers, p)
		return err
	})
	return peers, err
}

// Summary adds up the tallies.
func (q *queue) Summary(ctx context.Context) (*pb.Summary, error) {
	q.loose.flush(ctx)
	peers, err := q.census(ctx)
	if err != nil {
		return nil, err
	}
	summary := &pb.Summary{Ended: make([]uint64, statuses)}
	var unfinished int64
	for _, p := range peers {
		unfinished += p.Unfinished
		for _, period := range p.Periods {
			if period.ExpiresNs > time.Now().UnixNano() {
				addEnded(summary.Ended, period)
			}
		}
		if p.remaining() > 0 && p.Member != nil {
			summary.Running += p.Running
			summary.Bosses = append(summary.Bosses, p.Member)
		}
	}
	summary.Queued = uint64(max(unfinished-int64(summary.Running), 0))
	slices.SortFunc(summary.Bosses, func(a, b *pb.Member) int {
		return cmp.Or(bytes.Compare(a.Host, b.Host), cmp.Compare(a.StartedNs, b.StartedNs))
	})
	return summary, nil
}
