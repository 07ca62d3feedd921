package command

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

func pipe(ends []int) error { return unix.Pipe2(ends, unix.O_CLOEXEC) }

func readProcesses() map[int]usage {
	processes := map[int]usage{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		// The fields after the name, which may itself hold spaces and brackets.
		if fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:])); len(fields) > 21 {
			parent, _ := strconv.Atoi(fields[1])
			group, _ := strconv.Atoi(fields[2])
			pages, _ := strconv.ParseInt(fields[21], 10, 64)
			processes[pid] = usage{parent, group, pages * int64(os.Getpagesize())}
		}
	}
	return processes
}

// share returns a process's proportional set size, or resident if we may not read that.
func share(pid int, resident int64) int64 {
	rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
	if os.IsPermission(err) {
		return resident
	}
	var kib int64
	_, rest, _ := strings.Cut(string(rollup), "\nPss:")
	_, _ = fmt.Sscan(rest, &kib) // one that has gone holds nothing
	return kib << 10
}
