package cluster

import (
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// A record is erased by an empty one in its place, which then expires. But a server
// first stores the new record and then drops the old, and if it is killed between
// the two, both stay. The old would be the latest again when the new had expired,
// and its jobs could run twice. So the first empty record is for ever, and a later
// batch replaces it with one that expires.

const erasureTime = time.Second

// An erasure is the first of the two empty records.
type erasure struct {
	position int
	stays    time.Duration
}

// erase removes a record, on the condition of replace.
func (c *change) erase(subject string, seq uint64) int { return c.eraseFor(subject, seq, erasureTime) }

// eraseFor is erase, with an empty record that shows for at least so long.
func (c *change) eraseFor(subject string, seq uint64, stays time.Duration) int {
	if seq == 0 {
		return c.replace(subject, 0, nil, stays)
	}
	position := c.replace(subject, seq, nil, 0)
	c.erasures = append(c.erasures, erasure{position, stays})
	return position
}

// finishErasures follows a change that has been written.
func (w *writer) finishErasures(c *change) {
	for _, e := range c.erasures {
		w.expire(c.writes[e.position].Subject, c.first+uint64(e.position), e.stays)
	}
}

// noteErased finishes the erasure in an empty record, if its boss has evidently died first.
func (q *queue) noteErased(m *message) {
	if m.Header.Get(jetstream.MsgTTLHeader) == "" && time.Since(m.Time) > q.Lease {
		stays := erasureTime
		if isLoose(m.Subject) {
			stays = doubtTime
		}
		q.writer.expire(m.Subject, m.Sequence, stays)
	}
}

// expire has the next batch replace an empty record with one that expires.
func (w *writer) expire(subject string, seq uint64, ttl time.Duration) {
	c := &change{wanted: w.q.ctx, done: make(chan struct{})}
	c.replace(subject, seq, nil, ttl)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.riders[subject] = c
}

// takeRiders returns the changes that are worth no batch of their own.
func (w *writer) takeRiders() (riders []*change) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, c := range w.riders {
		riders = append(riders, c)
	}
	clear(w.riders)
	return riders
}
