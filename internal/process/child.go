package process

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// A Spec describes a child.
type Spec struct {
	Role       Role
	Pool, Mark Mark
	Note       []byte   // for the child's Lifeline
	Stderr     *os.File // its stdout is ours
	Ledger     *os.File // a worker's
	// Command, if set, is a shell command to run instead of this binary. It may
	// write its handshake on stdout.
	Command string
}

// A Child is a boss or a worker, seen from its parent.
type Child struct {
	spec Spec
	done chan struct{} // closed once it has been reaped, or has failed to start

	mu       sync.Mutex
	pid      int
	killed   bool
	over     bool
	status   Status
	lifeline *os.File
}

// New returns a child that is started by Connect.
func New(spec Spec) *Child { return &Child{spec: spec, done: make(chan struct{})} }

// start runs the child with the given additions to its environment, and returns
// the pipe on which it will write its handshake.
func (c *Child) start(variables []string) (*os.File, error) {
	path, err := executable()
	if err != nil {
		return nil, err
	}
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	theirLifeline, lifeline, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirLifeline.Close()
	greeting, theirGreeting, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, lifeline.Close())
	}

	files := []uintptr{null.Fd(), os.Stdout.Fd(), c.spec.Stderr.Fd(), lifelineFD: theirLifeline.Fd(), handshakeFD: theirGreeting.Fd()}
	if c.spec.Ledger != nil {
		files = append(files, c.spec.Ledger.Fd())
	}
	argv, role := []string{os.Args[0], "bossworker-" + string(c.spec.Role)}, c.spec.Role
	if c.spec.Command == "" {
		defer theirGreeting.Close()
	} else {
		stdout, err := c.sift(theirGreeting)
		if err != nil {
			return nil, errors.Join(err, lifeline.Close(), greeting.Close())
		}
		defer stdout.Close()
		path, argv, role, files[1] = "/bin/sh", []string{"sh", "-c", c.spec.Command}, guest, stdout.Fd()
	}
	attr := &syscall.ProcAttr{Env: c.environment(role, variables), Files: files, Sys: attributes(c.spec.Role)}
	pid, err := spawn(path, argv, attr, c.exited)
	if errors.Is(err, syscall.EBADF) {
		err = syscall.EMFILE // the child found no free numbers to shuffle its descriptors through
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("starting a process: %w", err), lifeline.Close(), greeting.Close())
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.pid, c.lifeline = pid, lifeline
	if c.killed && !c.over {
		KillGroup(pid)
	}
	return greeting, nil
}

// brief sends the child what its Lifeline reads.
func (c *Child) brief(socketDir string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	lifeline := c.lifeline
	go func() {
		// A child that does not read this is dead, and will be reported so.
		_, _ = lifeline.Write(appendFrame(appendFrame(nil, []byte(socketDir)), c.spec.Note))
	}()
}

func (c *Child) environment(role Role, variables []string) []string {
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return name == markVariable || name == roleVariable || slices.Contains(pluginVariables, name)
	})
	return append(append(inherited, variables...), roleVariable+"="+string(role), c.spec.Mark.Variable())
}

// exited records the child's end, and takes its process group with it.
func (c *Child) exited(pid int, status Status) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if pid > 0 {
		KillGroup(pid)
	}
	c.over, c.status = true, status
	close(c.done)
}

// PID returns the child's process id, or 0 if it has not started.
func (c *Child) PID() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pid
}

// Kill ends the child and its process group, now or as soon as it has started.
func (c *Child) Kill() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.killed = true
	if c.pid > 0 && !c.over {
		KillGroup(c.pid)
	}
}

// LetGo cuts the child's lifeline, which tells it to clean up.
func (c *Child) LetGo() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lifeline != nil {
		_ = c.lifeline.Close()
		c.lifeline = nil
	}
}

// Done is closed when the child is dead.
func (c *Child) Done() <-chan struct{} { return c.done }

// Wait returns how the child ended.
func (c *Child) Wait() Status {
	<-c.done
	c.LetGo()
	return c.status
}

// KillGroup kills the process group that pid leads or led.
func KillGroup(pid int) { _ = syscall.Kill(-pid, syscall.SIGKILL) }
