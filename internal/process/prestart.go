package process

import (
	"os"
	"syscall"

	"github.com/bossworker/bossworker/internal/process/early"
)

// An EarlyWorker is one that package early has started. Its Start forks nothing.
type EarlyWorker struct {
	Child *Child
	// The caller of TakeEarlyWorker closes these.
	Ledger, Arena, Stderr *os.File
}

// earlyWorkers are guarded by the lock of children.
var earlyWorkers = map[Mark]EarlyWorker{}

// registerEarlyWorkers must run before anything is reaped.
func registerEarlyWorkers() {
	pipe := func(fd int) *os.File {
		_ = syscall.SetNonblock(fd, true) // so that a wait takes no thread
		return os.NewFile(uintptr(fd), "pipe")
	}
	for _, w := range early.Workers {
		c := New(Spec{Role: Worker, Pool: mark, Mark: Mark(w.Mark)})
		c.pid, c.pipe, c.handshakePipe = w.PID, pipe(w.Parent), pipe(w.Handshake)
		tagWorker(w.PID, mark, c.spec.Mark)
		children.exited[w.PID] = c.exited
		earlyWorkers[c.spec.Mark] = EarlyWorker{c, os.NewFile(uintptr(w.Ledger), "ledger"), os.NewFile(uintptr(w.Arena), "arena"), pipe(w.Stderr)}
	}
}

// TakeEarlyWorker returns the worker with a mark, if this boss started it early.
func TakeEarlyWorker(m Mark) (w EarlyWorker, ok bool) {
	children.Lock()
	defer children.Unlock()
	w, ok = earlyWorkers[m]
	delete(earlyWorkers, m)
	return w, ok
}
