package store

import (
	"crypto/sha256"
	"slices"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// The index lists, under a term, the batches that may have jobs with some label, in
// some state, or with some status other than ok. So a filter need not read the others.
// Jobs that were submitted in version 1 may be missing from it, and from the labels' counts.

// A term is the first part of a key in the index.
type term [16]byte

func labelTerm(label []byte) term {
	sum := sha256.Sum256(label)
	return term(sum[:len(term{})])
}

func stateTerm(state pb.State) term    { return term{15: byte(state)} }
func statusTerm(status pb.Status) term { return term{14: byte(status)} }

// Ready jobs are mostly all jobs, and running ones change too often to be worth a write.
var indexedStates = []pb.State{pb.State_STATE_BLOCKED, pb.State_STATE_SCHEDULED, pb.State_STATE_PAUSED}

var nothing = new(emptypb.Empty)

func (t *txn) setIndex(under term, batch span.Span, listed bool) {
	key := slices.Concat(under[:], spanKey(batch))
	if listed {
		t.buffer(indexBucket, key, nothing)
	} else {
		t.buffer(indexBucket, key, nil)
	}
}

// candidates returns those of ids that the index does not rule out for a filter.
func (s *store) candidates(ids span.Set, filter queue.Filter) (span.Set, error) {
	if filter.Empty() || len(ids) == 0 {
		return ids, nil
	}
	err := s.file.view(func(tx *bbolt.Tx) error {
		indexed, err := readNumber(tx.Bucket(metaBucket), indexedKey)
		unindexed := span.Span{From: 1, To: indexed}
		if len(filter.Labels) > 0 {
			var terms []term
			for _, label := range filter.Labels {
				terms = append(terms, labelTerm(label))
			}
			if !filter.AllowsLabel(nil) {
				ids = ids.And(listed(tx, terms, ids, []span.Span{unindexed}))
			}
		}
		if len(ids) == 0 || filter.AllowsState(pb.State_STATE_READY) || filter.AllowsStatus(pb.Status_STATUS_UNSPECIFIED) {
			return err
		}
		var terms []term
		var others []span.Span
		for _, state := range filter.States {
			terms = append(terms, stateTerm(state))
		}
		for _, status := range filter.Statuses {
			terms = append(terms, statusTerm(status))
			others = append(others, unindexed)
		}
		if filter.AllowsState(pb.State_STATE_RUNNING) {
			others = append(others, s.board.runningBatches()...)
		}
		ids = ids.And(listed(tx, terms, ids, others))
		return err
	})
	return ids, err
}

// listed returns some spans, and the batches under any of the terms that lie about ids.
func listed(tx *bbolt.Tx, terms []term, ids span.Set, spans []span.Span) span.Set {
	from, to := ids[0].From, ids[len(ids)-1].To
	for _, under := range terms {
		var batches span.Set
		for key := range prefixed(tx.Bucket(indexBucket), slices.Concat(under[:], pairKey(from+1, 0)), len(under)) {
			batch := keySpan(key[len(under):])
			if batch.From >= to {
				break
			}
			batches.Add(batch)
		}
		spans = append(spans, batches...)
	}
	return span.Collect(spans)
}

// A labelChange is what a transaction does to a label's progress.
type labelChange struct {
	counts queue.Counts
	lastID uint64
}

// label returns the change to the label of a batch. If it has none that is counted,
// nothing comes of the change.
func (t *txn) label(batch span.Span, spec *pb.Spec) *labelChange {
	label := spec.GetLabel()
	if batch.From < t.w.indexed {
		label = nil
	}
	change := t.labels[string(label)]
	if change == nil {
		change = new(labelChange)
		t.labels[string(label)] = change
	}
	return change
}

func (t *txn) writeLabels() error {
	delete(t.labels, "")
	for label, change := range t.labels {
		under := labelTerm([]byte(label))
		progress := &pb.Progress{Label: []byte(label)}
		if value := t.tx.Bucket(labelsBucket).Get(under[:]); value != nil {
			if err := parse(value, progress); err != nil {
				return err
			}
		}
		change.counts.AddTo(progress)
		isEmpty := progress.Unfinished == 0 && slices.Max(progress.Ended) == 0
		if isEmpty || change.lastID > progress.LastId {
			t.buffer(latestBucket, append(numberKey(progress.LastId), under[:]...), nil)
		}
		if isEmpty {
			t.buffer(labelsBucket, under[:], nil)
			continue
		}
		if change.lastID > progress.LastId {
			progress.LastId = change.lastID
			t.buffer(latestBucket, append(numberKey(progress.LastId), under[:]...), nothing)
		}
		t.buffer(labelsBucket, under[:], progress)
	}
	return nil
}

// latestLabels returns the progress of the labels with the latest submissions.
func latestLabels(tx *bbolt.Tx) (labels []*pb.Progress, err error) {
	c := tx.Bucket(latestBucket).Cursor()
	for key, _ := c.Last(); key != nil && len(labels) < queue.LabelsShown; key, _ = c.Prev() {
		progress := new(pb.Progress)
		if err := parse(tx.Bucket(labelsBucket).Get(key[len(numberKey(0)):]), progress); err != nil {
			return nil, err
		}
		labels = append(labels, progress)
	}
	return labels, nil
}
