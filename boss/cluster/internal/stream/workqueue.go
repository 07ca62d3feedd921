package stream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// A WorkQueue hands out the records of one subject among all bosses. Each is
// delivered again and again until it is acknowledged, which removes it. One goroutine
// at a time may use it.
type WorkQueue struct {
	stream   *Stream
	config   jetstream.ConsumerConfig
	consumer jetstream.Consumer // nil at first, and after an error
}

// WorkQueue returns the work queue of a name, which is created when it is first used.
// An item that has had no answer for ackWait is delivered again.
func (s *Stream) WorkQueue(name, subject string, ackWait time.Duration) *WorkQueue {
	return &WorkQueue{stream: s, config: jetstream.ConsumerConfig{
		Durable: name, FilterSubject: subject, AckPolicy: jetstream.AckExplicitPolicy,
		AckWait: ackWait, MaxDeliver: -1, MaxAckPending: -1, MaxWaiting: 16 << 10,
	}}
}

// Take returns up to n items that are there now.
func (q *WorkQueue) Take(ctx context.Context, n int) ([]Item, error) {
	return q.fetch(ctx, func() (jetstream.MessageBatch, error) { return q.consumer.FetchNoWait(n) })
}

// Await waits a while for one item, and returns none if none comes.
func (q *WorkQueue) Await(ctx context.Context) ([]Item, error) {
	waiting, cancel := context.WithTimeout(ctx, 2*q.stream.client.config.RequestTimeout)
	defer cancel()
	return q.fetch(ctx, func() (jetstream.MessageBatch, error) { return q.consumer.Fetch(1, jetstream.FetchContext(waiting)) })
}

func (q *WorkQueue) fetch(ctx context.Context, request func() (jetstream.MessageBatch, error)) (items []Item, err error) {
	if q.consumer == nil {
		q.consumer, err = retry(ctx, q.stream.client, q.ensure)
		if err != nil {
			q.consumer = nil
			return nil, err
		}
	}
	batch, err := request()
	if err == nil {
		for m := range batch.Messages() {
			items = append(items, Item{m})
		}
		err = batch.Error()
	}
	if err != nil {
		q.consumer = nil // it may have been deleted
	}
	return items, err
}

func (q *WorkQueue) ensure(ctx context.Context) (jetstream.Consumer, error) {
	consumer, err := q.stream.control.Consumer(ctx, q.config.Durable)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		consumer, err = q.stream.control.CreateConsumer(ctx, q.config)
	}
	if errors.Is(err, jetstream.ErrConsumerExists) { // another boss was quicker, with another ackWait
		return q.stream.control.Consumer(ctx, q.config.Durable)
	}
	if hasCode(err, jetstream.JSErrCodeMaximumConsumersLimit) {
		err = fmt.Errorf("%w: each priority of each task needs a consumer, so raise max_consumers of the stream or the account", err)
	}
	return consumer, err
}

// An Item is one delivery from a work queue. Its answers may be lost, and it is then
// delivered again, so they report no error. After Ack or Redeliver, no other answer is sent.
type Item struct{ message jetstream.Msg }

// Data returns the item's content.
func (i Item) Data() []byte { return i.message.Data() }

// Ack removes the item.
func (i Item) Ack() { _ = i.message.Ack() }

// Extend postpones the item's next delivery by the queue's ackWait.
func (i Item) Extend() { _ = i.message.InProgress() }

// Redeliver has the item delivered again after a delay, which may be 0.
func (i Item) Redeliver(delay time.Duration) { _ = i.message.NakWithDelay(delay) }
