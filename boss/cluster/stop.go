package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	durable "github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// notices are the stops that bosses have announced lately. They are what makes a
// cancel quick, and keeps busy bosses from outrunning it. What makes it certain is
// written into the parts.
type notices struct {
	mu           sync.Mutex
	since        time.Time
	recent, past map[pb.Cause]span.Set
}

func (n *notices) add(stop *pb.Stop, memory time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if time.Since(n.since) > memory {
		n.since, n.recent, n.past = time.Now(), map[pb.Cause]span.Set{}, n.recent
	}
	ids := n.recent[stop.Cause]
	for _, s := range stop.Ids {
		ids.Add(fromWire(s))
	}
	n.recent[stop.Cause] = ids
}

func (n *notices) about(ids span.Set) (stops []*pb.Stop) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, causes := range []map[pb.Cause]span.Set{n.past, n.recent} {
		for cause, stopped := range causes {
			if both := common(ids, stopped); len(both) > 0 {
				stops = append(stops, &pb.Stop{Ids: both.Wire(), Cause: cause})
			}
		}
	}
	return stops
}

func (q *queue) announce(ids span.Set, cause pb.Cause) {
	for some := range slices.Chunk(ids, 16<<10) {
		stop := &pb.Stop{Ids: some.Wire(), Cause: cause}
		q.notices.add(stop, q.Lease)
		_ = q.conn.Publish(q.stopNotices, encode(stop)) // a notice may be lost
	}
}

func (q *queue) heardOfStop(m *nats.Msg) {
	stop := new(pb.Stop)
	if proto.Unmarshal(m.Data, stop) != nil {
		return
	}
	q.notices.add(stop, q.Lease)
	ids := span.FromWire(stop.Ids)
	q.held.mu.Lock()
	defer q.held.mu.Unlock()
	for h := range q.held.holdings {
		q.passOn([]*pb.Stop{{Ids: common(h.ids, ids).Wire(), Cause: stop.Cause}})
	}
}

// passOn tells the boss of stops. It may have been told before.
func (q *queue) passOn(stops []*pb.Stop) {
	for _, stop := range stops {
		for _, ids := range stop.Ids {
			q.holder.Cancel(fromWire(ids), stop.Cause)
		}
	}
}

// Cancel ends the jobs that nobody holds, and writes a stop into the parts of the others.
func (q *queue) Cancel(ctx context.Context, ids span.Set, cause pb.Cause) error {
	for ids = slices.Clone(ids); len(ids) > 0; {
		q.announce(ids, cause)
		var again span.Set
		bosses, seen := roll{q: q}, map[*part]bool{}
		err := q.walk(ctx, ids, walking{}, func(jobs []found) error {
			for _, job := range jobs {
				if p := job.part; !seen[p] {
					seen[p] = true
					targets := common(idsOf(p.Runs), ids)
					if err := q.stopPart(ctx, p, &pb.Stop{Ids: targets.Wire(), Cause: cause}, &bosses); errors.Is(err, errConflict) {
						for _, s := range targets {
							again.Add(s)
						}
					} else if err != nil {
						return err
					}
				}
			}
			return nil
		})
		if ids = again; err != nil {
			return err
		}
	}
	return nil
}

func (q *queue) stopPart(ctx context.Context, p *part, stop *pb.Stop, bosses *roll) error {
	if isLoose(p.subject) {
		return cmp.Or(q.admit(ctx, doubtTime, p), errConflict) // the jobs have moved
	}
	if len(p.Runs)+len(stop.Ids) > mostPieces {
		return cmp.Or(q.halve(ctx, p), errConflict)
	}
	remaining, err := bosses.leased(ctx, p)
	if err != nil {
		return err
	}
	p = p.with(p.Runs)
	p.Stops = append(p.Stops, stop)
	if remaining == 0 {
		_, err = q.endDue(ctx, p, bosses)
		return err
	}
	var c change
	c.update(p)
	return q.commitSoon(ctx, &c)
}

// Scattered cancels cut a part into pieces, and it must still fit in a message.
// One that is held never has so many.
const mostPieces = 8 * maxHolding

// halve moves the later half of a part's jobs into a new one.
func (q *queue) halve(ctx context.Context, p *part) error {
	ids := idsOf(p.Runs)
	front, back := divide(p.Runs, first(ids, ids.Len()/2))
	var c change
	q.enqueue(&c, p.with(back))
	c.update(p.with(front))
	return q.commitSoon(ctx, &c)
}

// due returns the reasons why jobs of a part must end.
func (q *queue) due(ctx context.Context, p *part, bosses *roll) ([]*pb.Stop, error) {
	ids := idsOf(p.Runs)
	stops := slices.Concat(p.Stops, q.notices.about(ids))
	if deadline := p.Spec.DeadlineNs; deadline != 0 && deadline <= time.Now().UnixNano() {
		return append(stops, &pb.Stop{Ids: ids.Wire(), Cause: pb.Cause_CAUSE_DEADLINE}), nil
	}
	orphaned, err := bosses.orphaned(ctx, p.Spec)
	if orphaned {
		stops = append(stops, &pb.Stop{Ids: ids.Wire(), Cause: pb.Cause_CAUSE_CANCEL})
	}
	return stops, err
}

// endDue gives results to those jobs of a part that must end, and that nobody
// holds. It returns what is left of the part, or nil.
func (q *queue) endDue(ctx context.Context, p *part, bosses *roll) (*part, error) {
	stops, err := q.due(ctx, p, bosses)
	if err != nil {
		return nil, err
	}
	for _, stop := range stops {
		for targets := span.FromWire(stop.Ids); ; {
			ids := common(idsOf(p.Runs), targets)
			if len(ids) == 0 {
				break
			}
			before := p
			if p, err = q.end(ctx, p, ids, stop.Cause); err != nil {
				return nil, err
			} else if len(p.Runs) == 0 {
				q.tidyAfter(before)
				return nil, nil
			}
		}
	}
	return p, nil
}

// end stops as many of the given jobs as fit in one change.
func (q *queue) end(ctx context.Context, p *part, ids span.Set, cause pb.Cause) (_ *part, err error) {
	const most = 256
	ids = first(ids[:min(len(ids), most)], most*blockSize)
	if !p.Spec.Private {
		ids = p.together(ids)
	}
	stopped, rest := divide(p.Runs, ids)
	if !p.Spec.Private {
		if stopped, err = q.withInputs(ctx, p, stopped); err != nil {
			return nil, err
		}
	}
	results := make([]*pb.Run, len(stopped))
	for i, r := range stopped {
		results[i] = withInputsOf(durable.Stopped(r, cause), stopped[i:i+1], p.Spec)
	}
	var c change
	if err := q.addResults(ctx, &c, p, results, nil); err != nil {
		return nil, err
	}
	next := p.with(rest)
	next.Holder, next.Lease = 0, 0 // a boss that was only paused must find that it has lost them
	position := c.update(next)
	if err := q.commitSoon(ctx, &c); err != nil {
		return nil, err
	}
	next.seq = c.first + uint64(position)
	return next, nil
}
