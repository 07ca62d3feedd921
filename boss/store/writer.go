package store

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"time"

	"go.etcd.io/bbolt"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

var errClosed = errors.New("the daemon is stopping")

// A writer is the one goroutine that changes the file, and leases jobs. Others use
// only its channels; the rest is as of the last commit, and needs no lock.
type writer struct {
	options  Options
	consumer queue.Consumer
	file     *file
	private  privateFiles
	board    *board
	journal  *journal

	requests chan *request
	wake     chan struct{} // there may be jobs to lease
	closing  chan struct{}

	space   space
	cache   batchCache
	ready   *readyIndex
	leasing leasing
	counts  queue.Counts
	paused  bool
	// indexed is the first id that was given out in version 2.
	indexed uint64
	// due is the earliest due time of any job; 0 for none.
	due int64
	// journaled is the number of the last entry of the journal that is in the file.
	journaled uint64
	// confirmed is set unless the last commit has failed, or is not known to be durable.
	confirmed bool
	// alarmAt is when the writer next looks at the clock and the disk; zero for never.
	alarmAt time.Time
	// stale is roughly how many entries of the ready index have lost their jobs.
	stale int
}

// A request is a change. It may be applied again, if its first transaction failed.
type request struct {
	apply func(*txn) error
	// alone is set for a change that may be long, or needs a transaction to itself.
	alone bool
	done  chan error
}

func newWriter(o Options, f *file, b *board, consumer queue.Consumer) *writer {
	return &writer{
		options: o, consumer: consumer, file: f, private: newPrivateFiles(o.Dir), board: b, journal: &journal{dir: o.Dir},
		requests: make(chan *request), wake: make(chan struct{}, 1), closing: make(chan struct{}),
		space: space{file: f}, confirmed: true, cache: newBatchCache(f),
	}
}

// change has the writer commit a change together with others, and waits for that.
func (w *writer) change(ctx context.Context, apply func(*txn) error) error {
	return w.ask(ctx, &request{apply: apply})
}

// changeAlone is change in a transaction of its own.
func (w *writer) changeAlone(ctx context.Context, apply func(*txn) error) error {
	return w.ask(ctx, &request{apply: apply, alone: true})
}

func (w *writer) ask(ctx context.Context, r *request) error {
	r.done = make(chan error, 1)
	select {
	case w.requests <- r:
		return <-r.done
	case <-ctx.Done():
		return ctx.Err()
	case <-w.closing:
		return errClosed
	}
}

// Due times are on the wall clock, which may be set or stand still in sleep, and room
// on the disk comes back unannounced. So while either matters, the writer looks this often.
const pollInterval = time.Second

func (w *writer) run() {
	alarm := time.NewTimer(0)
	defer alarm.Stop()
	for {
		select {
		case <-w.closing:
			return
		case <-w.wake:
		case <-alarm.C:
			w.alarmAt = time.Time{}
			w.space.measure()
			w.flush()
			w.promoteDue()
		case r := <-w.requests:
			w.serve(r)
		}
		w.maintainIndex()
		w.leaseJobs()
		w.setAlarm(alarm)
	}
}

// setAlarm may bring the alarm forward, and never puts it off.
func (w *writer) setAlarm(alarm *time.Timer) {
	hasBacklog := w.journal.hasBacklog()
	if w.due == 0 && !w.leasing.short && !hasBacklog {
		return
	}
	wait := pollInterval
	if hasBacklog && w.confirmed {
		wait = journalDelay
	}
	if w.due != 0 {
		wait = min(wait, time.Until(time.Unix(0, w.due)))
	}
	if at := time.Now().Add(wait); w.alarmAt.IsZero() || at.Before(w.alarmAt) {
		w.alarmAt = at
		alarm.Reset(wait)
	}
}

// serve commits a request, and those that are waiting or are just about to be.
func (w *writer) serve(first *request) {
	const most = 1024
	if first.alone {
		w.commit(first)
		return
	}
	together := []*request{first}
	var lone *request
	runtime.Gosched()
	for waiting := true; waiting && lone == nil && len(together) < most; {
		select {
		case r := <-w.requests:
			if r.alone {
				lone = r
			} else {
				together = append(together, r)
			}
		default:
			waiting = false
		}
	}
	w.commit(together...)
	if lone != nil {
		w.commit(lone)
	}
}

