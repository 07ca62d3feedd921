package store

import (
	"context"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/bossworker/bossworker/internal/span"
)

// A watcher hears which of some jobs have ended or written. It is told only their
// ids, so one that falls behind costs next to nothing. The store's lock guards it.
type watcher struct {
	waiting      span.Set
	ended, wrote span.Set
	live         bool
	news         chan struct{}
}

func (w *watcher) notify(t *txn) {
	if w.live {
		for id := range t.tails {
			for _, ids := range w.waiting.Within(span.Span{From: id, To: id + 1}) {
				w.wrote.Add(ids)
				nudge(w.news)
			}
		}
	}
	for _, ids := range t.ended {
		w.end(ids)
	}
}

func (w *watcher) end(ids span.Span) {
	for _, awaited := range w.waiting.Within(ids) {
		w.ended.Add(awaited)
		nudge(w.news)
	}
	w.waiting.Remove(ids)
}

// await sends each job when it has ended.
func (f *finder) await(ctx context.Context, ids span.Set) error {
	w := &watcher{waiting: slices.Clone(ids), live: f.request.Output && f.request.Live, news: make(chan struct{}, 1)}
	f.mu.Lock()
	f.watchers[w] = struct{}{}
	f.mu.Unlock()
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.watchers, w)
	}()
	if err := f.catchUp(w, ids); err != nil {
		return err
	}
	for {
		f.mu.Lock()
		ended, wrote, last := w.ended, w.wrote, len(w.waiting) == 0
		w.ended, w.wrote = nil, nil
		f.mu.Unlock()
		for _, s := range wrote {
			for id := s.From; id < s.To; id++ {
				if err := f.sendOutput(id); err != nil {
					return err
				}
			}
		}
		if err := f.sendJobs(ended); err != nil || last {
			return err
		}
		select {
		case <-w.news:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// catchUp tells a watcher what happened before it was there.
func (f *finder) catchUp(w *watcher, ids span.Set) error {
	unfinished, err := f.choose(ids, true, 0)
	if err != nil {
		return err
	}
	var wrote []uint64
	if w.live {
		err = f.view(func(tx *bbolt.Tx) error {
			for _, s := range unfinished {
				wrote = append(wrote, writers(tx, s)...)
			}
			return nil
		})
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, s := range ids {
		for _, ended := range unfinished.Gaps(s) {
			w.end(ended)
		}
	}
	for _, id := range wrote {
		w.wrote.Add(span.Span{From: id, To: id + 1})
	}
	return err
}
