package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
)

// A pauser keeps the record that pauses the whole queue, and has this boss obey it.
//
// A boss reads the record after each of its leases has begun, and claims no enqueued job
// before that. So whoever pauses the queue need wait only for the bosses that have a
// lease. Each says in its heartbeat when it holds no job that could still start.
type pauser struct {
	conn       *connection
	writer     *writer
	leases     *leases
	dispatcher *dispatcher
	// stale is notified when the record must be read again.
	stale signal

	seq uint64 // of the latest record that run has seen
}

// read returns whether the queue is paused, and the record's sequence number.
func (p *pauser) read(ctx context.Context) (bool, uint64, error) {
	record, err := p.conn.jobs.Last(ctx, p.conn.subjects.pause())
	if record == nil {
		return false, 0, err
	}
	return len(record.Data) > 0, record.Seq, nil
}

func (p *pauser) run() {
	ctx := p.conn.background.ctx
	for {
		wait := p.conn.options.pollInterval()
		if err := p.obey(ctx); err != nil {
			wait = stream.RetryPause // an outage is reported by the lease
		}
		select {
		case <-ctx.Done():
			return
		case <-p.stale:
		case <-time.After(wait):
		}
	}
}

func (p *pauser) obey(ctx context.Context) error {
	l := p.leases.active.Load()
	paused, seq, err := p.read(ctx)
	if err != nil {
		return err
	}
	if seq < p.seq {
		return errOutdated
	}
	isNew := seq > p.seq
	p.seq = seq
	if !paused {
		p.dispatcher.allow(l)
	} else if isNew {
		p.dispatcher.forbid()
		p.leases.recall(seq)
		return p.writer.renew(ctx)
	}
	return nil
}

func (p *pauser) set(ctx context.Context, paused bool) error {
	write := stream.Write{Subject: p.conn.subjects.pause(), Replace: true}
	if paused {
		write.Data = []byte("paused")
	}
	var t transaction
	position := t.write(write)
	if err := p.writer.commitSoon(ctx, &t); err != nil || !paused {
		return err
	}
	seq := t.seq(position)
	mayStartJobs := func(m member) bool { return m.alive() && m.heartbeat.ObeyedPause < seq }
	for pause := time.Millisecond; ; pause = min(2*pause, maxYield) {
		members, err := listMembers(ctx, p.conn, p.conn.subjects.currentHeartbeats(), func(*stream.Record) {})
		if err != nil || !slices.ContainsFunc(members, mayStartJobs) {
			return err
		}
		// A later resume has overtaken it.
		if stillPaused, _, err := p.read(ctx); err != nil || !stillPaused {
			return err
		}
		if err := stream.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}
