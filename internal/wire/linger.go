package wire

import (
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/internal/clock"
)

const (
	// Waking a CPU that has gone idle takes longer than a quick job does. So when
	// the last few waits were all short, the next begins by staying awake.
	shortWait = 200 * time.Microsecond
	streak    = 4
)

// A Lingerer shortens the waits of a caller who runs quick jobs one after another.
// It is safe for concurrent use.
type Lingerer struct{ short atomic.Int32 }

// Wait calls block, perhaps after staying awake for a moment, until a message
// arrives or done is true. Use it only while nothing else needs the CPU.
func (l *Lingerer) Wait(moment time.Duration, done func() bool, block func()) {
	start := clock.Now()
	if l.short.Load() >= streak {
		stayAwake(start+moment, done)
	}
	if block(); clock.Now()-start > shortWait {
		l.short.Store(0)
	} else if l.short.Load() < streak {
		l.short.Add(1)
	}
}
