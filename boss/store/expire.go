package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"go.etcd.io/bbolt"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// Housekeeping deals with this many batches, or files, in one transaction.
const chore = 256

// housekeep removes what a kill has left, and then results as they expire.
func (s *store) housekeep() {
	complain := func(err error) {
		if err != nil && !errors.Is(err, errClosed) {
			s.holder.Log(slog.LevelWarn, "housekeeping failed", err.Error())
		}
	}
	complain(s.removeOrphans())
	ticker := time.NewTicker(min(max(s.Keep/4, 10*time.Millisecond), time.Minute))
	defer ticker.Stop()
	for {
		var more bool
		err := s.change(context.Background(), s.lone, func(t *txn) (err error) {
			more, err = t.expire(time.Now().Add(-s.Keep))
			return err
		})
		if complain(err); more && err == nil {
			continue
		}
		select {
		case <-ticker.C:
		case <-s.closing:
			return
		}
	}
}

// removeOrphans removes the private inputs of jobs that have ended, or were never accepted.
func (s *store) removeOrphans() error {
	dir, err := os.Open(filepath.Join(s.Dir, privateDir))
	if err != nil {
		return err
	}
	defer dir.Close()
	for {
		names, err := dir.Readdirnames(chore)
		if err == nil {
			err = s.change(context.Background(), s.lone, func(t *txn) error {
				return each(names, t.removeOrphan)
			})
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (t *txn) removeOrphan(name string) error {
	id, _ := strconv.ParseUint(name, 10, 52)
	batch, pending, err := t.pendingAt(span.Span{From: id, To: id + 1})
	switch {
	case err != nil:
	case pending == nil || batch.From != id:
		t.removePrivate(id)
	case batch.Len() > 1:
		var r *pb.Run
		if r, err = readBatch(t.tx, batch); err == nil {
			ended := span.Set{batch}
			for _, unfinished := range pending.Runs {
				ended.Remove(span.Of(unfinished))
			}
			t.blankPrivate(r, ended)
		}
	}
	return err
}

// expire removes batches whose last job ended before a time, and reports whether
// there may be more.
func (t *txn) expire(before time.Time) (more bool, err error) {
	expiry := t.tx.Bucket(expiryBucket)
	for range chore {
		key, value := expiry.Cursor().First()
		if key == nil {
			return false, nil
		}
		if ended, _ := keyPair(key); !time.Unix(0, int64(ended)).Before(before) {
			return false, nil
		}
		var batch pb.Span
		t.dirty = true
		if err := cmp.Or(parse(value, &batch), expiry.Delete(bytes.Clone(key))); err != nil {
			return false, err
		}
		if err := t.forget(span.Span{From: batch.From, To: batch.To}); err != nil {
			return false, err
		}
	}
	return true, nil
}

// forget removes all trace of a batch. Its key goes with the last of its submission.
func (t *txn) forget(batch span.Span) error {
	jobs, results, output, keys := t.tx.Bucket(jobsBucket), t.tx.Bucket(resultsBucket), t.tx.Bucket(outputBucket), t.tx.Bucket(keysBucket)
	var oldResults []span.Span
	var oldOutput [][]byte
	for ids, value := range overlapping(results, batch) {
		// One damaged record must not keep all later ones from expiring.
		if r := new(pb.Run); parse(value, r) == nil {
			t.totals.Ended[r.Outcome.Failure.GetStatus()] -= ids.Len()
		}
		oldResults = append(oldResults, ids)
	}
	for _, id := range writers(t.tx, batch) {
		for key := range pieces(output, id, 0) {
			oldOutput = append(oldOutput, bytes.Clone(key))
		}
	}
	r, _ := readBatch(t.tx, batch)
	deleteResult := func(ids span.Span) error { return deleteRun(results, ids) }
	if err := cmp.Or(each(oldResults, deleteResult), each(oldOutput, output.Delete), deleteRun(jobs, batch)); err != nil || len(r.Spec.GetKey()) == 0 {
		return err
	}
	return forgetKey(keys, jobs, keyOf(r.Spec))
}

func forgetKey(keys, jobs *bbolt.Bucket, key []byte) error {
	var ids pb.Span
	if err := parse(keys.Get(key), &ids); err != nil {
		return err
	}
	for range overlapping(jobs, span.Span{From: ids.From, To: ids.To}) {
		return nil
	}
	return keys.Delete(key)
}
