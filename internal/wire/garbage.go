package wire

import (
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"
)

// A message this large leaves several times its size as garbage, in gRPC and in whatever
// handles it. The collector would let that double first, and keep the pages for minutes.
const hugeMessage = 64 << 20

// collection gives such garbage back while huge messages pass, and for a moment after.
var collection struct {
	sync.Mutex
	rounds int // still to run
}

// collectAfter notes the size of a message. It does nothing in a process whose own heap
// would make a collection cost more than the message did.
func collectAfter(size int) {
	const rounds = 20
	if size < hugeMessage {
		return
	}
	pointers := []metrics.Sample{{Name: "/gc/scan/total:bytes"}}
	metrics.Read(pointers)
	if pointers[0].Value.Uint64() > uint64(size/rounds) {
		return
	}
	collection.Lock()
	defer collection.Unlock()
	if collection.rounds == 0 {
		go collect()
	}
	collection.rounds = rounds
}

func collect() {
	for more := true; more; {
		debug.FreeOSMemory()
		time.Sleep(100 * time.Millisecond)
		collection.Lock()
		collection.rounds--
		more = collection.rounds > 0
		collection.Unlock()
	}
}
