package resident

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bossworker/bossworker/internal/process"
)

const bytesInPipe = unix.TIOCINQ

// Activity looks at what the program and its descendants are doing.
func (p *Process) Activity() Activity {
	input, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(p.requestReader))
	s := survey{input: input, seen: map[string]bool{}, activity: Activity{Blocked: true}}
	s.addProcess(strconv.Itoa(p.pid))
	if !s.activity.ReadsInput || !s.activity.Blocked {
		s.activity.Blocked = false
		return s.activity
	}
	// An orphan may be working on the answer. Finding one takes a pass over all processes.
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if group, _ := unix.Getpgid(pid); group == p.pid {
			s.addProcess(entry.Name())
		}
	}
	return s.activity
}

// A survey gathers an Activity. What it cannot read counts as busy.
type survey struct {
	input    string // the requests' pipe, as /proc names it
	seen     map[string]bool
	activity Activity
}

func (s *survey) addProcess(pid string) {
	if s.seen[pid] {
		return
	}
	s.seen[pid] = true
	threads, _ := os.ReadDir("/proc/" + pid + "/task")
	for _, thread := range threads {
		dir := "/proc/" + pid + "/task/" + thread.Name()
		children, err := os.ReadFile(dir + "/children")
		if !s.addThread(dir) || err != nil {
			s.activity.Blocked = false
		}
		for child := range strings.FieldsSeq(string(children)) {
			s.addProcess(child)
		}
	}
}

// addThread reports whether a thread waits for a child, or to read a pipe.
func (s *survey) addThread(dir string) bool {
	call, _ := os.ReadFile(dir + "/syscall")
	var number, descriptor int
	_, err := fmt.Sscanf(string(call), "%d %v", &number, &descriptor)
	if err != nil {
		return false
	}
	switch number {
	case unix.SYS_WAIT4, unix.SYS_WAITID:
	case unix.SYS_READ, unix.SYS_READV:
		file, _ := os.Readlink(dir + "/fd/" + strconv.Itoa(descriptor))
		if !strings.HasPrefix(file, "pipe:") {
			return false
		}
		s.activity.ReadsInput = s.activity.ReadsInput || file == s.input
	default:
		return false
	}
	status, _ := os.ReadFile(dir + "/status")
	_, switches, _ := strings.Cut(string(status), "voluntary_ctxt_switches:")
	s.activity.switches += dir + switches
	return true
}

// CPU is the time that the program's own process has used, or 0 if it is gone.
func (p *Process) CPU() time.Duration {
	const schedulerClock = 2 // as clock_getcpuclockid makes it
	var used unix.Timespec
	_ = unix.ClockGettime(int32(^p.pid<<3|schedulerClock), &used)
	return time.Duration(used.Nano())
}

// ResidentKiB is the memory that the program's own process holds.
func (p *Process) ResidentKiB() int64 { return process.Resident(p.pid) >> 10 }
