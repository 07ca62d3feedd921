package store

import (
	"context"
	"slices"
	"time"

	"go.etcd.io/bbolt"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
)

// A watcher hears which of some jobs are worth another look. It is told only their
// ids, so one that falls behind costs next to nothing. The board's lock guards it.
type watcher struct {
	// waiting are the jobs not yet visited, and changed those of them to look at.
	waiting, changed span.Set
	live             bool
	news             chan struct{}
}

func (w *watcher) notify(t *txn) {
	for _, ids := range t.settled {
		w.note(ids)
	}
	if w.live {
		for id := range t.tails {
			w.note(span.One(id))
		}
	}
}

func (w *watcher) note(ids span.Span) {
	for _, awaited := range w.waiting.Within(ids) {
		w.changed.Add(awaited)
		signal(w.news)
	}
}

func (b *board) watch(w *watcher) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.watchers[w] = struct{}{}
}

func (b *board) unwatch(w *watcher) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.watchers, w)
}

// advance takes jobs off a watcher, and returns those to look at.
func (b *board) advance(w *watcher, done span.Set) span.Set {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, ids := range done {
		w.waiting.Remove(ids)
	}
	changed := w.changed.Minus(done)
	w.changed = nil
	return changed
}

// A follower that still waits for many jobs lets their results gather for a moment. To
// read and send each by itself costs a sixth of what a short command does.
const (
	manyJobs  = 16
	gathering = 10 * time.Millisecond
)

func (s *store) Follow(ctx context.Context, ids span.Set, detail queue.Detail, visit func(queue.Page) error) error {
	err := s.file.view(func(tx *bbolt.Tx) error {
		ids = ids.Within(span.Span{From: 1, To: tx.Bucket(jobsBucket).Sequence() + 1})
		return nil
	})
	if err != nil {
		return err
	}
	w := &watcher{waiting: slices.Clone(ids), changed: slices.Clone(ids), live: detail.Live, news: make(chan struct{}, 1)}
	s.board.watch(w)
	defer s.board.unwatch(w)
	var done span.Set
	left := ids.Len()
	for {
		left -= done.Len()
		changed := s.board.advance(w, done)
		if left == 0 {
			return nil
		}
		if len(changed) == 0 {
			done = nil
			if err := s.awaitNews(ctx, w); err != nil {
				return err
			}
			continue
		}
		var unfinished span.Set
		sc := &scanner{query: queue.Query{Detail: detail}, left: slices.Clone(changed), waiting: &unfinished}
		if err := s.scan(ctx, sc, visit); err != nil {
			return err
		}
		// The others have been visited, or do not exist.
		done = changed.Minus(unfinished)
		if len(done) > 0 && left > done.Len()+manyJobs {
			time.Sleep(gathering)
		}
	}
}

func (s *store) awaitNews(ctx context.Context, w *watcher) error {
	select {
	case <-w.news:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-s.writer.closing:
		return errClosed
	}
}
