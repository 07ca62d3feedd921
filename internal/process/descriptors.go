package process

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/bossworker/bossworker/internal/process/early"
)

// inherited returns the descriptors from 3 up that the application has inherited.
func inherited() (numbers []int) {
	if role != Application {
		return fds.Inherited
	}
	// ForkExec needs free numbers above all that it is given. Those that leave it none
	// are not listed, and stay open all the same.
	const room = 16
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	entries, _ := os.ReadDir("/dev/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		if fd >= 3 && uint64(fd+room) <= limit.Cur && err == nil && flags&unix.FD_CLOEXEC == 0 {
			numbers = append(numbers, fd)
		}
	}
	return numbers
}

// Files returns the descriptors for a new process: the three given, and then
// those that the application inherited, at the same numbers.
func Files(stdin, stdout, stderr uintptr) []uintptr {
	return early.NewFileTable(stdin, stdout, stderr, inherited())
}
