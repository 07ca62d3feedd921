package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	pb "github.com/bossworker/bossworker/proto"
)

// A writer sends a boss's changes: in one atomic batch, whatever has come up during
// the one before. Each batch ends by replacing the boss's tally. So the counts are
// exact, and the tally tells whether a batch that got no answer went through.
type writer struct {
	q       *queue
	changes chan *change

	mu     sync.Mutex
	riders map[string]*change // by the subject of their one write

	// These belong to run.
	tally *pb.Tally
	seq   uint64
}

func newWriter(q *queue) *writer {
	return &writer{q: q, changes: make(chan *change, 4096), riders: map[string]*change{}, tally: new(pb.Tally)}
}

func (w *writer) run() {
	var waiting []*change
	for {
		if len(waiting) == 0 {
			select {
			case c := <-w.changes:
				waiting = append(w.takeRiders(), c)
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
		began := time.Now()
		w.write(slices.Clone(waiting[:n]))
		// The stream takes nothing else during a batch. Fewer and fuller ones leave it time for loose parts.
		if waiting = slices.Delete(waiting, 0, n); len(waiting) == 0 && w.q.rush.on() {
			_ = sleep(w.q.ctx, min(2*time.Since(began), admittingDelay))
		}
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
		if err = w.try(changes); err == nil || errors.Is(err, errConflict) || errors.Is(err, errFull) || errors.Is(err, errInDoubt) {
			break
		}
		if !passing(err) {
			mishaps++
		}
		if sleep(w.q.ctx, retryPause) != nil {
			break
		}
	}
	if n := len(changes); err != nil && n > 1 && !errors.Is(err, errInDoubt) { // it may be the fault of only one
		w.write(changes[:n/2])
		w.write(changes[n/2:])
		return
	}
	for _, c := range changes {
		c.finish(err)
	}
}

// try sends one batch. After any error but errInDoubt it is certain that the batch
// has not gone through and never will, unless the queue is closing.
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
	} else if err != nil && !errors.Is(err, errFull) {
		err = w.settle(tally.Nonce, err)
	}
	if err == nil {
		seq := w.seq - uint64(len(batch.writes)-1)
		for _, c := range changes {
			c.first, seq = seq, seq+uint64(len(c.writes))
			w.finishErasures(c)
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

// settle returns nil if the batch with a nonce went through in spite of a failure. If
// it has not, it may still be on its way; replacing the tally makes sure that it is refused.
func (w *writer) settle(nonce uint64, failure error) error {
	for before := w.seq; ; {
		if err := w.send(new(change), proto.CloneOf(w.tally)); err == nil {
			return failure
		}
		if w.reload() == nil && w.seq != before {
			switch {
			case w.tally.Nonce == nonce:
				return nil
			case w.tally.Member == nil: // another boss has taken it over, and the nonce has gone with it
				return errInDoubt
			}
			return failure
		}
		if sleep(w.q.ctx, retryPause) != nil {
			return failure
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
