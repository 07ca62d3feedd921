package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
)

// followers are the requests that wait for jobs. The server announces each record,
// which tells them what to read. An announcement may be lost, so now and then they
// also scan everything that they still wait for.
type followers struct {
	conn      *connection
	index     *index
	scanner   *scanner
	updater   *updater
	collector *collector

	mu  sync.Mutex
	all map[*follower]struct{}
}

// A follower is one request. Apart from its announcements, it belongs to its goroutine.
type follower struct {
	followers *followers
	ids       span.Span
	wake      signal
	left      span.Set
	pager     *pager
	// collected are the result batches on the pager's page, if they are deleted once read.
	collected map[*resultBatch]bool

	// These are under followers.mu.
	announced map[string]struct{}
	mustScan  bool
}

// add begins to collect announcements about some jobs, until remove is called.
func (s *followers) add(ids span.Set) *follower {
	f := &follower{followers: s, ids: queue.Hull(ids), left: ids, wake: newSignal(), announced: map[string]struct{}{}}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all[f] = struct{}{}
	return f
}

func (s *followers) remove(f *follower) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.all, f)
}

// rescan is called when announcements may have been lost.
func (s *followers) rescan() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for f := range s.all {
		f.mustScan = true
		f.wake.notify()
	}
}

// announce tells of a new record of results or output.
func (s *followers) announce(subject string) {
	const maxAnnounced = 64 << 10
	ids := spanIn(subject)
	s.mu.Lock()
	defer s.mu.Unlock()
	for f := range s.all {
		if f.ids.And(ids).Len() == 0 {
			continue
		}
		if len(f.announced) < maxAnnounced {
			f.announced[subject] = struct{}{}
		} else {
			f.mustScan = true
		}
		f.wake.notify()
	}
}

func (s *followers) takeAnnounced(f *follower) (subjects []string, mustScan bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	subjects, mustScan = slices.Collect(maps.Keys(f.announced)), f.mustScan
	f.announced, f.mustScan = map[string]struct{}{}, false
	return subjects, mustScan
}

func (s *followers) follow(ctx context.Context, ids span.Set, detail queue.Detail, visit func(queue.Page) error) error {
	ids, err := s.index.bounded(ctx, ids)
	if err != nil || len(ids) == 0 {
		return err
	}
	f := s.add(ids)
	defer s.remove(f)
	return f.run(ctx, s.scanner.newPager(detail, visit), true)
}

// run visits each of the jobs when it has ended. It outlasts any outage of NATS.
func (f *follower) run(ctx context.Context, p *pager, scan bool) error {
	f.pager, p.visited, p.output.patient = p, f.left.Remove, true
	var visitErr error
	visit := p.visit
	p.visit = func(page queue.Page) error {
		visitErr = visit(page)
		return visitErr
	}
	conn := f.followers.conn
	next := time.NewTimer(conn.options.pollInterval())
	defer next.Stop()
	for {
		subjects, mustScan := f.followers.takeAnnounced(f)
		var err error
		if scan || mustScan {
			began := time.Now()
			err = f.scan(ctx)
			next.Reset(max(conn.options.pollInterval(), min(20*time.Since(began), time.Minute)))
		} else {
			err = f.read(ctx, subjects)
		}
		if visitErr == nil {
			err = errors.Join(err, f.flush())
		}
		switch {
		case visitErr != nil:
			return visitErr
		case err != nil && !stream.Transient(err):
			return err
		case len(f.left) == 0:
			return nil
		case err != nil:
			next.Reset(stream.RetryPause)
		}
		select {
		case <-f.wake:
			scan = err != nil
		case <-next.C:
			scan = true
		case <-ctx.Done():
			return ctx.Err()
		case <-conn.background.ctx.Done():
			return stream.ErrClosed
		}
	}
}

// read visits what the announced records have about the jobs that are left.
func (f *follower) read(ctx context.Context, subjects []string) error {
	conn := f.followers.conn
	var results []string
	for _, subject := range subjects {
		switch ids := spanIn(subject); {
		case !f.left.Overlaps(ids):
		case strings.HasPrefix(subject, conn.subjects.prefix+resultKind):
			results = append(results, subject)
		case f.pager.detail.Live:
			f.pager.sources[ids.From] = outputSource{generation: generationIn(subject), written: unknownEnd}
		}
	}
	if err := f.flush(); err != nil {
		return err
	}
	slices.SortFunc(results, func(a, b string) int { return int(spanIn(a).From - spanIn(b).From) })
	unseen := slices.Clone(f.left)
	return conn.jobs.ReadAll(ctx, results, func(record *stream.Record) error {
		if record == nil || len(record.Data) == 0 {
			return stream.ErrConflict // the jobs have expired, or been retried or removed
		}
		b, err := resultBatchIn(record)
		if err != nil {
			return err
		}
		for _, job := range takeJobs(&unseen, b.data.Runs, located{results: b}) {
			if err := f.add(ctx, job); err != nil {
				return err
			}
		}
		return nil
	})
}

// generationIn returns that of the job whose output has a subject.
func generationIn(subject string) uint32 {
	if tokenFromEnd(subject, 2) == outputKind {
		return 0
	}
	generation, _ := strconv.ParseUint(tokenFromEnd(subject, 1), 10, 32) // at worst no output is found
	return uint32(generation)
}

// add puts results on the page, whose runs must stay in order.
func (f *follower) add(ctx context.Context, job located) error {
	if runs := f.pager.runs; len(runs) > 0 && job.run.Id < runs[len(runs)-1].Id {
		if err := f.flush(); err != nil {
			return err
		}
	}
	if f.collected != nil {
		f.collected[job.results] = true
	}
	return f.pager.add(ctx, job)
}

func (f *follower) flush() error {
	if err := f.pager.flush(); err != nil {
		return err
	}
	for b := range f.collected {
		// They would expire, but could fill the stream before that.
		if len(idsOf(b.data.Runs).And(f.left)) == 0 {
			delete(f.collected, b)
			f.followers.conn.deleteSoon(b.record.Seq)
			f.followers.collector.discardResults(b.data)
		}
	}
	return nil
}

// scan visits the jobs that have ended, and forgets those that do not exist. It also
// releases those whose holder has died, since no boss may have room to claim them.
func (f *follower) scan(ctx context.Context) error {
	s := f.followers
	members := s.index.members()
	var unfinished, abandoned span.Set
	err := s.index.walk(ctx, f.left, walkOptions{results: true}, func(jobs []located) error {
		for _, job := range jobs {
			if job.results != nil {
				if err := f.add(ctx, job); err != nil {
					return err
				}
				continue
			}
			unfinished.Add(span.Of(job.run))
			held, err := members.heldFor(ctx, job.pending)
			if err != nil {
				return err
			}
			if job.run.Leased && held == 0 {
				abandoned.Add(span.Of(job.run))
			}
			if f.pager.detail.Live {
				f.pager.addSources(job.run, job.pending.data.Written, nil)
			}
		}
		return f.flush()
	})
	if err != nil {
		return err
	}
	f.left = unfinished
	_, err = s.updater.update(ctx, abandoned, queue.Tick{Now: time.Now()})
	return err
}
