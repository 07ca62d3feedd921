package process

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Status is how a process ended.
type Status struct {
	Signal   syscall.Signal // 0 if it exited
	ExitCode int
}

func statusOf(s syscall.WaitStatus) Status {
	if s.Signaled() {
		return Status{Signal: s.Signal()}
	}
	return Status{ExitCode: s.ExitStatus()}
}

// BehindWrapper returns how a process ended whose wrapper ended with s. Like a
// shell, a wrapper that forks reports a signal as 128 plus its number.
func (s Status) BehindWrapper() Status {
	if signal := syscall.Signal(s.ExitCode - 128); signal > 0 && unix.SignalName(signal) != "" {
		return Status{Signal: signal}
	}
	return s
}

func (s Status) String() string {
	if s.Signal != 0 {
		return fmt.Sprintf("signal %s (%v)", unix.SignalName(s.Signal), s.Signal)
	}
	return fmt.Sprintf("exit status %d", s.ExitCode)
}

// children are the boss's workers. The lock keeps the reaper from seeing one
// before it is listed.
var children = struct {
	sync.Mutex
	exited map[int]func(int, Status)
}{exited: map[int]func(int, Status){}}

// spawner runs functions on a thread that never ends, since the parent-death
// signal is sent when the thread that forked ends, not the process.
var spawner = sync.OnceValue(func() chan<- func() {
	calls := make(chan func())
	go func() {
		runtime.LockOSThread()
		for call := range calls {
			call()
		}
	}()
	return calls
})

// spawn starts the child's process, and has exited called when it has been reaped.
func (c *Child) spawn(path string, argv []string, attr *syscall.ProcAttr) (pid int, err error) {
	if role != Boss {
		pid, err = syscall.ForkExec(path, argv, attr)
		if err == nil {
			go func() {
				_, status, _ := wait(pid, 0)
				c.exited(pid, status)
			}()
		}
		return pid, err
	}
	done := make(chan struct{})
	spawner() <- func() {
		defer close(done)
		children.Lock()
		defer children.Unlock()
		tagWorker(0, c.spec.Pool, c.spec.Mark)
		pid, err = syscall.ForkExec(path, argv, attr)
		if err == nil {
			children.exited[pid] = c.exited
		}
	}
	<-done
	return pid, err
}

func wait(pid, options int) (int, Status, error) {
	for {
		var status syscall.WaitStatus
		reaped, err := syscall.Wait4(pid, &status, options, nil)
		if !errors.Is(err, syscall.EINTR) {
			return reaped, statusOf(status), err
		}
	}
}

// Adopt makes the boss the parent of every orphan below it, and reaps all its
// children from now on.
func Adopt() error {
	deaths := make(chan os.Signal, 1)
	signal.Notify(deaths, syscall.SIGCHLD)
	go func() {
		Reap() // a worker that was started early may have died already
		for range deaths {
			Reap()
		}
	}()
	return becomeSubreaper()
}

// Reap collects the boss's dead children.
func Reap() {
	children.Lock()
	defer children.Unlock()
	for {
		pid, status, err := wait(-1, syscall.WNOHANG)
		if pid <= 0 || err != nil {
			return
		}
		if exited := children.exited[pid]; exited != nil {
			delete(children.exited, pid)
			exited(pid, status)
		}
	}
}
