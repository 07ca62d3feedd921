package cluster

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"
)

// A full stream would refuse results and signs of life too. So bosses hold back
// earlier, at these percentages of its size.
const (
	refusingLevel  = 75 // no job is accepted
	tricklingLevel = 85 // jobs are taken one at a time, since ending them may make room
	muteLevel      = 90 // output is dropped, or waits if a connected client reads it
	restingLevel   = 95 // no job is taken
)

// fullness is what a boss knows of the stream's size.
type fullness struct {
	limit, used atomic.Int64
	since       atomic.Int64 // the bytes that this boss has written since it looked
	stale       chan struct{}
	reported    bool // belongs to lookAtStream
}

func (f *fullness) above(percent int64) bool {
	limit := f.limit.Load()
	return limit > 0 && f.used.Load()+f.since.Load() > limit/100*percent
}

func (f *fullness) wrote(bytes int) {
	if f.since.Add(int64(bytes)) > f.limit.Load()/128 && f.limit.Load() > 0 {
		poke(f.stale)
	}
}

// poke wakes whoever waits on a channel with room for one.
func poke(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (q *queue) errFull() error {
	return fmt.Errorf("the queue %q is full, with %d of its %d MiB used: wait for results to expire, or start a boss with a larger size",
		q.Name, q.fullness.used.Load()>>20, q.fullness.limit.Load()>>20)
}

// watchStream keeps up with the stream's size, and with lanes whose news was lost.
func (q *queue) watchStream() {
	for {
		pause := q.Lease / 6
		if q.fullness.above(refusingLevel) {
			pause /= 10
		}
		select {
		case <-q.ctx.Done():
			return
		case <-q.fullness.stale:
		case <-time.After(pause):
		}
		_ = q.lookAtStream(q.ctx) // an outage is reported by the lease
	}
}

func (q *queue) lookAtStream(ctx context.Context) error {
	since := q.fullness.since.Load()
	info, subjects, err := q.survey(ctx, q.stream, q.prefix+ticketKind+".>")
	if err != nil {
		return err
	}
	q.fullness.since.Add(-since)
	q.fullness.limit.Store(info.Config.MaxBytes)
	q.fullness.used.Store(int64(info.State.Bytes))
	wasFull := q.fullness.reported
	if q.fullness.reported = q.fullness.above(refusingLevel); q.fullness.reported && !wasFull {
		q.holder.Log(slog.LevelError, "refusing jobs", q.errFull().Error())
	}
	for _, subject := range subjects {
		q.noteLane(subject, false)
	}
	q.demand.change(func() {})
	return nil
}
