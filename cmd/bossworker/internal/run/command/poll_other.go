//go:build !linux

package command

import (
	"time"

	"golang.org/x/sys/unix"
)

func pollInPlace(fds []unix.PollFd, timeout time.Duration) (int, error) {
	return unix.Poll(fds, int(timeout.Milliseconds()))
}
