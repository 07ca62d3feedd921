// Package clock reads the system's monotonic clock, which, unlike the readings
// inside a time.Time, means the same in every process on the machine.
package clock

import (
	"time"
	_ "unsafe" // for go:linkname
)

// The runtime keeps this entry point for outside use. Asking the kernel instead
// would cost a system call for every job.
//
//go:linkname nanotime runtime.nanotime
func nanotime() int64

// Now returns the time since some moment before this process started.
func Now() time.Duration { return time.Duration(nanotime()) }

// Epoch returns what to add to a reading to get nanoseconds since 1970.
func Epoch() int64 { return time.Now().UnixNano() - nanotime() }
