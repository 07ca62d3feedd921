package cluster

import (
	"context"
	"sync"
	"time"
)

// A batcher gathers items for a moment, and then passes them to process together.
// There is one call of process at a time.
type batcher[T any] struct {
	background *background
	delay      time.Duration
	process    func([]T)

	processing sync.Mutex

	mu    sync.Mutex
	items []T
}

func (b *batcher[T]) add(item T) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.items = append(b.items, item)
	if len(b.items) == 1 {
		b.background.start(func() {
			b.background.sleep(b.delay)
			b.drain()
		})
	}
}

func (b *batcher[T]) len() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.items)
}

func (b *batcher[T]) drain() {
	b.processing.Lock()
	defer b.processing.Unlock()
	b.mu.Lock()
	items := b.items
	b.items = nil
	b.mu.Unlock()
	b.process(items)
}

// flush returns when all that has been added is processed, or when ctx ends.
func (b *batcher[T]) flush(ctx context.Context) {
	done := make(chan struct{})
	b.background.start(func() {
		b.drain()
		close(done)
	})
	select {
	case <-done:
	case <-ctx.Done():
	case <-b.background.ctx.Done():
	}
}
