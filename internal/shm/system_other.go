//go:build !linux

package shm

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Only Linux has an arena. Elsewhere values travel in messages, and a blob is
// ordinary memory.

const (
	readLock = iota
	writeLock
	noLock

	errLocked        = unix.EAGAIN
	mapExistingPages = 0
)

func createFile(string, int64) (*os.File, error) { return nil, errors.ErrUnsupported }

func (*Arena) lock(slot, int16) error { return errors.ErrUnsupported }
func (*Arena) endOfLock(slot) int64   { return 0 }
func (*Arena) nextData(int64) int64   { return -1 }
func (*Arena) discard(slot)           {}

func (hold) useHugePages() {}

func systemMemory() int64 {
	size, _ := unix.SysctlUint64("hw.memsize")
	return int64(size)
}
