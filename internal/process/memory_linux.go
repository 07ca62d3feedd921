package process

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// ResidentInterval is the least time worth leaving between two calls of Resident.
const ResidentInterval = time.Millisecond

// Resident returns how many bytes a process holds in memory that the system cannot
// reclaim, or 0 if it is gone. Mapped files do not count, and neither do blobs.
func Resident(pid int) int64 {
	const ledgerAndSlack = 1 << 20
	// The figure in stat can lag; these are summed when they are asked for.
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	shared := sizeField(status, "RssShmem")
	if shared > ledgerAndSlack {
		shared = min(shared, writableShared(pid))
	}
	return sizeField(status, "RssAnon") + shared
}

// writableShared returns the size of the shared mappings that a process can have
// filled itself, apart from blobs.
func writableShared(pid int) (size int64) {
	mappings, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/maps")
	for line := range strings.Lines(string(mappings)) {
		if strings.Contains(line, " rw-s ") && !strings.Contains(line, "/memfd:bossworker-") {
			var from, to int64
			_, _ = fmt.Sscanf(line, "%x-%x", &from, &to)
			size += to - from
		}
	}
	return size
}

// sizeField returns the bytes in a line such as "RssAnon: 12 kB", or 0 if there is none.
func sizeField(text []byte, name string) int64 {
	_, rest, _ := bytes.Cut(text, []byte("\n"+name+":"))
	number, _, _ := bytes.Cut(rest, []byte("kB"))
	kib, _ := strconv.ParseInt(string(bytes.TrimSpace(number)), 10, 64)
	return kib << 10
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

// proportionalSize is Resident with each page divided among the processes that share it.
func proportionalSize(pid int, _ int64) int64 {
	whole := Resident(pid)
	rollup, _ := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
	// It is 0 if we may not read it, and before Linux 5.3.
	if share := sizeField(rollup, "Pss_Anon") + sizeField(rollup, "Pss_Shmem"); share > 0 {
		return min(share, whole)
	}
	return whole
}
