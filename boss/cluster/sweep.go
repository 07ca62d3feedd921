package cluster

import (
	"context"
	"encoding/base64"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/bossworker/bossworker/internal/span"
)

// Whatever has been half done for this long belongs to a boss that died.
const abandoned = 2 * puttingTime

// report logs the failure of something that nobody waits for.
func (q *queue) report(event string, err error) {
	if err != nil && q.ctx.Err() == nil && !errors.Is(err, errConflict) {
		q.holder.Log(slog.LevelWarn, event, err.Error())
	}
}

// leftovers are submissions that may have ended, and have a key or objects.
type leftovers struct {
	mu      sync.Mutex
	waiting map[span.Span]*part
}

// expireKey lets a submission's key expire with its results, if they all come at once.
func (q *queue) expireKey(c *change, p *part, ended span.Set) bool {
	if len(p.Spec.Key) == 0 || ended.Len() < fromWire(p.Submission).Len() {
		return false
	}
	position := c.add(q.key(p.Spec.Key), encode(p.Submission), q.Keep)
	c.writes[position].Header.Set(jetstream.MsgRollup, jetstream.MsgRollupSubject)
	return true
}

// tidyAfter is called when a part's last job has ended.
func (q *queue) tidyAfter(p *part) {
	if len(p.Chunks) == 0 && len(p.Spec.Key) == 0 {
		return
	}
	l := &q.leftovers
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiting == nil {
		l.waiting = map[span.Span]*part{}
		q.later(q.tidy)
	}
	l.waiting[fromWire(p.Submission)] = p
}

func (q *queue) tidy() {
	const gathering = 100 * time.Millisecond
	_ = sleep(q.ctx, gathering)
	q.leftovers.mu.Lock()
	waiting := q.leftovers.waiting
	q.leftovers.waiting = nil
	q.leftovers.mu.Unlock()
	for _, p := range waiting {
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

// describeObject returns nil if there is no such object.
func (q *queue) describeObject(ctx context.Context, name string) (*jetstream.ObjectInfo, error) {
	return persist(ctx, q, func(ctx context.Context) (*jetstream.ObjectInfo, error) {
		info, err := q.objects.GetInfo(ctx, name)
		if errors.Is(err, jetstream.ErrObjectNotFound) {
			return nil, nil
		}
		return info, err
	})
}

// eraseObject is the library's Delete, without the marker that would stay for ever.
func (q *queue) eraseObject(ctx context.Context, info *jetstream.ObjectInfo) error {
	o := q.objects
	if err := q.purge(ctx, o.stream, o.subject("C", info.NUID)); err != nil {
		return err
	}
	return q.purge(ctx, o.stream, o.subject("M", base64.URLEncoding.EncodeToString([]byte(info.Name))))
}

// subject is that of an object's chunks (C) or of its description (M).
func (o objects) subject(kind, name string) string { return "$O." + o.bucket + "." + kind + "." + name }

// sweep erases the objects that have expired, and what dead bosses have left.
func (q *queue) sweep() {
	for sleep(q.ctx, min(q.Keep, 2*q.Lease)) == nil {
		if q.held.current() != nil {
			q.report("cannot tidy up", errors.Join(q.sweepObjects(q.ctx), q.sweepTallies(q.ctx)))
		}
	}
}

func (q *queue) sweepObjects(ctx context.Context) error {
	o := q.objects
	state, subjects, err := q.survey(ctx, o.stream, "$O."+o.bucket+".>")
	if err != nil || len(subjects) == 0 {
		return err
	}
	listing, cancel := q.bound(ctx, q.patience())
	defer cancel()
	infos, err := o.List(listing)
	if err != nil && !errors.Is(err, jetstream.ErrNoObjectsFound) {
		return err
	}
	ended := map[span.Span]bool{}
	strays := map[string]bool{}
	for _, subject := range subjects {
		strays[subject] = true
	}
	for _, info := range infos {
		delete(strays, o.subject("C", info.NUID))
		delete(strays, o.subject("M", base64.URLEncoding.EncodeToString([]byte(info.Name))))
		spent, err := q.spent(ctx, info, state.TimeStamp, ended)
		if spent {
			err = q.eraseObject(ctx, info)
		}
		if err != nil {
			return err
		}
	}
	return q.sweepChunks(ctx, strays, state.TimeStamp)
}

// spent reports whether nothing needs an object any more.
func (q *queue) spent(ctx context.Context, info *jetstream.ObjectInfo, now time.Time, ended map[span.Span]bool) (bool, error) {
	if strings.HasPrefix(info.Name, resultPrefix) {
		expires, err := strconv.ParseInt(info.Name[strings.LastIndex(info.Name, ".")+1:], 10, 64)
		// Its record was written up to a lease later, and counts from then.
		return err == nil && now.After(time.Unix(expires, 0).Add(q.Lease)), nil
	}
	ids := spanIn(info.Name)
	if _, known := ended[ids]; !known && ids.Len() > 0 && now.Sub(info.ModTime) > abandoned {
		unfinished, err := q.exist(ctx, ids, false)
		if err != nil {
			return false, err
		}
		ended[ids] = !unfinished
	}
	return ended[ids], nil
}

// sweepChunks erases the beginnings of objects that were never finished.
func (q *queue) sweepChunks(ctx context.Context, strays map[string]bool, now time.Time) error {
	for subject := range strays {
		if strings.HasPrefix(subject, q.objects.subject("M", "")) {
			return nil // the list was incomplete
		}
	}
	for subject := range strays {
		m, err := q.last(ctx, q.objects.stream, subject)
		if m != nil && now.Sub(m.Time) > abandoned {
			err = q.purge(ctx, q.objects.stream, subject)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// sweepTallies takes over the counts of bosses that are long gone, so that their
// number does not grow.
func (q *queue) sweepTallies(ctx context.Context) error {
	peers, err := q.census(ctx)
	for _, p := range peers {
		if err == nil && p.record.Subject != q.tally(q.id) && (p.LeaseNs == 0 || p.remaining() < -abandoned) {
			c := change{counts: counts{unfinished: p.Unfinished, inherited: p.Periods}}
			c.erase(p.record.Subject, p.record.Sequence)
			err = q.commit(ctx, &c)
		}
	}
	return err
}
