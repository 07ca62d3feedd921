package process

import (
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A Tree is the processes that carry a mark or one below it, those that have lost
// their mark but have its tag, those in some sessions, and all their descendants.
type Tree struct {
	Mark     Mark
	Sessions []int
}

// A candidate is a live process that may belong to a tree.
type candidate struct {
	pid, parent, session int
	mark                 Mark
	tag                  tag  // read only if there is no mark
	unsure               bool // it is in the middle of an exec, and its mark cannot be read yet
	unread               bool // there was no descriptor to look at it with
}

// has reports whether p belongs to the tree, whoever its parent is.
func (t *Tree) has(p candidate) bool {
	return strings.HasPrefix(string(p.mark), string(t.Mark)) || p.tag.names(t.Mark) || slices.Contains(t.Sessions, p.session)
}

var sweeps struct {
	running sync.Mutex // held by the one sweep under way
	mu      sync.Mutex
	waiting []*Tree
}

// Kill kills a tree, and returns when its members are dead. Calls that overlap
// share their passes over the process table, so a thousand jobs can end at once.
func (t Tree) Kill() {
	sweeps.mu.Lock()
	sweeps.waiting = append(sweeps.waiting, &t)
	sweeps.mu.Unlock()

	sweeps.running.Lock()
	defer sweeps.running.Unlock()
	var trees []*Tree
	sweeps.mu.Lock()
	if slices.Contains(sweeps.waiting, &t) {
		trees, sweeps.waiting = sweeps.waiting, nil
	}
	sweeps.mu.Unlock()
	if trees != nil {
		sweep(trees)
	}
}

// sweep passes over the table until it finds nothing, since a process may fork
// as it is killed. It gives up on those that stay, as in an uninterruptible wait.
func sweep(trees []*Tree) {
	const timeLimit, passesForUnsure = 2 * time.Second, 3
	deadline := time.Now().Add(timeLimit)
	pause := 200 * time.Microsecond
	wasUnsure := map[int]bool{}
	for pass := 0; time.Now().Before(deadline); pass++ {
		again := false
		found := candidates()
		members := membersOf(trees, found)
		for _, p := range found {
			switch {
			case p.unread:
				// A worker that stays in this state outlasts its grace, and the boss takes over.
				again = true
			case members[p.pid]:
				err := syscall.Kill(p.pid, syscall.SIGKILL)
				again = again || err == nil
			case p.unsure && (pass < passesForUnsure || wasUnsure[p.pid]):
				// On a busy machine some process is always in an exec, so later ones are ignored.
				again, wasUnsure[p.pid] = true, true
			}
		}
		if !again {
			return
		}
		time.Sleep(pause)
		pause = min(2*pause, 20*time.Millisecond)
	}
}

// membersOf returns the pids of the candidates that belong to one of the trees.
func membersOf(trees []*Tree, found []candidate) map[int]bool {
	var pending []int
	childrenOf := map[int][]int{}
	for _, p := range found {
		childrenOf[p.parent] = append(childrenOf[p.parent], p.pid)
		if slices.ContainsFunc(trees, func(t *Tree) bool { return t.has(p) }) {
			pending = append(pending, p.pid)
		}
	}
	members := map[int]bool{}
	for len(pending) > 0 {
		pid := pending[0]
		pending = append(pending[1:], childrenOf[pid]...)
		delete(childrenOf, pid) // the table is no snapshot, so a reused pid could make a loop
		members[pid] = true
	}
	return members
}

// KillOrphans is Kill for a tree whose first member has been reaped. The boss has
// then adopted what is left of it, so it is cheap to see that nothing is.
func (t Tree) KillOrphans() {
	possible := true
	switch {
	case role == Boss:
		children.Lock()
		pids, known := adopted(os.Getpid())
		possible = !known || slices.ContainsFunc(pids, func(pid int) bool { return children.exited[pid] == nil })
		children.Unlock()
	case belowBoss:
		pids, known := adopted(os.Getppid())
		possible = !known || slices.ContainsFunc(pids, func(pid int) bool {
			p := withMark(candidate{pid: pid})
			return p.unsure || p.unread || t.has(p)
		})
	}
	if possible {
		t.Kill()
	}
}
