package command

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const ioprioWhoProcess = 1

// executable is the running program, even if an upgrade has replaced its file.
func executable() string { return "/proc/self/exe" }

func (l *Limits) readScheduling() {
	if priority, err := unix.Getpriority(unix.PRIO_PROCESS, 0); err == nil {
		l.Nice = 20 - priority // as the system call has it
	}
	if priority, _, errno := unix.Syscall(unix.SYS_IOPRIO_GET, ioprioWhoProcess, 0, 0); errno == 0 {
		l.IOPriority = int(priority)
	}
	mask := make([]uint64, 128)
	size, _, errno := unix.RawSyscall(unix.SYS_SCHED_GETAFFINITY, 0, uintptr(8*len(mask)), uintptr(unsafe.Pointer(&mask[0])))
	if errno == 0 {
		l.CPUs = slices.Clone(mask[:size/8])
	}
}

func (l *Limits) applyScheduling() error {
	if l.IOPriority != 0 {
		_, _, errno := unix.Syscall(unix.SYS_IOPRIO_SET, ioprioWhoProcess, 0, uintptr(l.IOPriority))
		// Only the real-time class is refused, and a job gets no more than its worker could have.
		if errno != 0 && !errors.Is(errno, unix.EPERM) {
			return fmt.Errorf("setting its I/O priority: %w", errno)
		}
	}
	if len(l.CPUs) > 0 {
		_, _, errno := unix.RawSyscall(unix.SYS_SCHED_SETAFFINITY, 0, uintptr(8*len(l.CPUs)), uintptr(unsafe.Pointer(&l.CPUs[0])))
		if errno != 0 {
			return fmt.Errorf("setting its CPUs: %w", errno)
		}
	}
	return nil
}

// inheritedRlimit returns a limit as a child gets it.
func inheritedRlimit(resource int) (limit unix.Rlimit, ok bool) {
	if unix.Getrlimit(resource, &limit) != nil {
		return limit, false
	}
	if resource != unix.RLIMIT_NOFILE {
		return limit, true
	}
	// Go raises this one for itself, and puts the first value back only on the way to
	// an exec. So try one that fails. Setrlimit would make Go forget the first value.
	raised := limit
	_ = syscall.Exec("", nil, nil)
	err := unix.Getrlimit(resource, &limit)
	_, _, _ = unix.RawSyscall6(unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NOFILE, uintptr(unsafe.Pointer(&raised)), 0, 0, 0)
	return limit, err == nil
}
