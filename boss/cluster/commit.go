package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	pb "github.com/bossworker/bossworker/proto"
)

const (
	// A server takes 1,000 messages in one batch.
	maxBatchMessages = 900
	maxBatchBytes    = 2 << 20
)

var (
	errConflict = errors.New("another boss has changed the record")
	errFull     = errors.New("NATS has no room")
)

// A change is writes that happen together or not at all.
type change struct {
	writes []*nats.Msg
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

func (c *change) erase(subject string, seq uint64) int {
	return c.replace(subject, seq, nil, time.Second)
}

func (c *change) size() (bytes int) {
	for _, m := range c.writes {
		bytes += len(m.Data)
	}
	return bytes
}

// A writer sends a boss's changes: in one atomic batch, whatever has come up during
// the one before. Each batch ends by replacing the boss's tally. So the counts are
// exact, and the tally tells whether a batch that got no answer went through.
type writer struct {
	q       *queue
	changes chan *change

	// These belong to run.
	tally *pb.Tally
	seq   uint64
}

func newWriter(q *queue) *writer {
	return &writer{q: q, changes: make(chan *change, 4096), tally: new(pb.Tally)}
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

// await waits for a change. Only if ctx or the queue ends is its fate left open.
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

func (c *change) finish(err error) {
	c.err = err
	close(c.done)
}

func (w *writer) run() {
	var waiting []*change
	for {
		if len(waiting) == 0 {
			select {
			case c := <-w.changes:
				waiting = append(waiting, c)
			case <-w.q.ctx.Done():
				return
			}
		}
		for range len(w.changes) {
			waiting = append(waiting, <-w.changes)
		}
		n, messages, bytes := 1, len(waiting[0].writes), waiting[0].size()
		for ; n < len(waiting); n++ {
			messages, bytes = messages+len(waiting[n].writes), bytes+waiting[n].size()
			if messages > maxBatchMessages || bytes > maxBatchBytes {
				break
			}
		}
		w.write(slices.Clone(waiting[:n]))
		waiting = slices.Delete(waiting, 0, n)
	}
}

// write finishes each of the changes.
func (w *writer) write(changes []*change) {
	var err error
	for mishaps := 0; mishaps < 5; {
		changes = slices.DeleteFunc(changes, func(c *change) bool {
			if c.wanted.Err() == nil {
				return false
			}
			c.finish(c.wanted.Err())
			return true
		})
		if len(changes) == 0 {
			return
		}
		if err = w.try(changes); err == nil || errors.Is(err, errConflict) || errors.Is(err, errFull) {
			break
		}
		if !passing(err) {
			mishaps++
		}
		if sleep(w.q.ctx, retryPause) != nil {
			break
		}
	}
	if n := len(changes); err != nil && n > 1 { // it may be the fault of only one
		w.write(changes[:n/2])
		w.write(changes[n/2:])
		return
	}
	for _, c := range changes {
		c.finish(err)
	}
}

// try sends one batch. After an error it is certain that the batch has not gone
// through and never will, unless the queue is closing.
func (w *writer) try(changes []*change) error {
	var batch change
	tally := proto.CloneOf(w.tally)
	for _, c := range changes {
		batch.writes = append(batch.writes, c.writes...)
		c.addTo(tally, w.q.Keep)
	}
	err := w.send(&batch, tally)
	if errors.Is(err, errConflict) {
		err = w.checkTally(err)
	} else if err != nil && !errors.Is(err, errFull) && w.settle(tally.Nonce) {
		err = nil
	}
	if err == nil {
		seq := w.seq - uint64(len(batch.writes)-1)
		for _, c := range changes {
			c.first, seq = seq, seq+uint64(len(c.writes))
		}
	}
	return err
}

// send ends a batch with the tally, and sends it once.
func (w *writer) send(batch *change, tally *pb.Tally) error {
	q, sent := w.q, time.Now()
	q.sign(tally)
	batch.replace(q.tally(q.id), w.seq, encode(tally), 0)
	ctx, cancel := context.WithTimeout(q.ctx, q.requestTime())
	defer cancel()
	answer, err := q.publish(ctx, batch.writes)
	switch {
	case hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence, jetstream.JSErrCodeStreamWrongLastSequenceConstant):
		return errConflict
	case hasCode(err, codeAccountFull, codeServerFull), hasCode(err, codeStoreFailed) && overLimit(err):
		return fmt.Errorf("%w: %w", errFull, err)
	case err == nil:
		w.tally, w.seq = tally, answer.Sequence
		q.confirmLease(sent, tally.Lease)
		q.fullness.wrote(batch.size())
	}
	return err
}

// overLimit tells a refusal from a failure in the middle of writing.
func overLimit(err error) bool {
	var refusal *jetstream.APIError
	return errors.As(err, &refusal) && (refusal.Description == "maximum bytes exceeded" || refusal.Description == "maximum messages exceeded")
}

// settle reports whether the batch with a nonce went through. If it has not, it
// may still be on its way; replacing the tally makes sure that it is refused.
func (w *writer) settle(nonce uint64) bool {
	for before := w.seq; ; {
		if err := w.send(new(change), proto.CloneOf(w.tally)); err == nil {
			return false
		}
		if w.reload() == nil && w.seq != before {
			return w.tally.Nonce == nonce
		}
		if sleep(w.q.ctx, retryPause) != nil {
			return false
		}
	}
}

// checkTally returns a conflict, unless it was with a boss that took this one
// for long dead and took over its counts.
func (w *writer) checkTally(conflict error) error {
	if before := w.seq; w.reload() == nil && w.seq != before {
		return errors.New("another boss has taken over this one's counts")
	}
	return conflict
}

func (w *writer) reload() error {
	q := w.q
	ctx, cancel := context.WithTimeout(q.ctx, q.requestTime())
	defer cancel()
	m, err := q.last(ctx, q.stream, q.tally(q.id))
	if err != nil {
		return err
	}
	tally := new(pb.Tally)
	if m == nil {
		w.tally, w.seq = tally, 0
	} else if err = decode(m, tally); err == nil && m.Sequence > w.seq {
		w.tally, w.seq = tally, m.Sequence
	}
	return err
}

// publish sends messages as one atomic batch, and returns the answer to the last.
func (q *queue) publish(ctx context.Context, messages []*nats.Msg) (*jetstream.PubAck, error) {
	id, last := randomName(), len(messages)-1
	for i, m := range messages {
		if last > 0 {
			m.Header.Set("Nats-Batch-Id", id)
			m.Header.Set("Nats-Batch-Sequence", strconv.Itoa(i+1))
		}
		if i < last {
			if err := q.conn.PublishMsg(m); err != nil {
				return nil, err
			}
		} else if last > 0 {
			m.Header.Set("Nats-Batch-Commit", "1")
		}
	}
	reply, err := q.conn.RequestMsgWithContext(ctx, messages[last])
	if err != nil {
		return nil, err
	}
	var answer struct {
		jetstream.PubAck
		Error *jetstream.APIError `json:"error"`
	}
	if err := json.Unmarshal(reply.Data, &answer); err != nil {
		return nil, err
	}
	if answer.Error != nil {
		return nil, answer.Error
	}
	return &answer.PubAck, nil
}
