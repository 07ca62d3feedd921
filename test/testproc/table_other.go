//go:build !linux

package testproc

import (
	"os/exec"
	"strconv"
	"strings"
	"testing"
)

// Live returns the processes that are not zombies.
func Live(t testing.TB) []Process {
	t.Helper()
	out, err := exec.Command("ps", "-A", "-ww", "-o", "pid=,ppid=,stat=,args=").Output()
	if err != nil {
		t.Fatalf("ps: %v", err)
	}
	var live []Process
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(line)
		if len(fields) < 4 || strings.HasPrefix(fields[2], "Z") {
			continue
		}
		pid, _ := strconv.Atoi(fields[0])
		parent, _ := strconv.Atoi(fields[1])
		live = append(live, Process{PID: pid, Parent: parent, Args: strings.Join(fields[3:], " "), Stopped: strings.HasPrefix(fields[2], "T")})
	}
	return live
}

// Find returns a live process by its id.
func Find(t testing.TB, pid int) (Process, bool) {
	t.Helper()
	for _, p := range Live(t) {
		if p.PID == pid {
			return p, true
		}
	}
	return Process{}, false
}
