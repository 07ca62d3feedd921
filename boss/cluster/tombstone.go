package cluster

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// A record is deleted by an empty one in its place, which then expires. But a server
// first stores the new record and then drops the old, and if it is killed between
// the two, both stay. The old would be the latest again when the new had expired,
// and its jobs could run twice. So the first tombstone never expires, and a later
// batch replaces it with one that does.

const tombstoneTTL = time.Second

// A tombstone is the first of the two empty records, within its transaction.
type tombstone struct {
	position int
	ttl      time.Duration
}

// delete removes a record, on the condition of replace. Its tombstone shows for at least ttl.
func (t *transaction) delete(subject string, seq uint64, ttl time.Duration) {
	if seq == 0 {
		t.replace(subject, 0, nil, ttl)
		return
	}
	position := t.replace(subject, seq, nil, 0)
	t.tombstones = append(t.tombstones, tombstone{position, ttl})
}

// expirations are the second tombstones that are still to be written, at most one for
// a subject. They are worth no batch of their own, so they travel with the next.
type expirations struct {
	mu        sync.Mutex
	bySubject map[string]*transaction
}

// add has a first tombstone replaced with one that expires.
func (e *expirations) add(subject string, seq uint64, ttl time.Duration) {
	t := &transaction{done: make(chan struct{})}
	t.replace(subject, seq, nil, ttl)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.bySubject == nil {
		e.bySubject = map[string]*transaction{}
	}
	e.bySubject[subject] = t
}

func (e *expirations) take() []*transaction {
	e.mu.Lock()
	defer e.mu.Unlock()
	transactions := slices.Collect(maps.Values(e.bySubject))
	clear(e.bySubject)
	return transactions
}
