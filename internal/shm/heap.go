package shm

import (
	"strings"
	"sync"
	"time"
	"unsafe"
)

// allocateBytes returns ordinary memory for a value that is about to be read. It is not
// cleared, which would cost a third as much as the read.
func allocateBytes(size int) []byte {
	keepBallast()
	var b strings.Builder
	b.Grow(size)
	b.WriteByte(0) // an empty string need not point at the builder's memory
	return unsafe.Slice(unsafe.StringData(b.String()), size)
}

// A program with a small heap would collect its garbage after every few large values,
// which costs more than copying them. So while they arrive, the heap has a ballast: an
// allocation that is never touched, and that lets as much more garbage gather.
var ballast struct {
	sync.Mutex
	bytes  []byte
	values int // that have arrived since the timer was set
}

const (
	ballastSize = 16 << 20
	// So many values within keepIdle are worth a ballast.
	valuesForBallast = 16
)

func keepBallast() {
	ballast.Lock()
	defer ballast.Unlock()
	if ballast.values == 0 && ballast.bytes == nil {
		time.AfterFunc(keepIdle, reviewBallast)
	}
	ballast.values++
	if ballast.values >= valuesForBallast && ballast.bytes == nil {
		ballast.bytes = make([]byte, ballastSize)
	}
}

func reviewBallast() {
	ballast.Lock()
	defer ballast.Unlock()
	if ballast.values >= valuesForBallast {
		time.AfterFunc(keepIdle, reviewBallast)
	} else {
		ballast.bytes = nil
	}
	ballast.values = 0
}
