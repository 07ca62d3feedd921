package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

var errClosed = errors.New("the daemon is stopping")

// A request is a change. It may be applied again, if its first transaction failed.
type request struct {
	apply func(*txn) error
	done  chan error
}

// change has the writer commit a change, and waits for that.
func (s *store) change(ctx context.Context, way chan<- *request, apply func(*txn) error) error {
	r := &request{apply, make(chan error, 1)}
	select {
	case way <- r:
		return <-r.done
	case <-ctx.Done():
		return ctx.Err()
	case <-s.closing:
		return errClosed
	}
}

func (s *store) write() {
	for {
		select {
		case <-s.closing:
			return
		case <-s.wake:
		case r := <-s.lone:
			s.commit(r)
		case r := <-s.joint:
			s.commit(s.gather(r)...)
		}
		if err := s.handOver(); err != nil {
			s.holder.Log(slog.LevelError, "queued jobs cannot be read", err.Error())
		}
	}
}

// gather adds the requests that are waiting, or are just about to be.
func (s *store) gather(first *request) []*request {
	const most = 1024
	requests := []*request{first}
	runtime.Gosched()
	for len(requests) < most {
		select {
		case r := <-s.joint:
			requests = append(requests, r)
		default:
			return requests
		}
	}
	return requests
}

// commit applies requests together, or else one by one, so that a submission that
// does not fit keeps no result from being recorded.
func (s *store) commit(requests ...*request) {
	t := &txn{store: s, pending: map[span.Span]*pb.Pending{}, tails: map[uint64]*pb.Piece{}}
	err := guarded(func() error { return t.run(requests) })
	if err != nil {
		for _, undo := range t.undo {
			undo()
		}
	} else {
		t.publish()
	}
	for _, r := range requests {
		if err != nil && len(requests) > 1 {
			s.commit(r)
		} else {
			r.done <- err
		}
	}
}

// A txn is a transaction. What is in memory changes only once it has committed.
type txn struct {
	*store
	tx      *bbolt.Tx
	dirty   bool
	totals  *pb.Summary
	pending map[span.Span]*pb.Pending // by batch, to be written at the end
	tails   map[uint64]*pb.Piece      // the last output of each job that wrote
	ended   span.Set
	after   []func() // run with the store's lock
	first   []func() // run before those, without it
	undo    []func()
}

func (t *txn) run(requests []*request) (err error) {
	// The list of free pages spares the next start a walk over the whole file, but
	// each commit must write all of it.
	const longList = 4096
	free := t.db.Stats()
	t.db.NoFreelistSync = free.FreePageN+free.PendingPageN > longList
	if t.tx, err = t.db.Begin(true); err != nil {
		return err
	}
	defer func() { _ = t.tx.Rollback() }() // nothing, after a commit
	t.age(t.tx)
	t.totals = &pb.Summary{Queued: t.counts.Queued, Ended: slices.Clone(t.counts.Ended)}
	for _, r := range requests {
		if err := r.apply(t); err != nil {
			return err
		}
	}
	if !t.dirty {
		return nil
	}
	if err = errors.Join(t.writePending(), t.trimOutput(), put(t.tx.Bucket(metaBucket), countsKey, t.totals)); err == nil {
		err = t.tx.Commit()
	}
	if err != nil {
		return fmt.Errorf("writing the state in %s: %w", t.Dir, err)
	}
	return nil
}

func (t *txn) publish() {
	// Private inputs are gone before anyone hears that their jobs have ended.
	for _, action := range t.first {
		action()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts = t.totals
	for _, action := range t.after {
		action()
	}
	for _, ids := range t.ended {
		t.letGo(ids)
	}
	for w := range t.watchers {
		w.notify(t)
	}
}

// letGo notes that jobs are no longer held. It needs the lock.
func (s *store) letGo(ids span.Span) {
	s.held.Remove(ids)
	s.running.Remove(ids)
	for cause, doomed := range s.doomed {
		doomed.Remove(ids)
		s.doomed[cause] = doomed
	}
}
