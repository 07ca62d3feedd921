package process

import (
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A Family is the processes that carry a mark or one below it, and those in some
// sessions, which catches the ones that have cleared their environment.
type Family struct {
	Mark     Mark
	Sessions []int
}

// A suspect is a live process that may belong to a family.
type suspect struct {
	pid, session int
	mark         Mark
	unsure       bool // it is in the middle of an exec, and its mark cannot be read yet
	unread       bool // there was no descriptor to look at it with
}

func (f *Family) has(p suspect) bool {
	return strings.HasPrefix(string(p.mark), string(f.Mark)) || slices.Contains(f.Sessions, p.session)
}

var sweeps struct {
	turn    sync.Mutex // held by the one sweep under way
	mu      sync.Mutex
	waiting []*Family
}

// Sweep kills a family, and returns when its members are dead. Calls that overlap
// share their passes over the process table, so a thousand jobs can end at once.
func (f Family) Sweep() {
	sweeps.mu.Lock()
	sweeps.waiting = append(sweeps.waiting, &f)
	sweeps.mu.Unlock()

	sweeps.turn.Lock()
	defer sweeps.turn.Unlock()
	var families []*Family
	sweeps.mu.Lock()
	if slices.Contains(sweeps.waiting, &f) {
		families, sweeps.waiting = sweeps.waiting, nil
	}
	sweeps.mu.Unlock()
	if families != nil {
		sweep(families)
	}
}

// sweep passes over the table until it finds nothing, since a process may fork
// as it is killed. It gives up on those that stay, as in an uninterruptible wait.
func sweep(families []*Family) {
	const patience, secondLooks = 2 * time.Second, 3
	limit, doubted := time.Now().Add(patience), map[int]bool{}
	for pass, pause := 0, 200*time.Microsecond; time.Now().Before(limit); pass, pause = pass+1, min(2*pause, 20*time.Millisecond) {
		again := false
		for _, p := range suspects() {
			if p.unread {
				// A worker that stays in this state outlasts its grace, and the boss takes over.
				again = true
			} else if slices.ContainsFunc(families, func(f *Family) bool { return f.has(p) }) {
				again = syscall.Kill(p.pid, syscall.SIGKILL) == nil || again
			} else if p.unsure && (pass < secondLooks || doubted[p.pid]) {
				// On a busy machine some process is always in doubt, so later ones are let be.
				again, doubted[p.pid] = true, true
			}
		}
		if !again {
			return
		}
		time.Sleep(pause)
	}
}

// SweepOrphans is Sweep for a family whose first member has been reaped. What is
// left of it then hangs from the boss, so it is cheap to see that nothing is.
func (f Family) SweepOrphans() {
	var possible bool
	if role == Boss {
		children.Lock()
		pids, known := adopted(os.Getpid())
		possible = !known || slices.ContainsFunc(pids, func(pid int) bool { return children.exited[pid] == nil })
		children.Unlock()
	} else {
		pids, known := adopted(os.Getppid())
		possible = !known || role != Worker || slices.ContainsFunc(pids, func(pid int) bool {
			p := withMark(suspect{pid: pid})
			return p.unsure || p.unread || f.has(p)
		})
	}
	if possible {
		f.Sweep()
	}
}
