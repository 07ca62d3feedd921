package shm

import (
	"os"
	"slices"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A slice that is used after its blob was closed must fault, and not show whatever
// was mapped next. So each blob is mapped at addresses that nothing has had before,
// and they stay reserved afterwards. Addresses take no memory, but they are finite:
// past keptAddresses, or when the system refuses more, the oldest go back.
const (
	reservationSize = 1 << 30
	keptAddresses   = 32 << 40
)

// A reservation is a range of addresses, given out from its start.
type reservation struct {
	space  []byte
	used   int
	mapped int // blobs
}

var addresses struct {
	sync.Mutex
	reservations []*reservation // oldest first
	total        int64
}

// A mapping is a blob's bytes in this process.
type mapping struct {
	pages []byte
	in    *reservation
}

func (h hold) mmap(protection, flags int) (mapping, error) {
	pageSize := os.Getpagesize()
	m, err := takeAddresses((int(h.size) + pageSize - 1) / pageSize * pageSize)
	if err != nil {
		return mapping{}, os.NewSyscallError("mmap", err)
	}
	if err := m.replace(int(h.arena.file.Fd()), h.slot.data(), protection, unix.MAP_SHARED|flags); err != nil {
		m.unmap()
		return mapping{}, os.NewSyscallError("mmap", err)
	}
	return m, nil
}

func (m mapping) replace(fd int, offset int64, protection, flags int) error {
	_, err := unix.MmapPtr(fd, offset, unsafe.Pointer(&m.pages[0]), uintptr(len(m.pages)), protection, flags|unix.MAP_FIXED)
	return err
}

const reservationFlags = unix.MAP_PRIVATE | unix.MAP_ANON | unix.MAP_NORESERVE

func (m mapping) unmap() {
	// This fails only if the process has too many mappings. The blob's own is then
	// made inaccessible, which needs no new one.
	if m.replace(-1, 0, unix.PROT_NONE, reservationFlags) != nil {
		_ = unix.Mprotect(m.pages, unix.PROT_NONE)
	}
	addresses.Lock()
	defer addresses.Unlock()
	m.in.mapped--
}

func takeAddresses(size int) (mapping, error) {
	addresses.Lock()
	defer addresses.Unlock()
	var r *reservation
	if n := len(addresses.reservations); n > 0 {
		r = addresses.reservations[n-1]
	}
	for r == nil || len(r.space)-r.used < size+hugePage {
		r = nil
		if addresses.total > keptAddresses {
			returnOldest()
		}
		space, err := unix.Mmap(-1, 0, max(size+hugePage, reservationSize), unix.PROT_NONE, reservationFlags)
		if err == nil {
			r = &reservation{space: space}
			addresses.reservations = append(addresses.reservations, r)
			addresses.total += int64(len(space))
		} else if !returnOldest() {
			return mapping{}, err
		}
	}
	if size >= hugePage {
		r.used += toHugePage(r.space[r.used:])
	}
	r.used += size
	r.mapped++
	return mapping{r.space[r.used-size : r.used], r}, nil
}

// toHugePage returns how far it is from the start of b to that of a huge page.
func toHugePage(b []byte) int { return int(-uintptr(unsafe.Pointer(&b[0])) % hugePage) }

// returnOldest gives up the oldest reservation that has no open blob, if there is one.
func returnOldest() bool {
	i := slices.IndexFunc(addresses.reservations, func(r *reservation) bool { return r.mapped == 0 })
	if i < 0 {
		return false
	}
	space := addresses.reservations[i].space
	addresses.reservations = slices.Delete(addresses.reservations, i, i+1)
	addresses.total -= int64(len(space))
	_ = unix.Munmap(space)
	return true
}
