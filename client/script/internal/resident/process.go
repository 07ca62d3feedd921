// Package resident runs a program that outlives jobs, and moves bytes to and from
// it. It knows nothing of what the bytes mean.
package resident

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/internal/process"
)

// Spec describes a program.
type Spec struct {
	Argv []string
	// Env is added to the environment.
	Env []string
	// OwnChannel puts requests on descriptor 3 and replies on 4. Without it they
	// are the program's stdin and stdout.
	OwnChannel bool
	// MaxMemory, if not zero, is the most that it and its descendants may hold.
	MaxMemory int64
}

// Output receives what a program writes, other than replies.
type Output func(stderr bool, data []byte)

// The descriptors that a Process polls. Replies come before output, so that a
// poll which finds a reply also finds all that was written before it.
const (
	exitPipe = iota // closed once the program is dead
	replyPipe
	stdoutPipe
	stderrPipe
	requestPipe
	pipeCount
)

// readSize is the usual capacity of a pipe, so that one read empties it.
const readSize = 64 << 10

// A Process is a running program. One goroutine at a time may use it.
//
// All its I/O is plain system calls on that goroutine. A hand-over to another
// goroutine would take longer than a small job does.
type Process struct {
	// Replies is what has come on the reply channel. The caller removes what it has used.
	Replies []byte

	pid    int
	pipes  [pipeCount]unix.PollFd // Fd is -1 once closed
	chunk  []byte
	exited bool // and its pipes have been drained

	// We keep the reading end of the requests too. So a write never fails, and
	// what the program has not read can be counted, even after its death.
	requestReader int
	unsent        []byte

	kill       func() // the program and all below it
	done       chan struct{}
	status     syscall.WaitStatus // set before done is closed
	ending     atomic.Bool        // its input has been closed
	overMemory atomic.Bool
}

// Start starts a program, which dies with this process. The caller must call Kill.
func Start(spec Spec) (*Process, error) {
	p := &Process{chunk: make([]byte, readSize), done: make(chan struct{}), requestReader: -1}
	theirs, err := p.openPipes(spec.OwnChannel)
	defer func() {
		for _, file := range theirs[replyPipe:] {
			_ = file.Close()
		}
	}()
	cmd := client.Command(context.Background(), spec.Argv[0], spec.Argv[1:]...)
	cmd.Env = append(cmd.Env, spec.Env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirs[requestPipe], theirs[replyPipe], theirs[stderrPipe]
	if spec.OwnChannel {
		cmd.Stdin, cmd.Stdout = nil, theirs[stdoutPipe]
		cmd.ExtraFiles = []*os.File{theirs[requestPipe], theirs[replyPipe]}
	}
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		_ = theirs[exitPipe].Close()
		p.closePipes()
		return nil, err
	}
	p.pid = cmd.Process.Pid
	p.kill = sync.OnceFunc(func() { _ = cmd.Cancel() })
	go func() {
		_ = cmd.Wait() // its status is all that matters
		p.status, _ = cmd.ProcessState.Sys().(syscall.WaitStatus)
		if !p.ending.Load() { // later, the group's number might be another's
			p.kill()
		}
		close(p.done)
		_ = theirs[exitPipe].Close()
	}()
	if spec.MaxMemory > 0 {
		go p.limitMemory(spec.MaxMemory)
	}
	return p, nil
}

// openPipes keeps our ends, and returns the others.
func (p *Process) openPipes(ownChannel bool) (theirs [pipeCount]*os.File, err error) {
	for i := range p.pipes {
		p.pipes[i] = unix.PollFd{Fd: -1, Events: unix.POLLIN}
	}
	// Those of os.Pipe would wake Go's poller at every write.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	for i := range p.pipes {
		if i == stdoutPipe && !ownChannel {
			continue
		}
		var ends [2]int
		if err := unix.Pipe(ends[:]); err != nil {
			return theirs, os.NewSyscallError("pipe", err)
		}
		ours, other := ends[0], ends[1]
		if i == requestPipe {
			ours, other = other, ours
		}
		unix.CloseOnExec(ours)
		unix.CloseOnExec(other)
		_ = unix.SetNonblock(ours, true)
		p.pipes[i].Fd, theirs[i] = int32(ours), os.NewFile(uintptr(other), "pipe")
	}
	p.pipes[requestPipe].Events = 0
	p.requestReader, err = unix.FcntlInt(theirs[requestPipe].Fd(), unix.F_DUPFD_CLOEXEC, 0)
	return theirs, os.NewSyscallError("dup", err)
}

