package shm

import (
	"bytes"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

var hugePagesAllowed = sync.OnceValue(func() bool {
	setting, err := os.ReadFile("/sys/kernel/mm/transparent_hugepage/enabled")
	return err == nil && !bytes.Contains(setting, []byte("[never]"))
})

// useHugePages gives an empty slot huge pages, where Linux (from 6.1) has some to spare.
// They are quicker to get, to copy and above all to map. Shared memory gets them only by
// MADV_COLLAPSE on most systems, and only for a range that has a page already.
func (h hold) useHugePages() {
	// A last page is worth having if it will be at least half full.
	size := (h.size + hugePage/2) / hugePage * hugePage
	if size == 0 || !hugePagesAllowed() {
		return
	}
	fd := int(h.arena.file.Fd())
	space, err := unix.Mmap(-1, 0, int(size+hugePage), unix.PROT_NONE, reservationFlags)
	if err != nil {
		return
	}
	defer func() { _ = unix.Munmap(space) }()
	m := mapping{pages: space[toHugePage(space):][:size]}
	if m.replace(fd, h.slot.data(), unix.PROT_READ, unix.MAP_SHARED) != nil {
		return
	}
	for at := int64(0); at < size; at += hugePage {
		_ = unix.Fallocate(fd, 0, h.slot.data()+at, 1)
	}
	_ = unix.Madvise(m.pages, unix.MADV_COLLAPSE) // ordinary pages work too
}
