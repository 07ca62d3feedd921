package boss

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/wire"
)

const (
	firstRecordRetry = 10 * time.Millisecond
	lastRecordRetry  = time.Second
	// How long the last changes may take when the daemon stops.
	recordingTime = 10 * time.Second
)

// A recorder takes changes to the queue: in one call, whatever has come up during
// the call before. No job starts until its mark is through, so when the queue is
// slow or failing the boss waits, and nothing piles up.
type recorder struct {
	*wire.Sender[record]
	trouble atomic.Pointer[string] // why the latest call failed
	pace    atomic.Int64           // how long a call has taken lately
	giveUp  context.CancelFunc
	ctx     context.Context
	done    chan error
}

// A record is changes, with what to do once they are durable.
type record struct {
	queue.Changes
	then []func()
}

func newRecorder() *recorder {
	r := &recorder{Sender: wire.NewSender[record](), done: make(chan error, 1)}
	r.ctx, r.giveUp = context.WithCancel(context.Background())
	return r
}

func (r *recorder) run(d *daemon) {
	r.done <- r.Run(func(next *record) error {
		if err := r.persist(d, &next.Changes); err != nil {
			return fmt.Errorf("the last results could not be recorded: %w", err)
		}
		if len(next.then) > 0 {
			d.boss.events <- func() {
				for _, action := range next.then {
					action()
				}
			}
		}
		return nil
	})
}

// persist tries until it succeeds, or until the daemon stops.
func (r *recorder) persist(d *daemon, changes *queue.Changes) error {
	for pause := firstRecordRetry; ; pause = min(2*pause, lastRecordRetry) {
		began := time.Now()
		err := d.queue.Record(r.ctx, changes)
		if err == nil {
			r.pace.Add((int64(time.Since(began)) - r.pace.Load()) / 4)
			if r.trouble.Swap(nil) != nil {
				d.feed.Log(slog.LevelInfo, "recording again", "")
			}
			return nil
		}
		if why := err.Error(); r.trouble.Swap(&why) == nil {
			d.feed.Log(slog.LevelError, "cannot record, so no job starts", why)
		}
		select {
		case <-d.over:
			return err
		case <-time.After(pause):
		}
	}
}

func (r *recorder) close() error {
	r.Close()
	defer time.AfterFunc(recordingTime, r.giveUp).Stop()
	return <-r.done
}
