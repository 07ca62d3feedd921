// Package testproc lets tests look at real processes and wait for them.
package testproc

import (
	"strconv"
	"strings"
	"testing"
	"time"
)

// Limit is how long a test waits for something that should happen at once.
var Limit = limitInThisBuild()

func limitInThisBuild() time.Duration {
	if RaceDetector() {
		return time.Minute
	}
	return 20 * time.Second
}

// A Process is an entry in the system's table of processes.
type Process struct {
	PID, Parent int
	Name        string // on Linux, the short name that top shows
	Args        string
	Stopped     bool // by a signal
}

// Children returns the live children of a process whose arguments end in suffix.
func Children(t testing.TB, parent int, suffix string) []int {
	t.Helper()
	var pids []int
	for _, p := range Live(t) {
		if p.Parent == parent && strings.HasSuffix(p.Args, suffix) {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

// Alive reports whether a process exists, and is not a zombie.
func Alive(t testing.TB, pid int) bool {
	t.Helper()
	_, ok := Find(t, pid)
	return ok
}

// AwaitDeath waits until all the processes are dead.
func AwaitDeath(t testing.TB, pids ...int) {
	t.Helper()
	for _, pid := range pids {
		Until(t, "the death of process "+strconv.Itoa(pid), func() bool { return !Alive(t, pid) })
	}
}

// AwaitStop waits until a signal has stopped a process.
func AwaitStop(t testing.TB, pid int) {
	t.Helper()
	Until(t, "process "+strconv.Itoa(pid)+" to stop", func() bool {
		p, _ := Find(t, pid)
		return p.Stopped
	})
}

// Until waits for a condition in another process, which has no way to signal it.
func Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for limit, pause := time.Now().Add(Limit), time.Millisecond; !holds(); pause = min(2*pause, 20*time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}
