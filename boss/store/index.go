package store

import (
	"slices"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// The index lists the batches that may have jobs in some state, or with some status
// other than ok, so that a filter need not read the others. It lacks the results that
// were stored in version 1.

// A term is the first part of a key in the index.
type term [2]byte

func stateTerm(state pb.State) term    { return term{byte(state), 0} }
func statusTerm(status pb.Status) term { return term{0, byte(status)} }

// Ready jobs are mostly all jobs, and running ones change too often to be worth a write.
var indexedStates = []pb.State{pb.State_STATE_BLOCKED, pb.State_STATE_SCHEDULED, pb.State_STATE_PAUSED}

func (t *txn) setIndex(under term, batch span.Span, listed bool) {
	key := slices.Concat(under[:], spanKey(batch))
	if listed {
		t.buffer(indexBucket, key, new(emptypb.Empty))
	} else {
		t.buffer(indexBucket, key, nil)
	}
}

// candidates returns those of ids that the labels and the index do not rule out for a filter.
func (s *store) candidates(ids span.Set, filter queue.Filter) (span.Set, error) {
	if filter.Empty() {
		return ids, nil
	}
	err := s.file.view(func(tx *bbolt.Tx) error {
		indexed, err := readNumber(tx.Bucket(metaBucket), indexedKey)
		if err != nil {
			return err
		}
		unindexed := span.Span{From: 1, To: indexed}
		if !filter.AllowsLabel(nil) {
			labelled, err := labelledIDs(tx, filter.Labels)
			if err != nil {
				return err
			}
			labelled.Add(unindexed)
			ids = ids.And(labelled)
		}
		if len(ids) == 0 || filter.AllowsState(pb.State_STATE_READY) || filter.AllowsStatus(pb.Status_STATUS_UNSPECIFIED) {
			return nil
		}
		hull := queue.Hull(ids)
		var batches []span.Span
		for _, state := range filter.States {
			batches = append(batches, listed(tx, stateTerm(state), hull)...)
		}
		for _, status := range filter.Statuses {
			batches = append(batches, unindexed)
			batches = append(batches, listed(tx, statusTerm(status), hull)...)
		}
		if filter.AllowsState(pb.State_STATE_RUNNING) {
			batches = append(batches, s.board.runningBatches()...)
		}
		ids = ids.And(span.Collect(batches))
		return nil
	})
	return ids, err
}

// listed returns the batches under a term that have any of ids.
func listed(tx *bbolt.Tx, under term, ids span.Span) (batches span.Set) {
	for key := range prefixed(tx.Bucket(indexBucket), slices.Concat(under[:], pairKey(ids.From+1, 0)), len(under)) {
		batch := keySpan(key[len(under):])
		if batch.From >= ids.To {
			break
		}
		batches.Add(batch)
	}
	return batches
}
