package daemon

import (
	"log/slog"

	"github.com/bossworker/bossworker/boss/internal/sched"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// backendEvents is the consumer as the queue's backend sees it. It turns calls from
// the backend's goroutines into events.
type backendEvents struct{ daemon *Daemon }

func (b backendEvents) Lease(r *pb.Run) { b.daemon.loop.Post(jobsLeased{b.daemon.consumer, r}) }

func (b backendEvents) Cancel(ids span.Span, cause pb.Cause) {
	b.daemon.loop.Post(jobsCancelled{b.daemon.consumer, ids, cause})
}

func (b backendEvents) Recall(ids span.Span) {
	b.daemon.loop.Post(jobsRecalled{b.daemon.consumer, ids})
}

func (b backendEvents) Revoke(ids span.Span) { b.daemon.loop.Post(jobsRevoked{b.daemon.consumer, ids}) }

func (b backendEvents) Log(level slog.Level, event, detail string) {
	b.daemon.log(level, event, detail)
}

// Events from the queue.

type jobsLeased struct {
	consumer *consumer
	jobs     *pb.Run
}

func (e jobsLeased) Handle() { e.consumer.accept(e.jobs) }

type jobsCancelled struct {
	consumer *consumer
	ids      span.Span
	cause    pb.Cause
}

func (e jobsCancelled) Handle() { e.consumer.cancel(e.ids, e.cause) }

type jobsRecalled struct {
	consumer *consumer
	ids      span.Span
}

func (e jobsRecalled) Handle() { e.consumer.recall(e.ids) }

type jobsRevoked struct {
	consumer *consumer
	ids      span.Span
}

func (e jobsRevoked) Handle() { e.consumer.revoke(e.ids) }

// committed says that some changes are durable.
type committed struct {
	committer *committer
	bytes     int
	gates     []sched.Gate
	credits   []*pb.Credit
}

func (e committed) Handle() {
	scheduler := e.committer.daemon.loop.Scheduler
	e.committer.uncommitted -= e.bytes
	for _, gate := range e.gates {
		scheduler.Proceed(gate)
	}
	for _, credit := range e.credits {
		scheduler.Credit(credit)
	}
}

// Events from the cluster, about forwarded jobs.

type batchStored struct {
	batch   *forwardedBatch
	firstID uint64
}

func (e batchStored) Handle() { e.batch.stored(e.firstID) }

type outcomesArrived struct {
	batch  *forwardedBatch
	found  *pb.FindResponse
	resume chan struct{}
}

func (e outcomesArrived) Handle() { e.batch.receive(e.found, e.resume) }

type batchEnded struct {
	batch *forwardedBatch
	err   error
}

func (e batchEnded) Handle() { e.batch.end(e.err) }

// Events from clients.

type clientConnected struct{ client *remoteClient }

func (e clientConnected) Handle() { e.client.admit() }

type clientLost struct{ client *remoteClient }

func (e clientLost) Handle() { e.client.dismiss() }

type statusAsked struct {
	daemon   *Daemon
	response *pb.StatusResponse
}

func (e statusAsked) Handle() { e.daemon.describe(e.response) }

type resizeAsked struct {
	daemon  *Daemon
	workers int
}

func (e resizeAsked) Handle() {
	if !e.daemon.stopping {
		e.daemon.loop.Scheduler.Resize(e.workers)
	}
}

type stopAsked struct{ daemon *Daemon }

func (e stopAsked) Handle() { e.daemon.boss.Drain() }

// Events from timers, and from the loop itself.

type drainTimedOut struct{ daemon *Daemon }

func (e drainTimedOut) Handle() { e.daemon.boss.Abort() }

type prefetchAged struct{ consumer *consumer }

func (e prefetchAged) Handle() { e.consumer.returnStale() }

type creditOverdue struct{ stream *stream }

func (e creditOverdue) Handle() { e.stream.overdue() }

type blockedJobsChanged struct{ daemon *Daemon }

func (e blockedJobsChanged) Handle() {
	d := e.daemon
	d.loop.Scheduler.SetExtraWorkers(min(len(d.unread.blocked), d.maxExtraWorkers()))
}
