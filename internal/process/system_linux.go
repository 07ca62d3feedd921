package process

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ResidentInterval is the least time worth leaving between two calls of Resident.
const ResidentInterval = time.Millisecond

// This stays the running binary when its file is replaced or deleted. In the /proc
// of another pid namespace, a sweep would find the numbers of the wrong processes.
var executable = sync.OnceValues(func() (string, error) {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return "", errors.New("processes cannot be watched here; mount /proc for this pid namespace")
	}
	return "/proc/self/exe", nil
})

// rename sets the name that ps shows, which would be "exe". It must run on the
// main thread.
func rename(name string) {
	if p, err := unix.BytePtrFromString(name); err == nil {
		_, _, _ = unix.RawSyscall(unix.SYS_PRCTL, unix.PR_SET_NAME, uintptr(unsafe.Pointer(p)), 0)
	}
}

func attributes(child Role) *syscall.SysProcAttr {
	if child == Boss {
		// A boss must be awake to see its lifeline end, and alive to clean up.
		return &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGCONT}
	}
	return &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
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

// The fields of /proc/PID/stat that follow the name.
const (
	stateField    = 0
	sessionField  = 3
	flagsField    = 6
	threadsField  = 17
	startField    = 19
	codeField     = 23 // 0 until an exec is complete
	envStartField = 47
	envEndField   = 48
)

// Two of the flags.
const (
	exiting      = 0x4
	kernelThread = 0x200000
)

type stat []string

func readStat(pid int) (stat, error) {
	text, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
	if err == nil && len(fields) <= envEndField {
		err = syscall.ESRCH
	}
	return fields, err
}

// scarce reports whether a file could not be read for want of a descriptor.
func scarce(err error) bool { return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) }

func (s stat) number(field int) int {
	n, _ := strconv.Atoi(s[field])
	return n
}

var ownStart = sync.OnceValue(func() int {
	if s, err := readStat(os.Getpid()); err == nil {
		return s.number(startField)
	}
	return 0
})

// suspects returns the live processes that are no older than this one. It lists
// them a second time, for the child of one that forked and exited meanwhile.
func suspects() []suspect {
	seen := map[int]bool{os.Getpid(): true}
	return append(unseen(seen), unseen(seen)...)
}

func unseen(seen map[int]bool) []suspect {
	entries, err := os.ReadDir("/proc")
	if scarce(err) {
		return []suspect{{unread: true}}
	}
	var found []suspect
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || seen[pid] {
			continue
		}
		seen[pid] = true
		s, err := readStat(pid)
		if scarce(err) {
			return append(found, suspect{unread: true})
		}
		if err != nil || s.number(startField) < ownStart() {
			continue
		}
		kernel, dead := s.number(flagsField)&kernelThread != 0, s[stateField] == "Z" && s.number(threadsField) <= 1
		if !kernel && !dead {
			found = append(found, withMark(suspect{pid: pid, session: s.number(sessionField)}))
		}
	}
	return found
}

func withMark(p suspect) suspect {
	environment, err := os.ReadFile("/proc/" + strconv.Itoa(p.pid) + "/environ")
	p.unread = scarce(err)
	for entry := range bytes.SplitSeq(environment, []byte{0}) {
		if value, ok := bytes.CutPrefix(entry, []byte(markVariable+"=")); ok {
			p.mark = Mark(value)
		}
	}
	// An exec ends the reading early, or leaves nothing to read yet.
	if err == nil && (p.mark == "" || environment[len(environment)-1] != 0) {
		s, err := readStat(p.pid)
		p.unread = scarce(err)
		p.unsure = err == nil && s.number(flagsField)&exiting == 0 &&
			(s.number(codeField) == 0 || s.number(envEndField)-s.number(envStartField) != len(environment))
	}
	return p
}

// Resident returns how many bytes of a process are in memory, or 0 if it is gone.
func Resident(pid int) int64 {
	// The figure in stat can lag; this one is summed when it is asked for.
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/statm")
	var size, pages int64
	_, _ = fmt.Sscan(string(text), &size, &pages)
	return pages * int64(os.Getpagesize())
}
