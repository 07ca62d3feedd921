package cluster

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A node is the parts of a backend that has reached its streams. It puts them together,
// passes them the server's announcements, and runs their periodic work.
type node struct {
	conn    *connection
	demand  *demand
	objects *objectStore

	space        *space
	leases       *leases
	writer       *writer
	index        *index
	collector    *collector
	stager       *stager
	submitter    *submitter
	notices      *notices
	updater      *updater
	dispatcher   *dispatcher
	claimEditor  *claimEditor
	pauser       *pauser
	scanner      *scanner
	followers    *followers
	resultEditor *resultEditor
	sweeper      *sweeper
	dependencies *dependencies

	// services start serving the work queues that hold no jobs, by name. Until a queue has
	// had an item, it needs no consumer.
	services map[string]func()
	wasFull  bool // belongs to poll
}

func newNode(b *backend, conn *connection, objects *objectStore, workers int) *node {
	background, demand := conn.background, b.demand
	n := &node{conn: conn, demand: demand, objects: objects}
	burst := new(burst)
	n.space = &space{conn: conn, stale: newSignal(), resultSizes: map[string]int64{}}
	n.leases = &leases{
		consumer: b.consumer, background: background, demand: demand, began: n.catchUp,
		workers: uint32(workers), started: time.Now(), length: b.firstLease,
	}
	n.writer = &writer{
		jobs: conn.jobs, subject: conn.subjects.heartbeat(conn.bossID), options: conn.options, background: background,
		leases: n.leases, space: n.space, burst: burst, queued: make(chan *transaction, 4096), heartbeat: new(pb.BossHeartbeat),
	}
	n.index = &index{conn: conn, writer: n.writer, leases: n.leases}

	blobs := &blobStore{conn: conn, space: n.space}
	inputs := &inputStore{conn: conn, blobs: blobs, objects: objects}
	results := &resultStore{conn: conn, space: n.space, blobs: blobs, objects: objects}
	n.collector = &collector{conn: conn, index: n.index, writer: n.writer, blobs: blobs, objects: objects}
	n.collector.pending = &batcher[garbage]{background: background, delay: collectionDelay, process: n.collector.collectAll}
	n.sweeper = &sweeper{conn: conn, leases: n.leases, index: n.index, writer: n.writer, blobs: blobs, objects: objects, collector: n.collector}
	editor := &editor{conn: conn, inputs: inputs, results: results, collector: n.collector}

	n.stager = &stager{conn: conn, space: n.space, index: n.index, editor: editor, writer: n.writer, burst: burst}
	n.stager.own = &batcher[*batch]{background: background, delay: promotionDelay, process: n.stager.promoteOwn}
	n.submitter = &submitter{
		conn: conn, space: n.space, index: n.index, inputs: inputs, editor: editor, writer: n.writer, stager: n.stager, collector: n.collector,
	}
	n.notices = &notices{conn: conn, changed: &batcher[span.Set]{background: background, process: n.refreshClaims}}
	n.updater = &updater{conn: conn, index: n.index, editor: editor, writer: n.writer, leases: n.leases, notices: n.notices, stager: n.stager}
	n.resultEditor = &resultEditor{
		conn: conn, space: n.space, index: n.index, inputs: inputs, results: results, editor: editor, writer: n.writer, collector: n.collector,
	}

	claimer := &claimer{conn: conn, demand: demand, leases: n.leases, index: n.index, editor: editor, inputs: inputs, writer: n.writer, notices: n.notices}
	n.dispatcher = &dispatcher{conn: conn, demand: demand, leases: n.leases, space: n.space, claimer: claimer, queues: map[string]*readyQueue{}}
	n.claimEditor = &claimEditor{
		conn: conn, demand: demand, leases: n.leases, space: n.space, index: n.index, editor: editor, inputs: inputs,
		outputs: &outputStore{conn: conn, space: n.space}, writer: n.writer, notices: n.notices, updater: n.updater,
	}
	n.pauser = &pauser{conn: conn, writer: n.writer, leases: n.leases, dispatcher: n.dispatcher, stale: newSignal()}

	n.scanner = &scanner{conn: conn, index: n.index, inputs: inputs, results: results}
	n.followers = &followers{conn: conn, index: n.index, scanner: n.scanner, updater: n.updater, collector: n.collector, all: map[*follower]struct{}{}}

	timers := &timers{index: n.index, editor: editor, writer: n.writer}
	n.dependencies = &dependencies{backend: b, index: n.index, editor: editor, writer: n.writer, updater: n.updater}
	n.services = map[string]func(){
		timerQueue: sync.OnceFunc(func() { background.start(func() { serve(conn, timerQueue, timers.handle) }) }),
		checkQueue: sync.OnceFunc(func() { background.start(func() { serve(conn, checkQueue, n.dependencies.handle) }) }),
	}
	return n
}

