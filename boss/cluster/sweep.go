package cluster

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/bossworker/bossworker/internal/span"
)

// Whatever has been half done for this long belongs to a boss that died.
const abandonedAge = 2 * submitTimeout

// A sweeper removes what bosses that died have left. Every boss runs one.
type sweeper struct {
	conn      *connection
	leases    *leases
	index     *index
	writer    *writer
	blobs     *blobStore
	objects   *objectStore
	collector *collector
}

func (s *sweeper) run() {
	background, options := s.conn.background, s.conn.options
	var inputsSwept time.Time
	for background.sleep(min(options.Keep, 2*options.Lease)) {
		if s.leases.active.Load() == nil {
			continue
		}
		err := errors.Join(s.sweepObjects(background.ctx), s.sweepHeartbeats(background.ctx))
		if time.Since(inputsSwept) > abandonedAge/2 {
			inputsSwept = time.Now()
			err = errors.Join(err, s.sweepInputs(background.ctx, abandonedAge))
		}
		background.report("cannot clean up", err)
	}
}

// sweepInputs removes the input blobs of some age whose jobs have ended, or were never
// stored. It reads no batch for a blob that the subject of a pending one is about.
func (s *sweeper) sweepInputs(ctx context.Context, age time.Duration) error {
	blobs, err := s.conn.jobs.List(ctx, s.blobs.subject(inputBlob+".*.*", "0"))
	if err != nil || len(blobs.Subjects) == 0 {
		return err
	}
	batches, err := s.conn.jobs.List(ctx, s.conn.subjects.all(pendingKind))
	if err != nil {
		return err
	}
	var spans []span.Span
	for _, subject := range slices.DeleteFunc(batches.Subjects, isStaged) {
		spans = append(spans, spanIn(subject))
	}
	pending := span.Collect(spans)
	for _, subject := range blobs.Subjects {
		name := strings.TrimSuffix(strings.TrimPrefix(subject, s.conn.subjects.prefix+blobKind+"."), ".0")
		if pending.Overlaps(spanIn(name)) {
			continue
		}
		first, err := s.conn.jobs.Last(ctx, subject)
		if first != nil && blobs.Now.Sub(first.Time) >= age {
			err = s.collector.collect(ctx, garbage{blob: name, neededBy: spanIn(name)})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// sweepObjects removes what has expired or ended of the objects of format 1.
func (s *sweeper) sweepObjects(ctx context.Context) error {
	needed := map[span.Span]bool{}
	return s.objects.sweep(ctx, func(o object, now time.Time) (bool, error) {
		if expires, ok := o.expiry(); ok {
			// Its record was written up to a lease later, and counts from then.
			return now.After(expires.Add(s.conn.options.Lease)), nil
		}
		submission := spanIn(o.Name)
		if _, known := needed[submission]; !known {
			unfinished, err := s.index.exist(ctx, submission, false)
			if err != nil {
				return false, err
			}
			needed[submission] = unfinished
		}
		return !needed[submission], nil
	})
}

// sweepHeartbeats takes over the counts of bosses that are long gone, so that their
// number does not grow.
func (s *sweeper) sweepHeartbeats(ctx context.Context) error {
	members, err := listMembers(ctx, s.conn, s.conn.subjects.currentHeartbeats(), s.index.sawTombstone)
	for _, m := range members {
		gone := m.heartbeat.LeaseNs == 0 || m.remaining() < -abandonedAge
		if err == nil && gone && m.record.Subject != s.writer.subject {
			t := transaction{counts: countsIn(m.heartbeat)}
			t.delete(m.record.Subject, m.record.Seq, tombstoneTTL)
			err = s.writer.commit(ctx, &t)
		}
	}
	return err
}
