package cluster

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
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

// sweep erases the objects that have expired, and what dead bosses have left.
func (q *queue) sweep() {
	for sleep(q.ctx, min(q.Keep, 2*q.Lease)) == nil {
		if q.held.current() != nil {
			q.report("cannot tidy up", errors.Join(q.sweepObjects(q.ctx, abandoned), q.sweepTallies(q.ctx)))
		}
	}
}

// sweepObjects leaves alone what has been half done for less than age.
func (q *queue) sweepObjects(ctx context.Context, age time.Duration) error {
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
		delete(strays, o.description(info))
		spent, err := q.spent(ctx, info, state.TimeStamp, age, ended)
		if spent {
			err = q.eraseObject(ctx, info)
		}
		if err != nil {
			return err
		}
	}
	return q.sweepChunks(ctx, strays, state.TimeStamp.Add(-age))
}

// spent reports whether nothing needs an object any more.
func (q *queue) spent(ctx context.Context, info *jetstream.ObjectInfo, now time.Time, age time.Duration, ended map[span.Span]bool) (bool, error) {
	if strings.HasPrefix(info.Name, resultPrefix) {
		expires, err := strconv.ParseInt(info.Name[strings.LastIndex(info.Name, ".")+1:], 10, 64)
		// Its record was written up to a lease later, and counts from then.
		return err == nil && now.After(time.Unix(expires, 0).Add(q.Lease)), nil
	}
	ids := spanIn(info.Name)
	if _, known := ended[ids]; !known && ids.Len() > 0 && now.Sub(info.ModTime) > age {
		unfinished, err := q.exist(ctx, ids, false)
		if err != nil {
			return false, err
		}
		ended[ids] = !unfinished
	}
	return ended[ids], nil
}

// sweepChunks erases the beginnings of objects that were never finished.
func (q *queue) sweepChunks(ctx context.Context, strays map[string]bool, before time.Time) error {
	for subject := range strays {
		if strings.HasPrefix(subject, q.objects.subject("M", "")) {
			return nil // the list was incomplete
		}
	}
	for subject := range strays {
		m, err := q.last(ctx, q.objects.stream, subject)
		if m != nil && m.Time.Before(before) {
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
