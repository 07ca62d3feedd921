package shm

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const (
	readLock  = unix.F_RDLCK
	writeLock = unix.F_WRLCK
	noLock    = unix.F_UNLCK

	// errLocked means that another process has a lock in the way.
	errLocked = unix.EAGAIN

	mapExistingPages = unix.MAP_POPULATE
)

// createFile makes a file in memory that nobody can resize, so that no mapping of
// it can raise SIGBUS.
func createFile(name string, size int64) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), name)
	err = file.Truncate(size)
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	if err == nil {
		// Some sandboxes lack these locks.
		err = unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, new(unix.Flock_t))
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func (a *Arena) lock(s slot, kind int16) error {
	return unix.FcntlFlock(a.file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Whence: io.SeekStart, Start: int64(s), Len: s.length()})
}

// endOfLock returns where another process's lock on a slot ends.
func (a *Arena) endOfLock(s slot) int64 {
	lock := unix.Flock_t{Type: writeLock, Whence: io.SeekStart, Start: int64(s), Len: s.length()}
	_ = unix.FcntlFlock(a.file.Fd(), unix.F_OFD_GETLK, &lock) // without one, it is left as it is
	return lock.Start + lock.Len
}

// nextData returns the first position from the given one on that has a page, or -1.
func (a *Arena) nextData(position int64) int64 {
	position, err := a.file.Seek(position, unix.SEEK_DATA)
	if err != nil {
		return -1
	}
	return position
}

// discard gives a slot's pages back. It then reads as zeros.
func (a *Arena) discard(s slot) {
	_ = unix.Fallocate(int(a.file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, int64(s), s.length())
}

// systemMemory returns the size of the machine's memory and swap space.
func systemMemory() int64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info)
	return (int64(info.Totalram) + int64(info.Totalswap)) * int64(info.Unit)
}
