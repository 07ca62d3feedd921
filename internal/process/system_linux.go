package process

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// This stays the running binary when its file is replaced or deleted. In the /proc
// of another pid namespace, a sweep would find the numbers of the wrong processes.
var executable = sync.OnceValues(func() (string, error) {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return "", errors.New("processes cannot be watched here; mount /proc for this pid namespace")
	}
	return "/proc/self/exe", nil
})

// executableForOthers returns a path by which another process can run this binary.
// The file's own name is best, since a sandbox may hide this process.
func executableForOthers() string {
	running := fmt.Sprintf("/proc/%d/exe", os.Getpid())
	if path, err := os.Readlink(running); err == nil && !strings.HasSuffix(path, " (deleted)") {
		return path
	}
	return running
}

// rename sets the name that ps shows, which would be "exe". It must run on the
// main thread.
func rename(name string) {
	if p, err := unix.BytePtrFromString(name); err == nil {
		_, _, _ = unix.RawSyscall(unix.SYS_PRCTL, unix.PR_SET_NAME, uintptr(unsafe.Pointer(p)), 0)
	}
}

func attributes(child Role) *syscall.SysProcAttr {
	if child == Boss {
		// A boss must be awake to see its pipe close, and alive to clean up.
		return &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGCONT}
	}
	return &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
}

// surviveParent replaces the SIGKILL that a worker is due at its parent's death,
// now that it watches its pipe and can clean up first. It must run on the main thread.
func surviveParent() { _ = unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(syscall.SIGCONT), 0, 0, 0) }

func peerPID(socket int) int {
	peer, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0
	}
	return int(peer.Pid)
}

func becomeSubreaper() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// adopted returns the children of a subreaper's main thread, where its orphans
// land, and whether this kernel tells.
func adopted(parent int) (pids []int, known bool) {
	list, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/children", parent, parent))
	for word := range strings.FieldsSeq(string(list)) {
		pid, _ := strconv.Atoi(word)
		pids = append(pids, pid)
	}
	return pids, err == nil
}
