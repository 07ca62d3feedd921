package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	formatKey = "bossworker.format"
	format    = "1"

	// Long enough for servers that start together with the boss to elect a leader.
	joiningTime = 20 * time.Second
)

// provide finds or creates the queue's streams.
func (q *queue) provide(ctx context.Context) (err error) {
	q.stream, err = q.provideStream(ctx, jetstream.StreamConfig{
		Name: q.streamName, Subjects: []string{q.prefix + ">"},
		// Only tickets have consumers, so the other records stay until they are erased.
		Retention:    jetstream.WorkQueuePolicy,
		Discard:      jetstream.DiscardNew,
		MaxBytes:     cmp.Or(q.Size, DefaultSize),
		MaxConsumers: 64 << 10, // one for each priority of each task
		AllowRollup:  true, AllowMsgTTL: true, AllowAtomicPublish: true,
		RePublish: &jetstream.RePublish{Source: q.prefix + ">", Destination: q.news + ">", HeadersOnly: true},
	})
	if hasCode(err, codeNoPeers, codeNoStorage) {
		return fmt.Errorf("%w; a new queue needs a lone server or three that are up, each with room for its size of %d MiB", err, cmp.Or(q.Size, DefaultSize)>>20)
	} else if err != nil {
		return err
	}
	config := q.stream.CachedInfo().Config
	if !config.AllowAtomicPublish {
		return fmt.Errorf("the server is version %s, and 2.12 or later is needed", q.conn.ConnectedServerVersion())
	}
	if q.Size != 0 && q.Size != config.MaxBytes {
		if err := q.resize(ctx, config); err != nil {
			return err
		}
	}
	name := "bossworker_" + q.Name
	q.counter, err = q.provideStream(ctx, jetstream.StreamConfig{
		Name: name + "_ids", Subjects: []string{q.counters + "*"}, AllowMsgCounter: true, MaxMsgsPerSubject: 1,
	})
	if err == nil {
		err = q.provideObjects(ctx, name)
	}
	return err
}

func (q *queue) resize(ctx context.Context, config jetstream.StreamConfig) error {
	// The server would make room by dropping the oldest records.
	if used := q.stream.CachedInfo().State.Bytes; q.Size < config.MaxBytes && used > 0 && uint64(q.Size) < 2*used {
		return fmt.Errorf("it holds %d bytes, and cannot shrink to less than twice that", used)
	}
	config.MaxBytes = q.Size
	_, err := persist(ctx, q, func(ctx context.Context) (jetstream.Stream, error) { return q.js.UpdateStream(ctx, config) })
	return err
}

func (q *queue) provideStream(ctx context.Context, config jetstream.StreamConfig) (jetstream.Stream, error) {
	config.Storage, config.Metadata = jetstream.FileStorage, map[string]string{formatKey: format}
	stream, err := persist(ctx, q, func(ctx context.Context) (jetstream.Stream, error) {
		stream, err := q.js.Stream(ctx, config.Name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			err = replicated(func(replicas int) (err error) {
				config.Replicas = replicas
				stream, err = q.js.CreateStream(ctx, config)
				return err
			})
		}
		if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) { // another boss was quicker
			return q.js.Stream(ctx, config.Name)
		}
		return stream, err
	})
	if err != nil {
		return nil, err
	}
	switch found := stream.CachedInfo().Config; {
	case found.Metadata[formatKey] != format:
		return nil, fmt.Errorf("the stream %s has format %q, and this bossworker knows only %s", config.Name, found.Metadata[formatKey], format)
	case found.Storage != config.Storage || found.Discard != config.Discard || found.MaxAge != 0 || found.AllowDirect ||
		max(found.MaxMsgsPerSubject, 0) != config.MaxMsgsPerSubject:
		return nil, fmt.Errorf("the stream %s has been changed so that it could lose jobs: "+
			"restore its storage, its discard policy, its limits on age and per subject, and allow_direct", config.Name)
	}
	return stream, nil
}

// replicated creates something with three replicas, or with one on a lone server.
// A cluster that cannot place three gets an error, since with fewer it would lose
// jobs to a failure that it is expected to survive.
func replicated(create func(replicas int) error) error {
	err := create(3)
	if hasCode(err, codeNotClustered) {
		return create(1)
	}
	return err
}

// provideLane finds or creates the consumer through which all bosses draw a lane's tickets.
func (q *queue) provideLane(lane laneKey) (jetstream.Consumer, error) {
	name := fmt.Sprintf("%s_%d", lane.task, lane.priority)
	return persist(q.ctx, q, func(ctx context.Context) (jetstream.Consumer, error) {
		consumer, err := q.stream.Consumer(ctx, name)
		if errors.Is(err, jetstream.ErrConsumerNotFound) {
			return q.stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
				Durable: name, FilterSubject: q.tickets(lane), AckPolicy: jetstream.AckExplicitPolicy,
				// Marks count a job's starts. A ticket comes again for as long as its part exists.
				AckWait: q.Lease / 3, MaxDeliver: -1, MaxAckPending: -1, MaxWaiting: 16 << 10,
			})
		}
		return consumer, err
	})
}
