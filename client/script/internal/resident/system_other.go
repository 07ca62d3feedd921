//go:build !linux

package resident

import (
	"time"

	"golang.org/x/sys/unix"
)

const bytesInPipe = 0x4004667f // FIONREAD, which package unix lacks

func poll(pipes []unix.PollFd, limit time.Duration) (int, error) {
	return unix.Poll(pipes, int(limit.Milliseconds()))
}

// Activity is not known on this system, so a program always seems busy.
func (p *Process) Activity() Activity { return Activity{} }
