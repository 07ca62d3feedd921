package cluster

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	// One write of each batch is the heartbeat.
	maxWrites = stream.MaxWrites - 1
	// Transactions are put together up to this size. One alone may be larger.
	maxBatchBytes = 1 << 20
	// No more timeouts than this lengthen the next.
	maxTimeouts = 6
)

var errInDoubt = errors.New("the write may or may not have arrived")

// A writer commits a boss's transactions: in one atomic batch, whatever has come up
// during the one before. Each batch ends by replacing the boss's heartbeat, on the
// condition that it is the last one that the writer knows. So:
//
//   - the heartbeat's counts are exact;
//   - each confirmed batch renews the lease;
//   - the heartbeat shows whether a batch without an answer went through, and
//     replacing it keeps that batch from ever going through later.
type writer struct {
	jobs       *stream.Stream
	subject    string // of the heartbeat
	options    Options
	background *background
	leases     *leases
	space      *space
	burst      *burst

	queued      chan *transaction
	expirations expirations

	// These belong to run.
	heartbeat *pb.BossHeartbeat
	seq       uint64
	timeouts  int // lately
}

// start queues a transaction, which is dropped if ctx ends before it is sent.
func (w *writer) start(ctx context.Context, t *transaction) {
	t.wanted, t.done = ctx, make(chan struct{})
	tooLarge := func(write stream.Write) bool { return len(write.Data) > stream.MaxRecord }
	if len(t.writes) > maxWrites || slices.ContainsFunc(t.writes, tooLarge) {
		t.finish(stream.ErrTooLarge)
		return
	}
	select {
	case w.queued <- t:
	case <-ctx.Done():
		t.finish(ctx.Err())
	case <-w.background.ctx.Done():
		t.finish(stream.ErrClosed)
	}
}

// await waits for a transaction. It has certainly failed after any error but
// errInDoubt, stream.ErrClosed and that of ctx.
func (w *writer) await(ctx context.Context, t *transaction) error {
	select {
	case <-t.done:
		return t.err
	case <-ctx.Done():
		return ctx.Err()
	case <-w.background.ctx.Done():
		return stream.ErrClosed
	}
}

func (w *writer) commit(ctx context.Context, t *transaction) error {
	w.start(ctx, t)
	return w.await(ctx, t)
}

// commitSoon is commit for a caller that must not wait out a long outage.
func (w *writer) commitSoon(ctx context.Context, t *transaction) error {
	limited, cancel := context.WithTimeout(ctx, w.options.retryLimit())
	defer cancel()
	err := w.commit(limited, t)
	if ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", stream.ErrGaveUp, errInDoubt)
	}
	return err
}

// renew writes nothing but the heartbeat.
func (w *writer) renew(ctx context.Context) error { return w.commit(ctx, new(transaction)) }

func (w *writer) run() {
	var waiting []*transaction
	for {
		if len(waiting) == 0 {
			select {
			case t := <-w.queued:
				waiting = append(w.expirations.take(), t)
			case <-w.background.ctx.Done():
				return
			}
		}
		for range len(w.queued) {
			waiting = append(waiting, <-w.queued)
		}
		n, began := fitInBatch(waiting), time.Now()
		w.write(slices.Clone(waiting[:n]))
		waiting = slices.Delete(waiting, 0, n)
		// The stream takes nothing else during a batch. Fewer and fuller ones leave it
		// time for staged submissions.
		if len(waiting) == 0 && w.burst.active() {
			w.background.sleep(min(2*time.Since(began), promotionDelay))
		}
	}
}

// fitInBatch returns how many of the first transactions go into one batch: at least one.
func fitInBatch(transactions []*transaction) int {
	writes, bytes := 0, 0
	for i, t := range transactions {
		writes += len(t.writes)
		bytes += t.size()
		if i > 0 && (writes > maxWrites || bytes > maxBatchBytes) {
			return i
		}
	}
	return len(transactions)
}

// write finishes each of the transactions.
func (w *writer) write(transactions []*transaction) {
	const maxRefusals = 5
	var err error
	for refusals, pause := 0, stream.RetryPause; refusals < maxRefusals; {
		transactions = dropUnwanted(transactions)
		if len(transactions) == 0 {
			return
		}
		err = w.try(transactions)
		if err == nil || errors.Is(err, stream.ErrConflict) || errors.Is(err, stream.ErrFull) || errors.Is(err, errInDoubt) {
			break
		}
		if !stream.Transient(err) {
			refusals++
		}
		if errors.Is(err, stream.ErrBusy) {
			pause = min(2*pause, w.options.requestTimeout())
		}
		// Bosses that were refused together must not come back together.
		if !w.background.sleep(pause/2 + rand.N(pause/2)) {
			break
		}
	}
	if n := len(transactions); err != nil && n > 1 && !errors.Is(err, errInDoubt) { // it may be the fault of only one
		w.write(transactions[:n/2])
		w.write(transactions[n/2:])
		return
	}
	for _, t := range transactions {
		t.finish(err)
	}
}

