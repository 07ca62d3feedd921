package cluster

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
)

// background runs the goroutines of one backend. None starts after stop has been
// called, and none is left when it returns.
type background struct {
	ctx    context.Context // ends at stop
	cancel context.CancelFunc
	log    func(level slog.Level, event, detail string)

	mu      sync.Mutex // orders start against stop
	running sync.WaitGroup
}

func newBackground(log func(slog.Level, string, string)) *background {
	b := &background{log: log}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	return b
}

func (b *background) start(fn func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ctx.Err() == nil {
		b.running.Go(fn)
	}
}

// every calls fn at once, and then after each pause.
func (b *background) every(pause time.Duration, fn func()) {
	b.start(func() {
		fn()
		for b.sleep(pause) {
			fn()
		}
	})
}

// sleep returns false if the backend stops first.
func (b *background) sleep(pause time.Duration) bool { return stream.Sleep(b.ctx, pause) == nil }

func (b *background) stop() {
	b.mu.Lock()
	b.cancel()
	b.mu.Unlock()
	b.running.Wait()
}

// report logs the failure of something that nobody waits for. A conflict is none:
// it means that another boss was quicker.
func (b *background) report(event string, err error) {
	if err != nil && b.ctx.Err() == nil && !errors.Is(err, stream.ErrConflict) {
		b.log(slog.LevelWarn, event, err.Error())
	}
}

// A signal wakes one goroutine. Any number of calls of notify count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}
