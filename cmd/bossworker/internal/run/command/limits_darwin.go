package command

import (
	"os"

	"golang.org/x/sys/unix"
)

func executable() string {
	path, _ := os.Executable() // without one, the start fails
	return path
}

func (l *Limits) readScheduling() { l.Nice, _ = unix.Getpriority(unix.PRIO_PROCESS, 0) }

func (*Limits) applyScheduling() error { return nil }

// inheritedRlimit returns a limit as a child gets it. That is not known for the
// number of files, which Go raises for itself.
func inheritedRlimit(resource int) (limit unix.Rlimit, ok bool) {
	err := unix.Getrlimit(resource, &limit)
	return limit, err == nil && resource != unix.RLIMIT_NOFILE
}
