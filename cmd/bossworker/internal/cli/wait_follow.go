package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
)

const (
	reconnectInterval = 100 * time.Millisecond
	// statusInterval is longer than a frame of the progress bar, since a cluster's status takes a scan.
	statusInterval = time.Second
)

// A waiter follows jobs, through restarts of their daemon.
type waiter struct {
	flags   *waitFlags
	printer *resultPrinter
	pool    atomic.Pointer[client.Pool] // watchDaemon reads it too
	running atomic.Int64                // the daemon's jobs, for the progress bar
	began   time.Time
	// reconnected means that another queue, which gives the ids to other jobs, may be there now.
	reconnected bool
}

// await prints the results of jobs, whose ids are sorted.
func (f *waitFlags) await(ctx context.Context, pool *client.Pool, ids []client.JobID) error {
	printer, err := newResultPrinter(f)
	if err != nil {
		return err
	}
	w := &waiter{flags: f, printer: printer, began: time.Now()}
	w.pool.Store(pool)
	defer func() { _ = w.pool.Load().Close() }()
	var unprinted atomic.Int64 // jobs that have ended, under -k
	printer.results.ShowProgress(len(ids), func() (running, queued int) {
		running = min(int(w.running.Load()), len(ids))
		return running, len(ids) - int(unprinted.Load()) - running
	})

	stopWatching := w.watchDaemon(ctx)

	limited := ctx
	if f.deadline > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, f.deadline)
		defer cancel()
	}
	printing := client.Query{Wait: true, Values: true, OnOutput: printer.collect}
	var stopped error
	if f.keepOrder {
		var ended []client.JobID
		stopped = w.follow(limited, ids, client.Query{Wait: true}, func(r client.Record) error {
			ended = append(ended, r.ID)
			unprinted.Add(1)
			return nil
		})
		slices.Sort(ended)
		printing.Wait = false
		if !errors.Is(stopped, errDaemonGone) {
			stopped = cmp.Or(w.follow(ctx, ended, printing, printer.print), stopped)
		}
	} else {
		stopped = w.follow(limited, ids, printing, printer.print)
	}
	stopWatching()
	if errors.Is(stopped, context.DeadlineExceeded) {
		stopped = driver.ErrDeadline
	}
	return printer.finish(stopped)
}

// watchDaemon counts the running jobs, and says when the queue is paused, which
// would otherwise look like a hang.
func (w *waiter) watchDaemon(ctx context.Context) (stop func()) {
	if w.flags.quiet {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		wasPaused := false
		for interval := statusInterval / 4; ; interval = statusInterval {
			select {
			case <-ctx.Done():
				return
			case <-time.After(interval):
			}
			status, _ := w.pool.Load().Status(ctx) // during a restart nothing is running
			w.running.Store(int64(status.Running))
			if status.QueuePaused && !wasPaused {
				fmt.Fprintln(w.printer.results.Stderr(), "bossworker: the queue is paused; no job starts until `bossworker resume`")
			}
			wasPaused = status.QueuePaused
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}

// follow passes each of some jobs to fn once, as a query finds them.
func (w *waiter) follow(ctx context.Context, ids []client.JobID, query client.Query, fn func(client.Record) error) error {
	var missing []client.JobID
	for len(ids) > 0 {
		seen := make([]bool, len(ids))
		query.IDs = ids
		err := eachRecord(ctx, w.pool.Load(), query, func(r client.Record) error {
			if w.reconnected && r.Submitted.After(w.began) && !w.pool.Load().InCluster() {
				return errors.New("the daemon has come back with another queue")
			}
			position, _ := slices.BinarySearch(ids, r.ID)
			seen[position] = true
			return fn(r)
		})
		ids = unseen(ids, seen)
		if err == nil {
			missing, ids = append(missing, ids...), nil
		}
		if errors.Is(err, client.ErrUnknownJob) {
			var gone []client.JobID
			ids, gone, err = w.stillKept(ctx, ids)
			missing = append(missing, gone...)
		}
		if errors.Is(err, client.ErrClosed) {
			err = w.reconnect(ctx)
		}
		if err != nil {
			return err
		}
	}
	if len(missing) > 0 {
		slices.Sort(missing)
		return fmt.Errorf("removed or expired before the result was read: %s", nameJobs(missing))
	}
	return nil
}

func unseen(ids []client.JobID, seen []bool) (rest []client.JobID) {
	for i, id := range ids {
		if !seen[i] {
			rest = append(rest, id)
		}
	}
	return rest
}

// stillKept divides ids into those that the daemon has, and the others. After an error all count as kept.
func (w *waiter) stillKept(ctx context.Context, ids []client.JobID) (kept, gone []client.JobID, err error) {
	seen := make([]bool, len(ids))
	err = eachRecord(ctx, w.pool.Load(), client.Query{}, func(r client.Record) error {
		if position, found := slices.BinarySearch(ids, r.ID); found {
			seen[position] = true
			kept = append(kept, r.ID)
		}
		return nil
	})
	if err != nil {
		return ids, nil, err
	}
	return kept, unseen(ids, seen), nil
}

var errDaemonGone = errors.New("the daemon has gone away; the jobs that it accepted are kept")

// reconnect goes on with the daemon that follows one that has gone away.
func (w *waiter) reconnect(ctx context.Context) error {
	_ = w.pool.Load().Close()
	w.printer.discard()
	pool, err := w.flags.redial(ctx, w.printer.results.Stderr())
	if err != nil {
		return err
	}
	w.pool.Store(pool)
	w.reconnected = true
	return nil
}

// redial waits for the daemon's restart.
func (f *waitFlags) redial(ctx context.Context, stderr io.Writer) (*client.Pool, error) {
	if f.reconnect > 0 && !f.quiet {
		fmt.Fprintf(stderr, "bossworker: the daemon has gone away; waiting up to %v for its restart\n", f.reconnect)
	}
	for limit := time.Now().Add(f.reconnect); time.Now().Before(limit); {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(reconnectInterval):
		}
		pool, err := f.socket.dial()
		if err == nil {
			return pool, nil
		}
	}
	return nil, errDaemonGone
}
