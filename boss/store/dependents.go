package store

import (
	"iter"
	"maps"
	"slices"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// Dependents hear of a result in the transaction that stores it, so no kill or expiry
// can come between. For each unfinished job that a blocked one awaits, the dependents
// bucket has an entry from the first's batch to the second's.

// awaitDependencies tells jobs that have just been inserted into a batch of those
// dependencies that have ended, and makes entries for the others.
func (t *txn) awaitDependencies(b *batch, runs []*pb.Run) error {
	var all []span.Span
	for _, r := range runs {
		all = append(all, queue.Awaited(r)...)
	}
	awaited := span.Collect(all)
	var unfinished, finished span.Set
	var known queue.Resolve
	for _, ids := range awaited {
		err := t.eachBatch(ids, func(other *batch) error {
			for _, r := range other.table.Within(ids) {
				unfinished.Add(span.Of(r))
				t.addDependent(other.ids, b.ids, span.Of(r))
			}
			return nil
		})
		if err != nil {
			return err
		}
		for _, value := range overlapping(t.tx.Bucket(resultsBucket), ids) {
			var result pb.Run
			if err := parse(value, &result); err != nil {
				return err
			}
			known.Add(&result)
			finished.Add(span.Of(&result))
		}
	}
	known.Gone = awaited.Minus(unfinished).Minus(finished)
	if len(finished)+len(known.Gone) == 0 {
		return nil
	}
	return t.applyTo(b, b.ids, known)
}

func (t *txn) addDependent(awaited, waiting, ids span.Span) {
	if t.dependents[awaited.From] == nil {
		t.dependents[awaited.From] = map[uint64]span.Set{}
	}
	set := t.dependents[awaited.From][waiting.From]
	set.Add(ids)
	t.dependents[awaited.From][waiting.From] = set
}

// resolveDependents passes on the transaction's results, and those that they cause.
func (t *txn) resolveDependents() error {
	for len(t.unresolved) > 0 {
		round := t.unresolved
		t.unresolved = map[span.Span]*queue.Resolve{}
		affected := map[uint64][]queue.Resolve{} // by the first id of the waiting batch
		for awaited, event := range round {
			err := t.eachDependent(awaited, func(waiting uint64, ids span.Set) {
				if slices.ContainsFunc(ids, event.Concerns) {
					affected[waiting] = append(affected[waiting], *event)
				}
			})
			if err != nil {
				return err
			}
		}
		// Jobs that become ready together are served in the order of their ids.
		for _, waiting := range slices.Sorted(maps.Keys(affected)) {
			err := t.eachBatch(span.One(waiting), func(b *batch) error {
				return each(affected[waiting], func(event queue.Resolve) error { return t.applyTo(b, b.ids, event) })
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// eachDependent visits the entries of a batch: the first id of a batch that waits for
// it, and the jobs awaited.
func (t *txn) eachDependent(awaited span.Span, visit func(waiting uint64, ids span.Set)) error {
	for waiting, ids := range t.dependents[awaited.From] {
		visit(waiting, ids)
	}
	for key, value := range t.storedDependents(awaited) {
		var entry pb.Schedule
		if err := parse(value, &entry); err != nil {
			return err
		}
		_, waiting := keyPair(key)
		visit(waiting, span.FromWire(entry.Awaited))
	}
	return nil
}

func (t *txn) storedDependents(awaited span.Span) iter.Seq2[[]byte, []byte] {
	prefix := numberKey(awaited.From)
	return prefixed(t.tx.Bucket(dependentsBucket), prefix, len(prefix))
}

// forgetDependents deletes the entries of a batch whose jobs have all ended.
func (t *txn) forgetDependents(awaited span.Span) {
	delete(t.dependents, awaited.From)
	for key := range t.storedDependents(awaited) {
		t.buffer(dependentsBucket, slices.Clone(key), nil)
	}
}

func (t *txn) writeDependents() error {
	for awaited, entries := range t.dependents {
		for waiting, ids := range entries {
			key := pairKey(awaited, waiting)
			var entry pb.Schedule
			if value := t.tx.Bucket(dependentsBucket).Get(key); value != nil {
				if err := parse(value, &entry); err != nil {
					return err
				}
			}
			t.buffer(dependentsBucket, key, &pb.Schedule{Awaited: ids.Or(span.FromWire(entry.Awaited)).Wire()})
		}
	}
	return nil
}
