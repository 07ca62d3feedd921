//go:build !linux

package command

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
)

func pipe(ends []int) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := syscall.Pipe(ends); err != nil {
		return err
	}
	syscall.CloseOnExec(ends[0])
	syscall.CloseOnExec(ends[1])
	return nil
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

func share(_ int, resident int64) int64 { return resident }
