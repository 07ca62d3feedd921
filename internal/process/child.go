package process

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/bossworker/bossworker/internal/process/early"
)

// A Spec describes a child.
type Spec struct {
	Role       Role
	Pool, Mark Mark
	Note       []byte   // for the child's Parent
	Stderr     *os.File // its stdout is ours
	Ledger     *os.File // a worker's
	Arena      *os.File // shared memory for large values; may be nil
	Program    string   // for the child's Program
	Env        []string // added to ours
	Dir        string   // empty for ours
	// EarlyWorkers is how many workers a boss may start before it has read its note. They
	// get no Env, Dir, Wrap or Command, and must be the first that it then asks for.
	EarlyWorkers int
	// DropInherited keeps from the child the descriptors that we have inherited. A
	// daemon has none, so its foreign workers get the numbers that the protocol names.
	DropInherited bool
	// Wrap, if set, is a command that is given this binary and its arguments to run.
	Wrap []string
	// Command, if set, is a shell command to run instead of this binary. It may
	// write its handshake on stdout.
	Command string
}

// A Child is a boss or a worker, seen from its parent.
type Child struct {
	spec Spec
	done chan struct{} // closed once it has been reaped, or has failed to start

	// These belong to the caller of Start and Connect.
	handshakePipe *os.File
	socketDir     string // where the child listens until it has been reached
	pluginDir     string // go-plugin makes this inside it, and nothing uses it
	server        int

	mu     sync.Mutex
	pid    int
	killed bool
	over   bool
	status Status
	pipe   *os.File // the child cleans up and exits when this is closed
}

// New returns a child that is yet to be started.
func New(spec Spec) *Child { return &Child{spec: spec, done: make(chan struct{})} }

// fork runs the child with the given additions to its environment, and returns
// the pipe on which it will write its handshake.
func (c *Child) fork(variables []string) (*os.File, error) {
	path, argv, role, err := c.spec.commandLine()
	if err != nil {
		return nil, err
	}
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	theirPipe, pipe, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirPipe.Close()
	handshakePipe, theirHandshake, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, pipe.Close())
	}

	stdout := os.Stdout
	if c.spec.Command == "" {
		defer theirHandshake.Close()
	} else {
		stdout, err = c.splitStdout(theirHandshake)
		if err != nil {
			return nil, errors.Join(err, pipe.Close(), handshakePipe.Close())
		}
		defer stdout.Close()
	}
	numbers := early.FDs{Inherited: inherited()}
	files := early.NewFileTable(null.Fd(), stdout.Fd(), c.spec.Stderr.Fd(), numbers.Inherited)
	if c.spec.DropInherited {
		for _, fd := range numbers.Inherited {
			files.Set(fd, early.Closed)
		}
		numbers.Inherited = nil
	}
	ledger := c.spec.Ledger
	if c.spec.EarlyWorkers > 0 && c.spec.Arena != nil && !raceDetector {
		variables = append(variables, fmt.Sprint(early.WorkersVariable, "=", c.spec.EarlyWorkers))
		ledger = null // so that the boss's numbers suit its workers too
	}
	numbers.Parent = files.Add(theirPipe)
	numbers.Handshake = files.Add(theirHandshake)
	numbers.Ledger = files.Add(ledger)
	numbers.Arena = files.Add(c.spec.Arena)

	variables = append(variables, roleVariable+"="+string(role), c.spec.Mark.Variable(), numbers.Variable(), programVariable+"="+c.spec.programName())
	attr := &syscall.ProcAttr{Dir: c.spec.Dir, Env: c.spec.environment(variables), Files: files, Sys: attributes(c.spec.Role)}
	pid, err := c.spawn(path, argv, attr)
	if errors.Is(err, syscall.EBADF) {
		err = syscall.EMFILE // the child found no free numbers to shuffle its descriptors through
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("starting a process: %w", err), pipe.Close(), handshakePipe.Close())
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.pid, c.pipe = pid, pipe
	if c.killed && !c.over {
		KillGroup(pid)
	}
	return handshakePipe, nil
}

// commandLine returns what to execute, and the role to name in its environment.
func (s *Spec) commandLine() (path string, argv []string, role Role, err error) {
	path, err = executable()
	switch {
	case err != nil:
		return "", nil, "", err
	case s.Command != "":
		path, argv = "/bin/sh", []string{"/bin/sh", "-c", s.Command}
	case len(s.Wrap) > 0:
		argv = []string{executableForOthers(), s.Role.argument()}
	default:
		return path, []string{os.Args[0], s.Role.argument()}, s.Role, nil
	}
	if len(s.Wrap) > 0 {
		argv = slices.Concat(s.Wrap, argv)
		path, err = exec.LookPath(s.Wrap[0])
	}
	return path, argv, indirect, err
}

// programName returns the child's Program. A worker's is that of its boss.
func (s *Spec) programName() string {
	if s.Role == Worker {
		return program
	}
	return s.Program
}

// environment returns the child's: ours, then the spec's additions, then variables.
func (s *Spec) environment(variables []string) []string {
	entries := slices.DeleteFunc(append(os.Environ(), s.Env...), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(pluginVariables, name)
	})
	if raceDetector && s.Role == Worker {
		// The job then crashes, with the report. The user's own options come later, and win.
		entries = append(entries, "GORACE=halt_on_error=1 atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	}
	// Environ keeps the last value of each name.
	return (&exec.Cmd{Env: append(entries, variables...)}).Environ()
}

// sendSettings sends the child what its Parent returns.
func (c *Child) sendSettings(socketDir string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	pipe := c.pipe
	go func() {
		// A child that does not read this is dead, and will be reported so.
		_, _ = pipe.Write(appendFrame(appendFrame(nil, []byte(socketDir)), c.spec.Note))
	}()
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

// coverageWait is how long a worker that is being killed has to write its counters.
const coverageWait = 250 * time.Millisecond

// Covered reports whether coverage is being collected, as under go test -cover. A
// process writes its counters only if it ends by os.Exit.
func Covered() bool { return os.Getenv("GOCOVERDIR") != "" }

// Kill ends the child and its process group, now or as soon as it has started.
func (c *Child) Kill() {
	if Covered() && c.spec.Role == Worker && c.spec.Command == "" {
		c.ClosePipe()
		time.AfterFunc(coverageWait, c.killGroup)
		return
	}
	c.killGroup()
}

func (c *Child) killGroup() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.killed = true
	if c.pid > 0 && !c.over {
		KillGroup(c.pid)
	}
}

// ClosePipe tells the child to clean up and exit.
func (c *Child) ClosePipe() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pipe != nil {
		_ = c.pipe.Close()
		c.pipe = nil
	}
}

// Done is closed when the child is dead.
func (c *Child) Done() <-chan struct{} { return c.done }

// Wait returns how the child ended.
func (c *Child) Wait() Status {
	<-c.done
	c.ClosePipe()
	return c.status
}

// KillGroup kills the process group that pid leads or led.
func KillGroup(pid int) { _ = syscall.Kill(-pid, syscall.SIGKILL) }