func (p *Process) closePipe(i int) {
	if p.pipes[i].Fd >= 0 {
		_ = unix.Close(int(p.pipes[i].Fd))
		p.pipes[i].Fd = -1
	}
}

func (p *Process) closePipes() {
	for i := range p.pipes {
		p.closePipe(i)
	}
	if p.requestReader >= 0 {
		_ = unix.Close(p.requestReader)
		p.requestReader = -1
	}
}

func (p *Process) limitMemory(limit int64) {
	for process.GroupOutgrows(p.pid, limit, p.done) {
		p.overMemory.Store(true)
		p.kill()
	}
}

// PID is the program's process id.
func (p *Process) PID() int { return p.pid }

// Send writes as much of a request as the pipe takes, and leaves the rest to Poll.
// The request must not change until it has been read.
func (p *Process) Send(request []byte) {
	n, _ := unix.Write(int(p.pipes[requestPipe].Fd), request) // it can only be full
	p.unsent = request[max(n, 0):]
	p.pipes[requestPipe].Events = 0
	if len(p.unsent) > 0 {
		p.pipes[requestPipe].Events = unix.POLLOUT
	}
}

// Unread is how many bytes of requests the program has not read.
func (p *Process) Unread() int {
	n, _ := unix.IoctlGetInt(p.requestReader, bytesInPipe)
	return n + len(p.unsent)
}

// CloseInput gives the program end of file.
func (p *Process) CloseInput() {
	p.ending.Store(true)
	p.closePipe(requestPipe)
}

// Poll waits up to a limit for the program to read, write or die, and then moves
// what it can. It reports whether anything happened.
func (p *Process) Poll(limit time.Duration, output Output) bool {
	ready, err := unix.Poll(p.pipes[:], int(limit.Milliseconds()))
	if err != nil || ready == 0 { // an error is a signal, or a passing lack of memory
		return false
	}
	for i := replyPipe; i <= stderrPipe; i++ {
		if p.pipes[i].Fd >= 0 && p.pipes[i].Revents != 0 {
			p.read(i, output)
		}
	}
	if p.pipes[requestPipe].Fd >= 0 && p.pipes[requestPipe].Revents != 0 {
		p.Send(p.unsent)
	}
	if p.pipes[exitPipe].Fd >= 0 && p.pipes[exitPipe].Revents != 0 {
		p.closePipe(exitPipe)
		p.exited = true
	}
	return true
}

func (p *Process) read(i int, output Output) {
	n, err := unix.Read(int(p.pipes[i].Fd), p.chunk)
	switch {
	case n > 0 && i == replyPipe:
		p.Replies = append(p.Replies, p.chunk[:n]...)
	case n > 0:
		output(i == stderrPipe, p.chunk[:n])
	case !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.EAGAIN):
		p.closePipe(i)
	}
}

// Exited reports whether Poll has seen the program's death, and so all that it wrote.
func (p *Process) Exited() bool { return p.exited }

// OutputClosed reports whether the program and its descendants can write no more.
func (p *Process) OutputClosed() bool {
	return p.RepliesClosed() && p.pipes[stdoutPipe].Fd < 0 && p.pipes[stderrPipe].Fd < 0
}

// RepliesClosed reports whether no more replies can come.
func (p *Process) RepliesClosed() bool { return p.pipes[replyPipe].Fd < 0 }

// An Exit is how a program ended.
type Exit struct {
	Status process.Status
	// OverMemory is true if it was killed for passing its limit.
	OverMemory bool
	// Unread is how many bytes of requests it left.
	Unread int
}

// Kill ends the program and its descendants, if they still run, and takes in the
// last of what they wrote. Only Replies may be used afterwards.
func (p *Process) Kill(output Output) Exit {
	p.kill()
	<-p.done
	exit := Exit{OverMemory: p.overMemory.Load(), Unread: p.Unread()}
	p.CloseInput()
	p.Poll(0, output)
	p.closePipes()
	if p.status.Signaled() {
		exit.Status.Signal = p.status.Signal()
	} else {
		exit.Status.ExitCode = p.status.ExitStatus()
	}
	return exit
}