func dropUnwanted(transactions []*transaction) (wanted []*transaction) {
	for _, t := range transactions {
		if t.wanted != nil && t.wanted.Err() != nil {
			t.finish(t.wanted.Err())
		} else {
			wanted = append(wanted, t)
		}
	}
	return wanted
}

// try sends one batch. After any error but errInDoubt it is certain that the batch
// has not gone through and never will, unless the backend is closing.
func (w *writer) try(transactions []*transaction) error {
	var batch transaction
	heartbeat := proto.CloneOf(w.heartbeat)
	for _, t := range transactions {
		batch.writes = append(batch.writes, t.writes...)
		t.counts.addTo(heartbeat)
	}
	err := w.send(&batch, heartbeat)
	if err == nil {
		w.timeouts = max(w.timeouts-1, 0)
	}
	if errors.Is(err, stream.ErrConflict) {
		err = w.checkHeartbeat(err)
	} else if err != nil && !errors.Is(err, stream.ErrFull) {
		err = w.resolve(heartbeat.Nonce, err)
	}
	if err != nil {
		return err
	}
	seq := w.seq - uint64(len(batch.writes)-1)
	for _, t := range transactions {
		t.firstSeq = seq
		seq += uint64(len(t.writes))
		for _, first := range t.tombstones {
			w.expirations.add(t.writes[first.position].Subject, t.seq(first.position), first.ttl)
		}
	}
	return nil
}

// send ends a batch with the heartbeat, and sends it once.
func (w *writer) send(batch *transaction, heartbeat *pb.BossHeartbeat) error {
	sent := time.Now()
	heartbeat.Nonce = rand.Uint64()
	w.leases.describe(heartbeat)
	batch.replace(w.subject, w.seq, encode(heartbeat), 0)
	ctx, cancel := context.WithTimeout(w.background.ctx, w.timeout(batch.size()))
	defer cancel()
	seq, err := w.jobs.Commit(ctx, batch.writes)
	if errors.Is(err, context.DeadlineExceeded) {
		w.timeouts = min(w.timeouts+1, maxTimeouts)
	}
	if err != nil {
		return err
	}
	w.heartbeat, w.seq = heartbeat, seq
	w.leases.confirm(sent, heartbeat.Lease)
	w.space.wrote(batch.size())
	return nil
}

// timeout returns how long to wait for the answer to a batch. Its size adds to that, and
// so do earlier timeouts, or a slow link or server would never get one through.
func (w *writer) timeout(bytes int) time.Duration {
	const bytesPerSecond = 4 << 20
	extra := 25*time.Millisecond + time.Duration(bytes)*time.Second/bytesPerSecond
	return w.options.requestTimeout() + extra<<w.timeouts
}

// resolve returns nil if the batch with a nonce went through in spite of a failure.
// If it has not, it may still be on its way, and a new heartbeat keeps it out.
func (w *writer) resolve(nonce uint64, failure error) error {
	for before := w.seq; ; {
		if err := w.send(new(transaction), proto.CloneOf(w.heartbeat)); err == nil {
			return failure
		}
		if err := w.reload(); err == nil && w.seq != before {
			switch {
			case w.heartbeat.Nonce == nonce:
				return nil
			case w.heartbeat.Member == nil: // another boss has taken it over, and the nonce has gone with it
				return errInDoubt
			}
			return failure
		}
		if !w.background.sleep(stream.RetryPause) {
			return failure
		}
	}
}

// checkHeartbeat returns a conflict, unless it was with a boss that took this one
// for long dead and took over its counts.
func (w *writer) checkHeartbeat(conflict error) error {
	before := w.seq
	if err := w.reload(); err == nil && w.seq != before {
		return errors.New("another boss has taken over this one's counts")
	}
	return conflict
}

// reload reads the heartbeat as it is stored.
func (w *writer) reload() error {
	ctx, cancel := context.WithTimeout(w.background.ctx, w.options.requestTimeout())
	defer cancel()
	record, err := w.jobs.LastUrgent(ctx, w.subject)
	if err != nil {
		return err
	}
	heartbeat := new(pb.BossHeartbeat)
	if record == nil {
		w.heartbeat, w.seq = heartbeat, 0
		return nil
	}
	err = decode(record, heartbeat)
	if err == nil && record.Seq > w.seq {
		w.heartbeat, w.seq = heartbeat, record.Seq
	}
	return err
}
