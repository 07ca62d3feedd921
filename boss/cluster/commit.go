package cluster

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// A server takes 1,000 messages in one batch.
	maxBatchMessages = 900
	maxBatchBytes    = 2 << 20
)

var (
	errConflict = errors.New("another boss has changed the record")
	errFull     = errors.New("NATS has no room")
	errInDoubt  = errors.New("the write may or may not have arrived")
)

// A change is writes that happen together or not at all.
type change struct {
	writes   []*nats.Msg
	erasures []erasure
	counts
	// If this has ended before the change is sent, it is dropped.
	wanted context.Context

	done  chan struct{}
	err   error
	first uint64 // the sequence number of the first write
}

// add writes a record, which expires unless ttl is 0. It returns the write's position.
func (c *change) add(subject string, data []byte, ttl time.Duration) int {
	m := &nats.Msg{Subject: subject, Data: data, Header: nats.Header{}}
	if ttl > 0 {
		m.Header.Set(jetstream.MsgTTLHeader, strconv.FormatInt(int64((ttl+time.Second-1)/time.Second), 10))
	}
	c.writes = append(c.writes, m)
	return len(c.writes) - 1
}

// replace is add in the place of the subject's latest record, which must still be
// the one with the given sequence number; 0 stands for none.
func (c *change) replace(subject string, seq uint64, data []byte, ttl time.Duration) int {
	position := c.add(subject, data, ttl)
	c.writes[position].Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(seq, 10))
	c.writes[position].Header.Set(jetstream.MsgRollup, jetstream.MsgRollupSubject)
	return position
}

// create is add, on the condition that the subject has no record.
func (c *change) create(subject string, data []byte) {
	c.writes[c.add(subject, data, 0)].Header.Set(jetstream.ExpectedLastSubjSeqHeader, "0")
}

func (c *change) size() (bytes int) {
	for _, m := range c.writes {
		bytes += len(m.Data)
	}
	return bytes
}

// start queues a change, which is dropped if ctx ends before it is sent.
func (q *queue) start(ctx context.Context, c *change) {
	c.wanted, c.done = ctx, make(chan struct{})
	if len(c.writes) > maxBatchMessages || slices.ContainsFunc(c.writes, func(m *nats.Msg) bool { return len(m.Data) > minPayload-1<<10 }) {
		c.finish(nats.ErrMaxPayload)
		return
	}
	select {
	case q.writer.changes <- c:
	case <-ctx.Done():
		c.finish(ctx.Err())
	case <-q.ctx.Done():
		c.finish(nats.ErrConnectionClosed)
	}
}

// await waits for a change. Only errInDoubt, and the end of ctx or the queue, leave its fate open.
func (q *queue) await(ctx context.Context, c *change) error {
	select {
	case <-c.done:
		return c.err
	case <-ctx.Done():
		return ctx.Err()
	case <-q.ctx.Done():
		return nats.ErrConnectionClosed
	}
}

func (q *queue) commit(ctx context.Context, c *change) error {
	q.start(ctx, c)
	return q.await(ctx, c)
}

// commitSoon is commit for a caller that must not wait out a long outage.
func (q *queue) commitSoon(ctx context.Context, c *change) error {
	ctx, cancel := q.bound(ctx, q.patience())
	defer cancel()
	return q.commit(ctx, c)
}

func (c *change) finish(err error) {
	c.err = err
	close(c.done)
}
