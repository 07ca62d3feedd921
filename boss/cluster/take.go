package cluster

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// The most jobs of one holding, so that all that happens to them fits in one batch.
const maxHolding = 512

// take makes this boss the holder of the first jobs of a ticket's part: at least
// one, and at most so many jobs and bytes. It returns nil, and has dealt with the
// ticket, if there are none to have.
func (q *queue) take(ticket jetstream.Msg, jobs, bytes uint64) *holding {
	l := q.held.current()
	if l == nil {
		giveBack(ticket)
		return nil
	}
	for {
		h, err := q.tryTake(l, ticket, min(jobs, maxHolding), bytes)
		switch {
		case errors.Is(err, errConflict):
			continue
		case err != nil && l.ctx.Err() == nil:
			q.holder.Log(slog.LevelError, "cannot take jobs", err.Error())
			_ = ticket.NakWithDelay(q.Lease) // it times out otherwise
		case err != nil:
			giveBack(ticket)
		}
		return h
	}
}

func (q *queue) tryTake(l *lease, ticket jetstream.Msg, jobs, bytes uint64) (*holding, error) {
	ctx, subject := l.ctx, string(ticket.Data())
	if !strings.HasPrefix(subject, q.prefix+partKind+".") || strings.ContainsAny(subject, "*> ") {
		return nil, errors.Join(damaged(ticket.Subject()), ticket.Term())
	}
	p, err := q.readPart(ctx, subject)
	if err != nil {
		return nil, err
	} else if p == nil {
		if err := q.confirmGone(ctx, subject); err != nil {
			return nil, err
		}
		return nil, ticket.Ack()
	}
	bosses := roll{q: q}
	if remaining, err := bosses.leased(ctx, p); err != nil {
		return nil, err
	} else if remaining > 0 {
		// Not for the whole lease, since the holder may be giving the part back just now.
		return nil, ticket.NakWithDelay(min(remaining, q.Lease/3))
	}
	if p, err = q.endDue(ctx, p, &bosses); err != nil {
		return nil, err
	} else if p == nil {
		return nil, ticket.Ack()
	}

	front, _ := divide(p.Runs, p.together(first(idsOf(p.Runs), jobs)))
	inputs, err := q.withInputs(ctx, p, front)
	if err != nil {
		return nil, err
	}
	ids := fitting(inputs, bytes)
	inputs, _ = divide(inputs, ids)
	front, rest := divide(p.Runs, ids)

	var c change
	q.enqueue(&c, p.with(rest))
	mine := p.with(front)
	mine.Holder, mine.Lease = q.id, l.number
	position := c.update(mine)
	if err := q.commit(ctx, &c); err != nil {
		return nil, err
	}
	mine.seq = c.first + uint64(position)
	return &holding{lease: l, ticket: ticket, taken: mine, part: mine, since: time.Now(), inputs: inputs, ids: ids, offered: idsOf(p.Runs).Len()}, nil
}

// fitting returns the first job, and as many more as have at most so many bytes with it.
func fitting(runs []*pb.Run, bytes uint64) (ids span.Set) {
	var total uint64
	for _, r := range runs {
		for i, size := range r.Inputs.GetSizes() {
			if total += uint64(size); total > bytes && len(ids) > 0 {
				return ids
			}
			ids.Add(one(r.Id + uint64(i)))
		}
	}
	return ids
}

// confirmGone fails with errConflict if a part that was not found exists after all.
// The answer may have come from a server that has just ceased to be the leader.
func (q *queue) confirmGone(ctx context.Context, subject string) error {
	m, err := q.last(ctx, q.stream, subject)
	switch {
	case err != nil:
		return err
	case m == nil:
		var c change
		c.erase(subject, 0)
		return q.commit(ctx, &c)
	case len(m.Data) > 0:
		return errConflict
	}
	q.noteErased(m)
	return nil
}
