package process

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// ResidentInterval is the least time worth leaving between two calls of Resident.
const ResidentInterval = time.Millisecond

// Resident returns how many bytes of a process are in memory, or 0 if it is gone.
func Resident(pid int) int64 {
	// The figure in stat can lag; this one is summed when it is asked for.
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/statm")
	var size, pages int64
	_, _ = fmt.Sscan(string(text), &size, &pages)
	return pages * int64(os.Getpagesize())
}

func readProcesses() map[int]usage {
	processes := map[int]usage{}
	pids, _ := everyPID()
	for _, pid := range pids {
		if s, err := readStat(pid); err == nil {
			processes[pid] = usage{s.number(parentField), s.number(groupField), int64(s.number(residentField)) * int64(os.Getpagesize())}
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
