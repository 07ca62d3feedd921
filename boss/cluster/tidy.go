package cluster

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/bossworker/bossworker/internal/span"
)

// expireKey lets a submission's key expire with its results, if they all come at once.
func (q *queue) expireKey(c *change, p *part, ended span.Set) bool {
	if len(p.Spec.Key) == 0 || ended.Len() < fromWire(p.Submission).Len() {
		return false
	}
	position := c.add(q.key(p.Spec.Key), encode(p.Submission), q.Keep)
	c.writes[position].Header.Set(jetstream.MsgRollup, jetstream.MsgRollupSubject)
	return true
}

const tidyingDelay = 100 * time.Millisecond

// tidyAfter is called when a part's last job has ended.
func (q *queue) tidyAfter(p *part) {
	if len(p.Chunks) > 0 || len(p.Spec.Key) > 0 {
		q.leftovers.add(p)
	}
}

func (q *queue) tidy(parts []*part) {
	bySubmission := map[span.Span]*part{}
	for _, p := range parts {
		bySubmission[fromWire(p.Submission)] = p
	}
	for _, p := range bySubmission {
		err := q.tidySubmission(q.ctx, p)
		if err != nil && passing(err) && !errors.Is(err, errConflict) && !errors.Is(err, errDamaged) {
			q.tidyAfter(p)
		} else {
			q.report("cannot tidy up", err)
		}
	}
}

// tidySubmission erases the inputs of a submission that has ended, and lets its
// key expire with its results.
func (q *queue) tidySubmission(ctx context.Context, p *part) error {
	ids, key := fromWire(p.Submission), p.Spec.Key
	if unfinished, err := q.exist(ctx, ids, false); unfinished || err != nil {
		return err
	}
	for chunk := ids; chunk.Len() > 0 && len(p.Chunks) > 0; {
		info, err := q.describeObject(ctx, inputObject(ids, chunk))
		if err != nil {
			return err
		} else if info == nil {
			break // the sweep finds any others
		}
		next, _ := strconv.ParseUint(info.Description, 10, 64)
		if err := q.eraseObject(ctx, info); err != nil || next <= chunk.From {
			return err
		}
		chunk.From = next
	}
	if len(key) == 0 {
		return nil
	}
	m, err := q.last(ctx, q.stream, q.key(key))
	if m == nil || string(m.Data) != string(encode(toWire(ids))) {
		return err
	}
	var c change
	c.replace(m.Subject, m.Sequence, m.Data, q.Keep)
	return q.commit(ctx, &c)
}
