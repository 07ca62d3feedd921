package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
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

// An identity is a live process's id together with its time of start. Unlike the id alone,
// it is not given out again. It is 0 for a process that is dead.
type identity uint64

func identityOf(pid int) identity {
	const startTime = 19 // among the fields after the name
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= startTime || !alive(pid) {
		return 0
	}
	ticks, _ := strconv.ParseUint(fields[startTime], 10, 64)
	return identity(ticks<<32) | identity(pid)
}

func (i identity) alive() bool { return i != 0 && identityOf(int(uint32(i))) == i }

var ownIdentity = sync.OnceValue(func() identity { return identityOf(ownPID) })

func stopped(pid int) bool { return strings.HasPrefix(status(pid, "State"), "T") }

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
		if roleOf(pid) == role && alive(pid) {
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

// killAll kills some of the soak's children, and reports whether there were none.
func killAll(pids []int) bool {
	for _, pid := range pids {
		signalChild(ownPID, pid, syscall.SIGKILL)
	}
	return len(pids) == 0
}