// commit applies requests together, or else one by one, so that a submission that
// does not fit keeps no result from being recorded.
func (w *writer) commit(requests ...*request) {
	isAlone := requests[0].alone
	if isAlone {
		w.flush()
	}
	err := w.transact(func(t *txn) error {
		if !isAlone {
			if err := t.applyBacklog(); err != nil {
				return err
			}
		}
		return each(requests, func(r *request) error { return r.apply(t) })
	})
	separately := !tookEffect(err) && len(requests) > 1
	for _, r := range requests {
		if separately {
			w.commit(r)
		} else {
			r.done <- err
		}
	}
}

func tookEffect(err error) bool { return err == nil || errors.Is(err, errUnconfirmed) }

// transact runs one transaction. Memory changes only once it has taken effect.
func (w *writer) transact(apply func(*txn) error) error {
	t := newTxn(w)
	w.space.measure()
	isWritten := false
	err := w.file.update(func(tx *bbolt.Tx) (bool, error) {
		t.begin(tx)
		if err := apply(t); err != nil {
			return false, err
		}
		err := t.finish()
		isWritten = t.dirty && err == nil
		if isWritten {
			w.board.beginCommit(tx.ID())
		}
		return t.dirty, err
	})
	if isWritten {
		w.confirmed = err == nil
	}
	if !tookEffect(err) {
		w.board.endCommit()
		w.advanceJournal(0)
		w.private.remove(t.newFiles)
		return err
	}
	// Private data is gone before anyone hears that its jobs have ended.
	w.private.remove(t.obsoleteFiles)
	for _, erasure := range t.erasures {
		w.private.erase(erasure)
	}
	w.adopt(t)
	w.board.publish(t)
	w.board.endCommit()
	w.advanceJournal(t.entriesApplied)
	for _, transition := range t.notices {
		transition.Notify(w.consumer)
	}
	if t.recall || w.space.overcommitted(w.leasing.held) {
		w.consumer.Recall(span.All)
	}
	if t.compactUpTo > 0 {
		w.compact(t.compactUpTo)
	}
	return err
}

// adopt brings the writer's memory up to a committed transaction.
func (w *writer) adopt(t *txn) {
	w.counts, w.paused, w.due, w.journaled = t.counts, t.paused, t.due, t.journaled
	w.stale += t.stale
	if t.freed {
		w.space.noteDeletion()
	}
	w.leasing.held -= t.released
	for _, b := range t.batches {
		w.cache.keep(b)
	}
	for _, e := range t.ready {
		w.ready.add(e)
	}
	for _, e := range t.woken {
		w.ready.wake(e)
	}
}

// promoteDue makes ready some of the jobs whose time has come.
func (w *writer) promoteDue() {
	now := time.Now()
	if w.due == 0 || w.due > now.UnixNano() {
		return
	}
	err := w.transact(func(t *txn) error { return t.tick(now) })
	if !tookEffect(err) {
		w.consumer.Log(slog.LevelError, "scheduled jobs cannot be made ready", err.Error())
		w.due = now.Add(pollInterval).UnixNano()
	}
}

// tick applies the time to the batches that are due, as far as one transaction should go.
func (t *txn) tick(now time.Time) error {
	t.due = 0
	for key, value := range prefixed(t.tx.Bucket(dueBucket), pairKey(0, 0), 0) {
		due, _ := keyPair(key)
		if int64(due) > now.UnixNano() || t.long() {
			t.due = int64(due)
			return nil
		}
		var ids pb.Span
		if err := parse(value, &ids); err != nil {
			return err
		}
		if err := t.apply(span.Span{From: ids.From, To: ids.To}, queue.Tick{Now: now}); err != nil {
			return err
		}
	}
	return nil
}

// compact gives the file's free space back, if that is worth copying at most so many bytes.
func (w *writer) compact(most int64) {
	w.space.measure()
	if !w.space.worthCompacting(most) {
		return
	}
	if err := w.file.compact(); err != nil {
		w.consumer.Log(slog.LevelWarn, "the state cannot be compacted", err.Error())
	}
	w.space.reset()
}
