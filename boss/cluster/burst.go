package cluster

import (
	"sync"
	"time"
)

// A burst is more than burstLength submissions, each within burstGap of the end of the one before.
const (
	burstLength = 8
	burstGap    = 2 * time.Millisecond
)

// burst watches how closely small submissions follow each other.
type burst struct {
	mu           sync.Mutex
	busy, streak int
	ended        time.Time
}

// enter notes a submission, which lasts until leave.
func (b *burst) enter() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.recent() {
		b.streak = 0
	}
	b.busy++
	b.streak++
}

func (b *burst) leave() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.busy--
	b.ended = time.Now()
}

func (b *burst) recent() bool { return b.busy > 0 || time.Since(b.ended) < burstGap }

func (b *burst) active() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.streak > burstLength && b.recent()
}
