// Package cluster is a queue that several bosses share, on NATS JetStream.
//
// It only stores and indexes: every rule about a job's fate is in package queue. All
// that it assumes about NATS is in internal/stream.
//
// One stream holds everything, so that one atomic batch can change it (writer.go). Each
// job without a result is in exactly one pending batch (batch.go), a record that is only
// ever replaced on the condition that nobody else has replaced it (edit.go). That
// condition is what keeps a job from starting or ending twice.
//
// A ready batch has an item in a work queue. A boss that gets the item claims as many of
// the jobs as it can start (dispatch.go, claimer.go). It writes their marks into the batch,
// and moves them from there into result batches (claim_editor.go). If it falls silent, its
// lease ends and JetStream hands the item to another (lease.go). A waiting batch has no
// item until a timer (timers.go), the end of its dependencies (dependencies.go) or a user
// (update.go) makes its jobs ready.
package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	kind = "nats"
	// How long one try to join may take. Servers that start together elect a leader in that time.
	joinTimeout = 15 * time.Second
	// The pause between two tries.
	joinPause = 250 * time.Millisecond
)

var _ queue.SharedBackend = (*backend)(nil)

func init() { queue.RegisterBackend(kind, open) }

// A backend is one boss's end of the shared queue. NATS may be away when the boss
// starts, as at any later time. Requests then wait until the backend has joined, and are
// passed to the parts of its node.
type backend struct {
	options  Options
	consumer queue.Consumer
	demand   *demand
	// firstLease is the length of the lease, which only tests set apart from the option.
	firstLease time.Duration
	joining    *background

	joined chan struct{} // closed once node is set
	node   *node
	// obstacle is why the latest try to join failed.
	obstacle atomic.Pointer[string]
}

func open(settings []byte, consumer queue.Consumer) (queue.Backend, error) {
	var options Options
	if err := json.Unmarshal(settings, &options); err != nil {
		return nil, err
	}
	options = options.withDefaults()
	return &backend{
		options: options, consumer: consumer, demand: newDemand(), firstLease: options.Lease,
		joining: newBackground(consumer.Log), joined: make(chan struct{}),
	}, options.Check()
}

// Join fails only for a reason that waiting will not cure. For any other it goes on
// trying in the background.
func (b *backend) Join(workers int, grace time.Duration) error {
	if workers > 0 && grace > b.options.Lease/4 {
		return fmt.Errorf("a cut-off boss must kill its jobs before its lease ends, so a grace of %v needs a lease of %v or more", grace, 4*grace)
	}
	err := b.tryJoin(workers)
	if err == nil || !stream.Transient(err) {
		return err
	}
	b.noteObstacle(err)
	b.joining.start(func() {
		for pause := joinPause; b.joining.sleep(pause); {
			err := b.tryJoin(workers)
			if err == nil {
				b.consumer.Log(slog.LevelInfo, "joined the cluster", "")
				return
			}
			b.noteObstacle(err)
			if !stream.Transient(err) { // an operator must step in
				pause = b.options.pollInterval()
			}
		}
	})
	return nil
}

func (b *backend) noteObstacle(err error) {
	why := stream.Explain(err)
	if before := b.obstacle.Swap(&why); (before == nil || *before != why) && b.joining.ctx.Err() == nil {
		b.consumer.Log(slog.LevelWarn, "waiting to join the cluster", why)
	}
}

func (b *backend) tryJoin(workers int) error {
	ctx, cancel := context.WithTimeout(b.joining.ctx, joinTimeout)
	defer cancel()
	n, err := b.connect(ctx, workers)
	if err != nil {
		return err
	}
	if err := n.start(ctx); err != nil {
		n.conn.close()
		return fmt.Errorf("cannot write to the queue %q in NATS: %w", b.options.Name, err)
	}
	b.node = n
	close(b.joined)
	return nil
}

// connect returns a node that has its streams, and is not yet started.
func (b *backend) connect(ctx context.Context, workers int) (*node, error) {
	conn, err := dial(b.options, b.consumer.Log, b.reconnected)
	if err != nil {
		return nil, err
	}
	objects, err := conn.openStreams(ctx)
	if err != nil {
		conn.close()
		return nil, fmt.Errorf("cannot open the queue %q in NATS: %w", b.options.Name, err)
	}
	return newNode(b, conn, objects, workers), nil
}

