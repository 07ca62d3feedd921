package testproc

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"testing"
)

// Live returns the processes that are not zombies.
func Live(t testing.TB) []Process {
	t.Helper()
	entries, err := os.ReadDir("/proc")
	if err != nil {
		t.Fatal(err)
	}
	var live []Process
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if p, found := Find(t, pid); found {
			live = append(live, p)
		}
	}
	return live
}

// Find returns a live process by its id.
func Find(_ testing.TB, pid int) (Process, bool) {
	const stateField, parentField, threadsField, exitSignalField = 0, 1, 17, 35 // counted from after the name
	dir := "/proc/" + strconv.Itoa(pid)
	stat, _ := os.ReadFile(dir + "/stat")
	nameStart, nameEnd := bytes.IndexByte(stat, '(')+1, bytes.LastIndexByte(stat, ')')
	fields := strings.Fields(string(stat[nameEnd+1:]))
	// The id may have passed to a thread, which has no exit signal.
	if len(fields) <= exitSignalField || fields[exitSignalField] == "-1" {
		return Process{}, false
	}
	// A process whose first thread has ended looks like a zombie while others still run.
	state, threads := fields[stateField], fields[threadsField]
	if state == "X" || (state == "Z" && (threads == "0" || threads == "1")) {
		return Process{}, false
	}
	parent, _ := strconv.Atoi(fields[parentField])
	arguments, _ := os.ReadFile(dir + "/cmdline")
	args := strings.Join(strings.Fields(strings.ReplaceAll(string(arguments), "\x00", " ")), " ")
	return Process{PID: pid, Parent: parent, Name: string(stat[nameStart:nameEnd]), Args: args, Stopped: state == "T"}, true
}
