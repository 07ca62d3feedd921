package process

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// ResidentInterval is the least time worth leaving between two calls of Resident.
const ResidentInterval = 100 * time.Millisecond

func executable() (string, error) { return os.Executable() }

func executableForOthers() string {
	path, _ := os.Executable() // executable has succeeded
	return path
}

func surviveParent() {}

// Here ps shows the role in the arguments only.
func rename(string) {}

func attributes(Role) *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

func peerPID(socket int) int {
	pid, _ := unix.GetsockoptInt(socket, unix.SOL_LOCAL, unix.LOCAL_PEERPID)
	return pid
}

func becomeSubreaper() error { return nil }

func adopted(int) (pids []int, known bool) { return nil, false }

// Marks and tags cannot be read here, so a tree is known by its sessions alone.
func withMark(p candidate) candidate { return p }

func tagWorker(int, Mark, Mark) {}

func setJobTag(Mark) (restore func()) { return func() {} }

// KillWithUs kills a group only at release here, and only if its leader has gone. Were
// that number in use, the group might be someone else's.
func KillWithUs(group int) (release func(kill bool)) {
	return func(kill bool) {
		if kill && errors.Is(syscall.Kill(group, 0), syscall.ESRCH) {
			KillGroup(group)
		}
	}
}

func candidates() []candidate {
	const zombie = 5
	table, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	var found []candidate
	for i := range table {
		pid := int(table[i].Proc.P_pid)
		if session, err := unix.Getsid(pid); err == nil && pid != os.Getpid() && table[i].Proc.P_stat != zombie {
			found = append(found, candidate{pid: pid, parent: int(table[i].Eproc.Ppid), session: session})
		}
	}
	return found
}

// Resident returns how many bytes of a process are in memory, or 0 if it is gone.
func Resident(pid int) int64 {
	// In the boss the reaper takes the status of ps, so only its output counts.
	text, _ := exec.Command("/bin/ps", "-o", "rss=", "-p", strconv.Itoa(pid)).Output()
	var kib int64
	_, _ = fmt.Sscan(string(text), &kib)
	return kib << 10
}

func readProcesses() map[int]usage {
	processes := map[int]usage{}
	out, _ := exec.Command("/bin/ps", "-A", "-o", "pid=,ppid=,pgid=,rss=").Output()
	for line := range strings.Lines(string(out)) {
		var pid int
		var u usage
		if _, err := fmt.Sscan(line, &pid, &u.parent, &u.group, &u.resident); err == nil {
			u.resident <<= 10
			processes[pid] = u
		}
	}
	return processes
}

func proportionalSize(_ int, resident int64) int64 { return resident }