func (b *backend) reconnected() {
	select {
	case <-b.joined:
		b.node.catchUp()
	default:
	}
}

// await returns once the backend has joined. It waits as long as for any other outage.
func (b *backend) await(ctx context.Context) error {
	select {
	case <-b.joined:
		return nil
	default:
	}
	select {
	case <-b.joined:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-b.joining.ctx.Done():
		return stream.ErrClosed
	case <-time.After(b.options.retryLimit()):
		return errors.New("this boss has not joined the cluster yet: " + *b.obstacle.Load())
	}
}

func (b *backend) Put(ctx context.Context, jobs *queue.Submission) (*pb.EnqueueResponse, error) {
	if err := b.await(ctx); err != nil {
		return nil, err
	}
	return b.node.submitter.put(ctx, jobs)
}

func (b *backend) Attach(ctx context.Context, jobs *queue.Submission, stored func(span.Span), visit func(queue.Page) error) error {
	if err := b.await(ctx); err != nil {
		return err
	}
	return attach(ctx, b.node.submitter, b.node.followers, jobs, stored, visit)
}

func (b *backend) Scan(ctx context.Context, query queue.Query, visit func(queue.Page) error) error {
	if err := b.await(ctx); err != nil {
		return err
	}
	return b.node.scanner.scan(ctx, query, visit)
}

func (b *backend) Follow(ctx context.Context, ids span.Set, detail queue.Detail, visit func(queue.Page) error) error {
	if err := b.await(ctx); err != nil {
		return err
	}
	return b.node.followers.follow(ctx, ids, detail, visit)
}

func (b *backend) Update(ctx context.Context, ids span.Set, event queue.Event) (span.Set, error) {
	if prioritize, ok := event.(queue.Prioritize); ok {
		if err := checkPriority(prioritize.Priority); err != nil {
			return nil, err
		}
	}
	if err := b.await(ctx); err != nil {
		return nil, err
	}
	changed, err := b.node.updater.update(ctx, ids, event)
	if _, paused := event.(queue.Pause); paused && err == nil {
		err = b.node.updater.awaitRecall(ctx, ids)
	}
	return changed, err
}

func (b *backend) Retry(ctx context.Context, ids span.Set, retry queue.Retry) (span.Set, error) {
	if err := b.await(ctx); err != nil {
		return nil, err
	}
	return b.node.resultEditor.remove(ctx, ids, &retry)
}

func (b *backend) Delete(ctx context.Context, ids span.Set) (span.Set, error) {
	if err := b.await(ctx); err != nil || len(ids) == 0 {
		return nil, err
	}
	// Dependents must learn of the results before those go.
	if err := queue.Unblock(ctx, b, span.Set{{From: queue.Hull(ids).From, To: span.All.To}}); err != nil {
		return nil, err
	}
	removed, err := b.node.resultEditor.remove(ctx, ids, nil)
	b.node.collector.flush(ctx) // so that the room is free for the next request
	return removed, err
}

func (b *backend) SetPaused(ctx context.Context, paused bool) error {
	if err := b.await(ctx); err != nil {
		return err
	}
	return b.node.pauser.set(ctx, paused)
}

func (b *backend) Summary(ctx context.Context) (*pb.Summary, error) {
	if err := b.await(ctx); err != nil {
		return nil, err
	}
	n := b.node
	n.stager.own.flush(ctx)
	members, err := listMembers(ctx, n.conn, n.conn.subjects.all(heartbeatKind), n.index.sawTombstone)
	if err != nil {
		return nil, err
	}
	summary := summarize(members)
	if full := n.space.trouble(); full != nil && summary.Queued > 0 {
		summary.Trouble = []byte(full.Error())
	}
	summary.QueuePaused, _, err = n.pauser.read(ctx)
	return summary, err
}

func (b *backend) Want(demand queue.Demand) { b.demand.set(demand) }

func (b *backend) Record(ctx context.Context, changes *queue.Changes) error {
	if err := b.await(ctx); err != nil {
		return err
	}
	return b.node.claimEditor.record(ctx, changes)
}

func (b *backend) Close() error {
	b.joining.stop()
	if b.node != nil {
		b.node.leave()
		b.node.conn.close()
	}
	return nil
}
