package command

import (
	"cmp"
	"errors"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/pipes"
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

func pipe(ends []int) error { return unix.Pipe2(ends, unix.O_CLOEXEC) }

// hasExited reports whether a child has ended, and leaves it to be reaped.
func hasExited(pid int) bool {
	var info unix.Siginfo
	err := unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil)
	return err != nil || info.Signo != 0
}

// sendPart copies a part of a file into a pipe, inside the kernel.
func sendPart(to, from *os.File, part *FilePart) (sent int64, err error) {
	raw, err := to.SyscallConn()
	if err != nil {
		return 0, err
	}
	offset, end := part.Offset, part.Offset+part.Length
	var spliceErr error
	err = raw.Write(func(fd uintptr) (done bool) {
		for offset < end {
			n, err := unix.Splice(int(from.Fd()), &offset, int(fd), nil, int(min(end-offset, pipes.GrownSize)), unix.SPLICE_F_NONBLOCK)
			switch {
			case errors.Is(err, unix.EAGAIN):
				return false
			case errors.Is(err, unix.EINTR):
			case err != nil || n == 0:
				spliceErr = err
				return true
			}
		}
		return true
	})
	return offset - part.Offset, cmp.Or(err, spliceErr)
}
