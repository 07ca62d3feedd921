package cluster

import (
	"context"
	"sync"
	"time"
)

// A pile gathers parts for a moment, and then deals with them together.
type pile struct {
	q         *queue
	gathering time.Duration
	deal      func([]*part)

	dealing sync.Mutex

	mu    sync.Mutex
	parts []*part
}

func (l *pile) add(p *part) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.parts = append(l.parts, p); len(l.parts) == 1 {
		l.q.later(func() {
			_ = sleep(l.q.ctx, l.gathering)
			l.clear()
		})
	}
}

func (l *pile) len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.parts)
}

func (l *pile) clear() {
	l.dealing.Lock()
	defer l.dealing.Unlock()
	l.mu.Lock()
	parts := l.parts
	l.parts = nil
	l.mu.Unlock()
	l.deal(parts)
}

// flush returns when all that has been added is dealt with, or when ctx ends.
func (l *pile) flush(ctx context.Context) {
	done := make(chan struct{})
	l.q.later(func() { l.clear(); close(done) })
	select {
	case <-done:
	case <-ctx.Done():
	case <-l.q.ctx.Done():
	}
}
