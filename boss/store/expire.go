package store

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"go.etcd.io/bbolt"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	// Housekeeping deals with at most this many batches, or files, in one transaction.
	housekeepingStep = 256
	// Nothing is written during a compaction, so after an expiry, which nobody has asked
	// for, it copies at most this much.
	mostCopiedUnasked = 64 << 20
)

// housekeep removes what a kill has left, and then results as they expire.
func (s *store) housekeep() {
	report := func(err error) {
		if err != nil && !errors.Is(err, errClosed) {
			s.consumer.Log(slog.LevelWarn, "housekeeping failed", err.Error())
		}
	}
	ctx := context.Background()
	report(s.removeOrphans(ctx))
	ticker := time.NewTicker(min(max(s.options.Keep/4, 10*time.Millisecond), time.Minute))
	defer ticker.Stop()
	for {
		before := time.Now().Add(-s.options.Keep)
		report(s.expire(ctx, before))
		report(s.expireEarly(ctx, before))
		select {
		case <-ticker.C:
		case <-s.writer.closing:
			return
		}
	}
}

// expire removes the batches whose last job ended before a time.
func (s *store) expire(ctx context.Context, before time.Time) error {
	anyExpired := false
	for step := housekeepingStep; ; {
		var expired int
		err := s.writer.changeAlone(ctx, func(t *txn) (err error) {
			expired, err = t.expire(before, step)
			return err
		})
		switch {
		case err != nil && step > 1:
			step = 1 // a smaller transaction needs less room
		case err != nil:
			return err
		case expired > 0:
			anyExpired = true
		case anyExpired:
			return s.compact(ctx, mostCopiedUnasked)
		default:
			return nil
		}
	}
}

// expire removes up to so many batches, and returns how many entries it has dealt with.
func (t *txn) expire(before time.Time, most int) (int, error) {
	var keys [][]byte
	expiry, retried := t.tx.Bucket(expiryBucket), t.tx.Bucket(retriedBucket)
	for key, value := range prefixed(expiry, pairKey(0, 0), 0) {
		ended, _ := keyPair(key)
		if !time.Unix(0, int64(ended)).Before(before) || len(keys) == most || t.long() {
			break
		}
		keys = append(keys, slices.Clone(key))
		t.dirty = true
		var stored pb.Span
		if err := parse(value, &stored); err != nil {
			return 0, err
		}
		batch := span.Span{From: stored.From, To: stored.To}
		obsolete, err := readNumber(retried, spanKey(batch))
		switch {
		case err != nil:
		case obsolete > 0:
			err = putNumber(retried, spanKey(batch), obsolete-1)
		default:
			err = t.delete(batch, span.Set{batch})
		}
		if err != nil {
			return 0, err
		}
	}
	return len(keys), each(keys, expiry.Delete)
}

// expireEarly removes the old results of batches that have not ended, if the disk is
// full. Otherwise their remaining jobs could wait for that room for ever.
func (s *store) expireEarly(ctx context.Context, before time.Time) error {
	var full bool
	err := s.writer.changeAlone(ctx, func(t *txn) error {
		full = t.w.space.scarce()
		return nil
	})
	if err != nil || !full {
		return err
	}
	var old span.Set
	err = s.file.view(func(tx *bbolt.Tx) error {
		pages := pageReleaser{tx: tx}
		for batch := range overlapping(tx.Bucket(pendingBucket), span.All) {
			if batch.Len() == 1 {
				continue
			}
			for ids, value := range overlapping(tx.Bucket(resultsBucket), batch) {
				var result pb.Run
				if parse(value, &result) == nil && ranBefore(result.Outcome, before) {
					old.Add(ids)
				}
				pages.read(value)
			}
		}
		return nil
	})
	if err != nil || len(old) == 0 {
		return err
	}
	_, err = s.Delete(ctx, old)
	return err
}

// ranBefore reports whether some jobs ran, and all had ended before a time.
func ranBefore(outcome *pb.Outcome, before time.Time) bool {
	for i, start := range outcome.GetStartsNs() {
		if start+outcome.DurationsNs[i] >= before.UnixNano() {
			return false
		}
	}
	return len(outcome.GetStartsNs()) > 0
}
