package daemon

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// The boss is idle once it has allocated less than idleBytes within idleTime.
	idleTime  = 500 * time.Millisecond
	idleBytes = 256 << 10
	// Less garbage than this is not worth two collections.
	leastReleased = 16 << 20
)

// releaseMemoryWhenIdle returns the heap's free pages to the system after each burst of
// work. Large values leave several times their size as garbage, whose pages Go's runtime
// would keep for minutes. Worked has a token after any work, so an idle boss sets no timer.
func releaseMemoryWhenIdle(worked, stopped <-chan struct{}) {
	var releasedAt uint64 // of allocatedBytes
	for {
		select {
		case <-worked:
		case <-stopped:
			return
		}
		allocated := awaitIdle()
		if allocated-releasedAt >= leastReleased {
			releasedAt = allocated
			runtime.GC() // the buffers in a sync.Pool outlast one collection
			debug.FreeOSMemory()
		}
	}
}

// awaitIdle returns allocatedBytes once that has all but stopped rising.
func awaitIdle() uint64 {
	for {
		before := allocatedBytes()
		time.Sleep(idleTime)
		if after := allocatedBytes(); after-before < idleBytes {
			return after
		}
	}
}

// allocatedBytes returns how much the process has allocated since it started.
func allocatedBytes() uint64 {
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64()
}
