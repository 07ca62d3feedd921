package command

import (
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func pollInPlace(fds []unix.PollFd, timeout time.Duration) (int, error) {
	return unix.Poll(fds, int(timeout.Milliseconds()))
}

func pipe(ends []int) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := syscall.Pipe(ends); err != nil {
		return err
	}
	syscall.CloseOnExec(ends[0])
	syscall.CloseOnExec(ends[1])
	return nil
}

// hasExited reports whether a child has ended, and leaves it to be reaped.
func hasExited(pid int) bool {
	const zombie = 5 // SZOMB in sys/proc.h
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	return err != nil || info.Proc.P_stat == zombie
}

func sendPart(to, from *os.File, part *FilePart) (sent int64, err error) {
	return io.Copy(to, io.NewSectionReader(from, part.Offset, part.Length))
}
