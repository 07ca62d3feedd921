// Package shm passes large values between processes through shared memory.
//
// An application, its bosses and their workers share one sparse file in memory, the
// arena. A large value is written to a slot there, and the gRPC message carries a
// short reference to it instead.
//
// No process owns a slot, and no table in shared memory says which are in use. Each
// process that needs a slot holds a read lock on its range of the file, and a slot
// is free when nobody does. So the kernel does the counting: a process that dies
// leaks nothing, and a wild write cannot damage the accounts. Ordinary values are
// written and read with system calls, and are never mapped. Only blobs are.
//
// A slot must stay locked while its reference is on its way. The sender keeps it
// (see Loans) until the receiver says that it has retained the reference itself.
package shm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	pb "github.com/bossworker/bossworker/proto"
)

const fileName = "bossworker-values"

// An Arena is one process's access to the shared file. It is safe for concurrent use.
type Arena struct {
	file *os.File // an open file description of its own, to which the locks belong
	id   uint64   // random, and stored at the start of the file

	// users counts those who have the arena open, and held slots. It is guarded by
	// the lock of arenas, and the file is closed when it reaches 0.
	users int

	mu      sync.Mutex
	holds   map[slot]int // how often this process holds each; 0 while it empties one
	trimmer *time.Timer  // nil unless a trim is due
}

// arenas are those that this process has open.
var arenas struct {
	sync.Mutex
	open []*Arena
	own  *Arena // the one that it shares with its children, or with its parent
}

// Own returns this process's own arena, which is made if there is none. The caller
// must Close it.
func Own() (*Arena, error) {
	arenas.Lock()
	defer arenas.Unlock()
	if arenas.own != nil {
		arenas.own.users++
		return arenas.own, nil
	}
	file, err := createFile(fileName, arenaSize)
	if err != nil {
		return nil, err
	}
	_, err = file.WriteAt(binary.LittleEndian.AppendUint64(nil, rand.Uint64()), 0)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	arenas.own, err = register(file)
	return arenas.own, err
}

// Inherit makes the file from a parent's Share this process's own arena. It returns
// nil if there is no file.
func Inherit(file *os.File) *Arena {
	if file == nil {
		return nil
	}
	arenas.Lock()
	defer arenas.Unlock()
	arenas.own, _ = register(file) // without an arena, values travel in messages
	return arenas.own
}

// Join opens the arena of another process, such as a daemon. It fails unless that
// process is visible here, and this one may inspect it. The caller must Close it.
func Join(address *pb.SharedMemory) (*Arena, error) {
	if a := find(address.GetId()); a != nil {
		return a, nil
	}
	// In another pid namespace the numbers name some other file, which is not to be opened.
	path := fmt.Sprintf("/proc/%d/fd/%d", address.GetPid(), address.GetFd())
	if target, _ := os.Readlink(path); !strings.HasPrefix(target, "/memfd:"+fileName) {
		return nil, fmt.Errorf("%s is not an arena", path)
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	arenas.Lock()
	a, err := register(file)
	arenas.Unlock()
	if err == nil && a.id != address.Id {
		a.Close()
		return nil, fmt.Errorf("%s is another arena", path)
	}
	return a, err
}

// register takes over a file. It needs the lock of arenas.
func register(file *os.File) (*Arena, error) {
	var id [8]byte
	if _, err := file.ReadAt(id[:], 0); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	a := &Arena{file: file, id: binary.LittleEndian.Uint64(id[:]), users: 1, holds: map[slot]int{}}
	a.parkPosition()
	arenas.open = append(arenas.open, a)
	return a, nil
}

// find returns an arena that this process has open, or nil. The caller must Close it.
func find(id uint64) *Arena {
	arenas.Lock()
	defer arenas.Unlock()
	for _, a := range arenas.open {
		if a.id == id {
			a.users++
			return a
		}
	}
	return nil
}

// forBlobs returns the arena that a new blob is most likely to be sent through: a
// process that only dials a daemon uses the daemon's. The caller must Close it.
func forBlobs() (*Arena, error) {
	arenas.Lock()
	if arenas.own == nil && len(arenas.open) > 0 {
		defer arenas.Unlock()
		a := arenas.open[len(arenas.open)-1]
		a.users++
		return a, nil
	}
	arenas.Unlock()
	return Own()
}

// Share opens the arena anew, for one child to Inherit. For a nil arena it returns nil.
func (a *Arena) Share() (*os.File, error) {
	if a == nil {
		return nil, nil
	}
	return os.OpenFile(fmt.Sprintf("/proc/self/fd/%d", a.file.Fd()), os.O_RDWR, 0)
}

// KeepLocks makes the locks that a child takes through a file from Share outlast
// the child, until release is called. Meanwhile its last references can be retained.
// It uses a mapping, which unlike the file itself costs no descriptor.
func KeepLocks(file *os.File) (release func(), err error) {
	if file == nil {
		return func() {}, nil
	}
	page, err := unix.Mmap(int(file.Fd()), 0, 1, unix.PROT_NONE, unix.MAP_SHARED)
	return func() { _ = unix.Munmap(page) }, err
}

// Address returns what another process needs to Join this one's own arena, or nil if
// there is none.
func Address() *pb.SharedMemory {
	arenas.Lock()
	defer arenas.Unlock()
	a := arenas.own
	if a == nil {
		return nil
	}
	return &pb.SharedMemory{Pid: int32(os.Getpid()), Fd: int32(a.file.Fd()), Id: a.id}
}

// use adds a user, and reports whether the arena was still open.
func (a *Arena) use() bool {
	arenas.Lock()
	defer arenas.Unlock()
	if a.users == 0 {
		return false
	}
	a.users++
	return true
}

// Close ends one use of the arena, which may be nil. References and blobs stay valid.
func (a *Arena) Close() {
	if a == nil {
		return
	}
	arenas.Lock()
	a.users--
	last := a.users == 0
	if last {
		arenas.open = slices.DeleteFunc(arenas.open, func(other *Arena) bool { return other == a })
		if arenas.own == a {
			arenas.own = nil
		}
	}
	arenas.Unlock()
	if last {
		_ = a.file.Close()
	}
}
