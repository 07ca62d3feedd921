package process

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// KeepHeadroom lets at least that many bytes of garbage gather between
// collections. A process that holds little and passes on much would otherwise
// collect every few messages. It stops if anything else sets the collector's pace.
func KeepHeadroom(bytes int) { afterCollection(headroom{bytes: bytes, percent: 100}) }

type headroom struct{ bytes, percent int }

func afterCollection(h headroom) { runtime.AddCleanup(new(*int), headroom.adjust, h) }

func (h headroom) adjust() {
	const leastHeap = 4 << 20 // that the runtime reckons with
	samples := []metrics.Sample{{Name: "/gc/gogc:percent"}, {Name: "/gc/heap/live:bytes"}}
	metrics.Read(samples)
	if samples[0].Value.Uint64() != uint64(h.percent) {
		return
	}
	if percent := max(100, 100*h.bytes/max(leastHeap, int(samples[1].Value.Uint64()))); percent != h.percent {
		h.percent = percent
		debug.SetGCPercent(percent)
	}
	afterCollection(h)
}
