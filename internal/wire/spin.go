package wire

import (
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/internal/clock"
)

const (
	// Waking a CPU that has gone idle takes longer than a quick job does. So when
	// the last few waits were all short, the next begins by spinning.
	shortWait        = 200 * time.Microsecond
	shortWaitsToSpin = 4
)

// A SpinWaiter shortens the waits of a caller who runs quick jobs one after another.
// It is safe for concurrent use.
type SpinWaiter struct{ short atomic.Int32 }

// Wait calls block, perhaps after spinning for a moment, until a message
// arrives or done is true. Use it only while nothing else needs the CPU.
func (w *SpinWaiter) Wait(moment time.Duration, done func() bool, block func()) {
	start := clock.Now()
	if w.short.Load() >= shortWaitsToSpin {
		spin(start+moment, done)
	}
	block()
	if clock.Now()-start > shortWait {
		w.short.Store(0)
	} else if w.short.Load() < shortWaitsToSpin {
		w.short.Add(1)
	}
}
