package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/boss/internal/sched"
	"github.com/bossworker/bossworker/internal/span"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	firstCommitRetry = 10 * time.Millisecond
	lastCommitRetry  = time.Second
	// How long the last changes may take when the daemon stops.
	finalCommitTimeout = 10 * time.Second
)

// A committer stores changes in the queue: in one call, whatever has come up during
// the call before. No job starts until its mark is stored, so when the queue is
// slow or failing the boss waits, and nothing piles up.
//
// The loop adds changes, and the goroutine in run stores them.
type committer struct {
	daemon      *Daemon
	pending     *wire.Sender[commit]
	uncommitted int // bytes; it belongs to the loop

	trouble   atomic.Pointer[string] // why the latest call failed
	latencyNs atomic.Int64           // how long a call has taken lately
	ctx       context.Context
	giveUp    context.CancelFunc
	done      chan error
}

// A commit is changes, with what waits for them to be durable.
type commit struct {
	changes queue.Changes
	bytes   int
	gates   []sched.Gate
	credits []*pb.Credit
}

func newCommitter(d *Daemon) *committer {
	c := &committer{daemon: d, pending: wire.NewSender[commit](), done: make(chan error, 1)}
	c.ctx, c.giveUp = context.WithCancel(context.Background())
	return c
}

func (c *committer) latency() time.Duration { return time.Duration(c.latencyNs.Load()) }

func (c *committer) add(bytes int, fill func(*commit)) {
	c.uncommitted += bytes
	c.pending.Add(bytes, func(next *commit) {
		next.bytes += bytes
		fill(next)
	})
}

func (c *committer) mark(mark *pb.Run) {
	c.add(0, func(next *commit) { next.changes.Marks = append(next.changes.Marks, mark) })
}

func (c *committer) output(piece *pb.Piece) {
	c.add(len(piece.Data), func(next *commit) { next.changes.Output = append(next.changes.Output, piece) })
}

func (c *committer) result(r *pb.Run) {
	c.add(len(r.Outcome.Outputs.GetData()), func(next *commit) { next.changes.Results = append(next.changes.Results, r) })
}

func (c *committer) deferred(job queue.Defer) {
	c.add(len(job.Input), func(next *commit) { next.changes.Deferred = append(next.changes.Deferred, job) })
}

func (c *committer) returned(ids span.Span) {
	c.add(0, func(next *commit) { next.changes.Returned = append(next.changes.Returned, ids) })
}

func (c *committer) confirm(gate sched.Gate) {
	c.add(0, func(next *commit) { next.gates = append(next.gates, gate) })
}

func (c *committer) credit(credit *pb.Credit) {
	c.add(0, func(next *commit) { next.credits = append(next.credits, credit) })
}

// run stores commits until close. Once the daemon has stopped, it tries each only once.
func (c *committer) run() {
	var lost uint64 // results
	var lastErr error
	_ = c.pending.Run(func(next *commit) error { // which returns only our own errors
		err := c.store(&next.changes)
		if err != nil {
			lastErr = err
			for _, r := range next.changes.Results {
				lost += uint64(r.Count)
			}
		} else if next.bytes > 0 || len(next.gates) > 0 || len(next.credits) > 0 {
			c.daemon.loop.Post(committed{c, next.bytes, next.gates, next.credits})
		}
		return nil
	})
	if lastErr != nil {
		lastErr = fmt.Errorf("the last changes could not be stored, among them the results of %d jobs, which the next daemon will take to have crashed: %w", lost, lastErr)
	}
	c.done <- lastErr
}

// store tries until it succeeds, or until the daemon stops.
func (c *committer) store(changes *queue.Changes) error {
	d := c.daemon
	for pause := firstCommitRetry; ; pause = min(2*pause, lastCommitRetry) {
		began := time.Now()
		err := d.backend.Record(c.ctx, changes)
		if err == nil {
			c.latencyNs.Add((int64(time.Since(began)) - c.latencyNs.Load()) / 4)
			c.setTrouble(nil)
			return nil
		}
		c.setTrouble(new(err.Error()))
		select {
		case <-d.loop.Stopped():
			return err
		case <-time.After(pause):
		}
	}
}

func (c *committer) setTrouble(why *string) {
	before := c.trouble.Swap(why)
	switch {
	case before == nil && why != nil:
		c.daemon.log(slog.LevelError, "cannot record, so no job starts", *why)
	case before != nil && why == nil:
		c.daemon.log(slog.LevelInfo, "recording again", "")
	}
}

func (c *committer) close() error {
	c.pending.Close()
	limit := time.AfterFunc(finalCommitTimeout, c.giveUp)
	defer limit.Stop()
	return <-c.done
}