// start makes the boss a member of the cluster.
func (n *node) start(ctx context.Context) error {
	background, options, subjects := n.conn.background, n.conn.options, n.conn.subjects
	for _, filter := range []string{workKind + ".>", resultKind + ".>", outputKind + ".>", pauseKind} {
		if err := n.conn.client.Subscribe(subjects.announcements+filter, n.announce); err != nil {
			return err
		}
	}
	if err := n.conn.client.Subscribe(subjects.notices, n.notices.receive); err != nil {
		return err
	}
	context.AfterFunc(background.ctx, n.demand.wake)
	background.start(n.writer.run)
	if err := n.poll(ctx); err != nil {
		return err
	}
	if err := n.writer.renew(ctx); err != nil {
		return err
	}
	background.start(n.pauser.run)
	background.start(n.keepPolling)
	background.every(options.Lease/12, func() { _ = n.writer.renew(background.ctx) }) // expire sees to failures
	background.every(options.Lease/100, n.leases.expire)
	background.every(options.pollInterval(), n.claimEditor.extend)
	background.every(options.pollInterval(), n.stager.adopt)
	background.every(options.pollInterval(), n.countOthers)
	background.start(n.sweeper.run)
	return nil
}

// announce gets the server's word of a new record.
func (n *node) announce(announcement string, _ []byte) {
	name := strings.TrimPrefix(announcement, n.conn.subjects.announcements)
	switch kind, rest, _ := strings.Cut(name, "."); kind {
	case workKind:
		n.noteWorkQueue(rest, true)
	case pauseKind:
		n.pauser.stale.notify()
	default:
		n.followers.announce(n.conn.subjects.prefix + name)
	}
}

func (n *node) noteWorkQueue(name string, announced bool) {
	if start := n.services[name]; start != nil {
		start()
	} else {
		n.dispatcher.note(name, announced)
	}
}

// catchUp is called when announcements may have been lost. It does not block.
func (n *node) catchUp() {
	n.followers.rescan()
	n.pauser.stale.notify()
	n.space.stale.notify()
}

func (n *node) refreshClaims(changed []span.Set) {
	n.claimEditor.refreshAll(span.Collect(slices.Concat(changed...)))
}

// keepPolling keeps up with the stream's size, and with work queues whose announcements were lost.
func (n *node) keepPolling() {
	ctx := n.conn.background.ctx
	for {
		pause := n.conn.options.pollInterval()
		if n.wasFull {
			pause /= 10
		}
		select {
		case <-ctx.Done():
			return
		case <-n.space.stale:
		case <-time.After(pause):
		}
		_ = n.poll(ctx) // an outage is reported by the lease
	}
}

func (n *node) poll(ctx context.Context) error {
	queues, err := n.space.look(ctx, n.conn.subjects.all(workKind))
	if err != nil {
		return err
	}
	full := n.space.check(submitLevel)
	if full != nil && !n.wasFull {
		n.conn.background.log(slog.LevelError, "refusing jobs", full.Error())
	}
	n.wasFull = full != nil
	for _, subject := range queues {
		n.noteWorkQueue(strings.TrimPrefix(subject, n.conn.subjects.work("")), false)
	}
	n.demand.wake()
	return nil
}

// countOthers finds out what else takes room in the queue.
func (n *node) countOthers() {
	ctx := n.conn.background.ctx
	bosses, err := n.conn.jobs.List(ctx, n.conn.subjects.currentHeartbeats())
	if err != nil {
		return // an outage is reported by the lease
	}
	if objects, err := n.objects.size(ctx); err == nil {
		n.space.setOthers(len(bosses.Subjects), objects)
	}
}

// leave finishes what nobody waits for, gives up the lease so that nobody has to wait
// for its end, and stops the background work.
func (n *node) leave() {
	background, timeout := n.conn.background, n.conn.options.requestTimeout()
	n.demand.set(queue.Demand{})
	ctx, cancel := context.WithTimeout(background.ctx, timeout)
	n.stager.own.flush(ctx)
	n.collector.flush(ctx)
	cancel()

	ctx, cancel = context.WithTimeout(background.ctx, timeout)
	defer cancel()
	items := n.leases.leave()
	if err := n.writer.renew(ctx); err != nil {
		background.log(slog.LevelWarn, "cannot sign off, so the other bosses will wait for the lease to end", stream.Explain(err))
	}
	// A request for items that was still open would get these back, and lose them.
	background.stop()
	giveBack(items)
}
