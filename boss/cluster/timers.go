package cluster

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	pb "github.com/bossworker/bossworker/proto"
)

// These work queues hold no jobs. Every boss serves them, whatever its demand.
const (
	timerQueue = "timers"
	checkQueue = "checks"
)

// A timer is put off by no more than this at a time, which keeps a server's sums in range.
const maxTimerDelay = 24 * time.Hour

// serve passes the items of a work queue to handle, many at a time, until the backend
// stops. An item that handle does not answer is delivered again, and after a stop at once.
func serve(conn *connection, name string, handle func(context.Context, []stream.Item) error) {
	const maxItems = 256
	work, background := conn.workQueue(name), conn.background
	var items []stream.Item
	defer func() { giveBack(items) }()
	for background.ctx.Err() == nil {
		var err error
		items, err = work.Take(background.ctx, maxItems)
		if err == nil && len(items) == 0 {
			items, err = work.Await(background.ctx)
		}
		if len(items) > 0 {
			background.report("cannot move waiting jobs on", handle(background.ctx, items))
		} else if err != nil && !stream.Transient(err) {
			background.report("cannot move waiting jobs on", err)
			background.sleep(conn.options.pollInterval())
		} else if err != nil {
			background.sleep(stream.RetryPause)
		}
	}
}

// timers makes scheduled jobs ready. A timer is a work item that is put off until it is
// due, so waiting costs a boss nothing, and any boss that is alive then gets it. One
// that comes early, late or twice does no harm, since the batch has the times.
type timers struct {
	index  *index
	editor *editor
	writer *writer
}

func (t *timers) handle(ctx context.Context, items []stream.Item) error {
	errs := make([]error, len(items))
	stream.Concurrently(len(items), func(i int) {
		timer := new(pb.Timer)
		_ = proto.Unmarshal(items[i].Data(), timer) // a damaged one names no batch
		if wait := time.Until(time.Unix(0, timer.DueNs)); wait > 0 {
			items[i].Redeliver(min(wait, maxTimerDelay))
			return
		}
		errs[i] = t.fire(ctx, timer.Subject)
		if errs[i] == nil {
			items[i].Ack()
		}
	})
	return errors.Join(errs...)
}

// fire moves a batch's due jobs on, and sets its next timer. It writes even if none is
// due, since what it has read may be out of date.
func (t *timers) fire(ctx context.Context, subject string) error {
	for {
		b, err := t.index.read(ctx, subject)
		if b == nil {
			return err
		}
		e, _, _ := b.revise(false, nil, nil)
		if e == nil {
			e = b.edit()
		}
		if e.data.TimerNs <= time.Now().UnixNano() {
			e.data.TimerNs = 0
		}
		if _, err := t.editor.commit(ctx, e, t.writer.commitSoon); !errors.Is(err, stream.ErrConflict) {
			return err
		}
	}
}
