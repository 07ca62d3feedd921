package store

import (
	"os"

	"golang.org/x/sys/unix"
)

// allocate gives part of a file blocks on the disk, without changing its size. It
// reports whether the file system could.
func allocate(f *os.File, offset, length int64) bool {
	return unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, offset, length) == nil
}

// syncData makes a file's contents durable, but not its times.
func syncData(f *os.File) error { return unix.Fdatasync(int(f.Fd())) }
