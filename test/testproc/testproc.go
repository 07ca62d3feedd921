// Package testproc lets tests look at real processes and wait for them.
package testproc

import (
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"
)

// Limit is how long a test waits for something that should happen at once.
const Limit = 20 * time.Second

// A Process is one line of ps.
type Process struct {
	PID, Parent int
	Args        string
}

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
		if len(fields) < 4 || (strings.HasPrefix(fields[2], "Z") && !strings.Contains(fields[2], "l")) {
			continue
		}
		pid, _ := strconv.Atoi(fields[0])
		parent, _ := strconv.Atoi(fields[1])
		live = append(live, Process{pid, parent, strings.Join(fields[3:], " ")})
	}
	return live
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
