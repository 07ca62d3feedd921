package stream

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// MaxWrites is how many writes one batch may have.
const MaxWrites = 1000

// A Write adds one record.
type Write struct {
	Subject string
	Data    []byte
	// TTL is rounded up to whole seconds. With 0 the record does not expire.
	TTL time.Duration
	// Replace removes the subject's earlier records.
	Replace bool
	// A Conditional write needs the subject's latest record to have the sequence
	// number IfSeq, or there to be none if that is 0.
	Conditional bool
	IfSeq       uint64
}

func (w Write) message() *nats.Msg {
	m := &nats.Msg{Subject: w.Subject, Data: w.Data, Header: nats.Header{}}
	if w.TTL > 0 {
		seconds := (w.TTL + time.Second - 1) / time.Second
		m.Header.Set(jetstream.MsgTTLHeader, strconv.FormatInt(int64(seconds), 10))
	}
	if w.Replace {
		m.Header.Set(jetstream.MsgRollup, jetstream.MsgRollupSubject)
	}
	if w.Conditional {
		m.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(w.IfSeq, 10))
	}
	return m
}

// Commit sends writes once, as one atomic batch, and returns the sequence number of
// the last. Only ErrConflict, ErrFull and ErrBusy show that they were not stored.
func (s *Stream) Commit(ctx context.Context, writes []Write) (uint64, error) {
	conn, last := s.client.control.Conn(), len(writes)-1
	if last == 0 {
		return publish(ctx, conn, writes[0].message())
	}
	id := strconv.FormatUint(rand.Uint64(), 36)
	inBatch := func(i int) *nats.Msg {
		m := writes[i].message()
		m.Header.Set("Nats-Batch-Id", id)
		m.Header.Set("Nats-Batch-Sequence", strconv.Itoa(i+1))
		return m
	}
	for i := range last {
		if err := conn.PublishMsg(inBatch(i)); err != nil {
			return 0, err
		}
	}
	m := inBatch(last)
	m.Header.Set("Nats-Batch-Commit", "1")
	return publish(ctx, conn, m)
}

// Store writes one record of bulk data, which must be safe to write twice.
func (s *Stream) Store(ctx context.Context, w Write) error {
	w.Replace = true
	_, err := retry(ctx, s.client, func(ctx context.Context) (uint64, error) {
		return publish(ctx, s.client.bulk.Conn(), w.message())
	})
	return err
}

func publish(ctx context.Context, conn *nats.Conn, m *nats.Msg) (uint64, error) {
	reply, err := conn.RequestMsgWithContext(ctx, m)
	if err != nil {
		return 0, err
	}
	var answer struct {
		Seq   uint64              `json:"seq"`
		Error *jetstream.APIError `json:"error"`
	}
	if err := json.Unmarshal(reply.Data, &answer); err != nil {
		return 0, err
	}
	if answer.Error != nil {
		return 0, writeError(answer.Error)
	}
	return answer.Seq, nil
}

// Purge removes the records that match a filter: all, or those before a sequence number.
func (s *Stream) Purge(ctx context.Context, filter string, before uint64) error {
	_, err := retry(ctx, s.client, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, s.bulk.Purge(ctx, jetstream.WithPurgeSubject(filter), jetstream.WithPurgeSequence(before))
	})
	return err
}

// Delete makes one try to remove a record.
func (s *Stream) Delete(ctx context.Context, seq uint64) error { return s.bulk.DeleteMsg(ctx, seq) }

// Increment adds to a counter, and returns its new value. If an answer is lost, the
// counter may grow by more.
func (s *Stream) Increment(ctx context.Context, subject string, n int) (uint64, error) {
	return retry(ctx, s.client, func(ctx context.Context) (uint64, error) {
		m := &nats.Msg{Subject: subject, Header: nats.Header{"Nats-Incr": {"+" + strconv.Itoa(n)}}}
		answer, err := s.client.control.PublishMsg(ctx, m)
		if err != nil {
			return 0, err
		}
		return strconv.ParseUint(answer.Value, 10, 64)
	})
}

// Counter returns a counter's value.
func (s *Stream) Counter(ctx context.Context, subject string) (uint64, error) {
	record, err := s.Last(ctx, subject)
	if record == nil {
		return 0, err
	}
	var counter struct {
		Value uint64 `json:"val,string"`
	}
	err = json.Unmarshal(record.Data, &counter)
	return counter.Value, err
}
