package resident

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const bytesInPipe = unix.TIOCINQ

func poll(pipes []unix.PollFd, limit time.Duration) (int, error) {
	return unix.Poll(pipes, int(limit.Milliseconds()))
}

// Activity looks at what the threads of the program's process group are doing.
func (p *Process) Activity() Activity {
	input, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(p.requestReader))
	activity := Activity{Blocked: true}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if group, _ := unix.Getpgid(pid); group != p.pid {
			continue
		}
		threads, _ := filepath.Glob("/proc/" + entry.Name() + "/task/*")
		for _, thread := range threads {
			activity.add(thread, input)
		}
	}
	activity.Blocked = activity.Blocked && activity.ReadsInput
	return activity
}

func (a *Activity) add(thread, input string) {
	// What cannot be read counts as busy.
	call, _ := os.ReadFile(thread + "/syscall")
	status, _ := os.ReadFile(thread + "/status")
	_, switches, _ := strings.Cut(string(status), "voluntary_ctxt_switches:")
	a.switches += thread + switches

	var number, descriptor int
	_, err := fmt.Sscanf(string(call), "%d %v", &number, &descriptor)
	switch {
	case err == nil && (number == unix.SYS_WAIT4 || number == unix.SYS_WAITID):
	case err == nil && (number == unix.SYS_READ || number == unix.SYS_READV):
		file, _ := os.Readlink(thread + "/fd/" + strconv.Itoa(descriptor))
		a.ReadsInput = a.ReadsInput || file == input && file != ""
		a.Blocked = a.Blocked && strings.HasPrefix(file, "pipe:")
	default:
		a.Blocked = false
	}
}
