package store

import (
	"cmp"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A label has one record while any of its jobs exist: their counts, and roughly where
// they are. That is all, since a program may give each of a million jobs a label of its
// own. Jobs that were submitted in version 1 are not counted.

// A label's record has at most this many spans. Beyond that, the closest are joined.
const mostLabelSpans = 128

// A labelChange is what a transaction does to a label's record.
type labelChange struct {
	counts queue.Counts
	added  span.Set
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

// readLabel returns a label's record, which is empty if there is none.
func readLabel(tx *bbolt.Tx, label []byte) (*pb.Progress, error) {
	progress := new(pb.Progress)
	if value := tx.Bucket(labelsBucket).Get(label); value != nil {
		return progress, parse(value, progress)
	}
	return progress, nil
}

func (t *txn) writeLabels() error {
	delete(t.labels, "")
	var submitted []string
	for label, change := range t.labels {
		progress, err := readLabel(t.tx, []byte(label))
		if err != nil {
			return err
		}
		change.counts.AddTo(progress)
		if len(change.added) > 0 {
			progress.Ids = queue.Coarsen(change.added.Or(span.FromWire(progress.Ids)), mostLabelSpans).Wire()
			submitted = append(submitted, label)
		}
		if progress.Unfinished == 0 && slices.Max(progress.Ended) == 0 {
			t.buffer(labelsBucket, []byte(label), nil)
		} else {
			t.buffer(labelsBucket, []byte(label), progress)
		}
	}
	if len(submitted) == 0 {
		return nil
	}
	slices.SortFunc(submitted, func(a, b string) int { return cmp.Compare(t.labels[b].added[0].From, t.labels[a].added[0].From) })
	return t.writeLatest(submitted)
}

// writeLatest puts labels, the latest first, at the front of the list that a summary shows.
func (t *txn) writeLatest(submitted []string) error {
	names, err := latestNames(t.tx)
	if err != nil {
		return err
	}
	latest := new(pb.Summary)
	for _, label := range append(submitted, names...) {
		isSame := func(p *pb.Progress) bool { return string(p.Label) == label }
		if len(latest.Labels) < queue.LabelsShown && !slices.ContainsFunc(latest.Labels, isSame) {
			latest.Labels = append(latest.Labels, &pb.Progress{Label: []byte(label)})
		}
	}
	return put(t.tx.Bucket(metaBucket), latestKey, latest)
}

func latestNames(tx *bbolt.Tx) (names []string, err error) {
	var latest pb.Summary
	if value := tx.Bucket(metaBucket).Get(latestKey); value != nil {
		err = parse(value, &latest)
	}
	for _, progress := range latest.Labels {
		names = append(names, string(progress.Label))
	}
	return names, err
}

// latestLabels returns the progress of the labels with the latest submissions. Where
// those have been deleted, any others take their place.
func latestLabels(tx *bbolt.Tx) (labels []*pb.Progress, err error) {
	names, err := latestNames(tx)
	if err != nil {
		return nil, err
	}
	c := tx.Bucket(labelsBucket).Cursor()
	for key, _ := c.First(); key != nil && len(names) < 2*queue.LabelsShown; key, _ = c.Next() {
		if !slices.Contains(names, string(key)) {
			names = append(names, string(key))
		}
	}
	for _, name := range names {
		progress, err := readLabel(tx, []byte(name))
		if err != nil {
			return nil, err
		}
		if len(progress.Ids) > 0 && len(labels) < queue.LabelsShown {
			progress.Label, progress.Ids = []byte(name), nil
			labels = append(labels, progress)
		}
	}
	return labels, nil
}

// labelledIDs returns a superset of the counted jobs that have any of the labels.
func labelledIDs(tx *bbolt.Tx, labels [][]byte) (ids span.Set, err error) {
	for _, label := range labels {
		progress, err := readLabel(tx, label)
		if err != nil {
			return nil, err
		}
		ids = ids.Or(span.FromWire(progress.Ids))
	}
	return ids, nil
}
