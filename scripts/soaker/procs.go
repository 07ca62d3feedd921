package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// The soak finds processes only by descent from itself, and signals no others.

// status returns a line of /proc/PID/status, or "" if the process is gone.
func status(pid int, name string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, value, _ := strings.Cut("\n"+string(text), "\n"+name+":")
	value, _, _ = strings.Cut(value, "\n")
	return strings.TrimSpace(value)
}

func statusNumber(pid int, name string) (n int) {
	_, _ = fmt.Sscan(status(pid, name), &n)
	return n
}

// alive reports whether a process exists and is no zombie.
func alive(pid int) bool {
	state := status(pid, "State")
	return state != "" && state[0] != 'Z' && state[0] != 'X'
}

// children returns a process's children, zombies included.
func children(parent int) (pids []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", parent))
	for _, path := range lists {
		list, _ := os.ReadFile(path)
		for word := range strings.FieldsSeq(string(list)) {
			pid, _ := strconv.Atoi(word)
			pids = append(pids, pid)
		}
	}
	return pids
}

// inRole returns the live children of a process that play "boss" or "worker".
func inRole(parent int, role string) (pids []int) {
	for _, pid := range children(parent) {
		if strings.HasPrefix(status(pid, "Name"), role+":") && alive(pid) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// hold returns a handle on a child of parent, or nil. A handle keeps to its process
// even if the number is used again.
func hold(parent, pid int) *os.Process {
	p, err := os.FindProcess(pid)
	if err != nil {
		return nil
	}
	if statusNumber(pid, "PPid") != parent {
		_ = p.Release()
		return nil
	}
	return p
}

// signalChild signals a child of parent, unless that is gone.
func signalChild(parent, pid int, signal syscall.Signal) {
	if p := hold(parent, pid); p != nil {
		_ = p.Signal(signal)
		_ = p.Release()
	}
}

// survivors reaps the soak's dead children and returns the rest. Every orphan below
// the soak becomes its child. No pool may be open, or its boss's status would be taken.
func survivors() (pids []int) {
	for _, pid := range children(ownPID) {
		if reaped, _ := syscall.Wait4(pid, nil, syscall.WNOHANG, nil); reaped == 0 {
			pids = append(pids, pid)
		}
	}
	return pids
}

// killSurvivors ends all that is below the soak.
func killSurvivors() bool {
	pids := survivors()
	for _, pid := range pids {
		signalChild(ownPID, pid, syscall.SIGKILL)
	}
	return len(pids) == 0
}

// usage is what one process holds.
type usage struct{ mebibytes, descriptors, threads int }

// usageOf counts private memory only, since the record is mapped too.
func usageOf(pid int) usage {
	descriptors, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	return usage{statusNumber(pid, "RssAnon") >> 10, len(descriptors), statusNumber(pid, "Threads")}
}
