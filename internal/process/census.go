package process

import "time"

// A Member is the boss, or a process below it.
type Member struct {
	PID    int
	Worker uint64 // the number in its worker's mark; 0 if it has no worker
	OfJob  bool   // it was started for one job
	Job    uint64 // that job's number
	// Memory is the bytes that it holds and the system cannot reclaim. A page that it
	// shares with its parent or child counts in part.
	Memory int64
	CPU    time.Duration // that it has used, to the nearest clock tick
}
