package command

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// pollInPlace is poll without a word to Go's scheduler, so it holds its processor.
// The signal that preempts a goroutine ends it with EINTR.
func pollInPlace(fds []unix.PollFd, timeout time.Duration) (int, error) {
	left := unix.NsecToTimespec(timeout.Nanoseconds())
	ready, _, errno := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&fds[0])), uintptr(len(fds)), uintptr(unsafe.Pointer(&left)), 0, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(ready), nil
}
