package command

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A job is over when its program has exited and its output is closed, or has
	// been silent this long: a daemon that it started may hold the pipes for ever.
	linger = 500 * time.Millisecond
	// tick is how often a silent job checks for that, and for having been killed.
	tick = 100 * time.Millisecond
)

// PoolGrace is the client.Config.Grace that lets jobs have the given Grace.
func PoolGrace(grace time.Duration) time.Duration { return grace + 5*tick }

var (
	nullDevice = sync.OnceValues(func() (*os.File, error) { return os.Open(os.DevNull) })
	buffers    = sync.Pool{New: func() any { return new([64 << 10]byte) }}
)

// process is a running program, which leads a process group. One goroutine
// polls both its pipes: os/exec's three cost a tenth of the spawn rate.
type process struct {
	cmd              *exec.Cmd
	pipes            [2]unix.PollFd // stdout and stderr; Fd is -1 once closed
	stopping, killed atomic.Bool
}

func start(cmd *exec.Cmd) (_ *process, err error) {
	p := &process{cmd: cmd, pipes: [2]unix.PollFd{{Fd: -1}, {Fd: -1}}}
	defer func() {
		if err != nil {
			p.abandon()
		}
	}()
	if cmd.Stdin, err = nullDevice(); err != nil {
		return nil, err
	}
	for i, stream := range []*io.Writer{&cmd.Stdout, &cmd.Stderr} {
		var ends [2]int
		if err := pipe(ends[:]); err != nil {
			return nil, err
		}
		writeEnd := os.NewFile(uintptr(ends[1]), "pipe")
		defer func() { _ = writeEnd.Close() }()
		*stream, p.pipes[i] = writeEnd, unix.PollFd{Fd: int32(ends[0]), Events: unix.POLLIN}
	}
	return p, cmd.Start()
}

// wait copies the output and reaps the program, whose state is then in cmd.
func (p *process) wait(stdout, stderr io.Writer) error {
	defer p.abandon()
	var (
		reaped chan error // made at the first silence, which most programs never have
		silent time.Duration
	)
	for (p.pipes[0].Fd >= 0 || p.pipes[1].Fd >= 0) && !p.killed.Load() && (silent < linger || p.stopping.Load()) {
		ready, err := unix.Poll(p.pipes[:], int(tick.Milliseconds()))
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			p.kill()
			err = os.NewSyscallError("poll", err)
			if reaped == nil {
				_ = p.cmd.Wait()
			}
			return err
		case ready > 0:
			silent = 0
			p.copy(0, stdout)
			p.copy(1, stderr)
		case reaped == nil:
			reaped = make(chan error, 1)
			go func() { reaped <- p.cmd.Wait() }()
		case len(reaped) > 0:
			silent += tick
		}
	}
	var err error
	if reaped == nil {
		err = p.cmd.Wait()
	} else {
		err = <-reaped
	}
	// The leader's children are owed the rest of the grace too.
	for p.stopping.Load() && !p.killed.Load() && p.signal(0) == nil {
		time.Sleep(tick / 20)
	}
	if _, exited := errors.AsType[*exec.ExitError](err); exited {
		return nil
	}
	return err
}

func (p *process) copy(i int, to io.Writer) {
	pipe := &p.pipes[i]
	if pipe.Fd < 0 || pipe.Revents == 0 {
		return
	}
	buffer := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buffer)
	n, err := unix.Read(int(pipe.Fd), buffer[:])
	if n > 0 {
		_, _ = to.Write(buffer[:n]) // fails only once the job has been stopped
	} else if !errors.Is(err, unix.EINTR) {
		_ = unix.Close(int(pipe.Fd))
		pipe.Fd = -1
	}
}

// abandon discards what still comes, so that a daemon which holds a pipe
// neither blocks nor gets SIGPIPE while this worker lives.
func (p *process) abandon() {
	for _, pipe := range p.pipes {
		if pipe.Fd >= 0 {
			_ = unix.SetNonblock(int(pipe.Fd), true) // to wait without a thread
			go func() {
				f := os.NewFile(uintptr(pipe.Fd), "pipe")
				_, _ = io.Copy(io.Discard, f)
				_ = f.Close()
			}()
		}
	}
}

// stop sends SIGTERM, and SIGKILL unless finished is closed within grace.
func (p *process) stop(grace time.Duration, finished <-chan struct{}) {
	p.stopping.Store(true)
	if grace > 0 {
		_ = p.signal(syscall.SIGTERM)
		_ = p.signal(syscall.SIGCONT)
	}
	select {
	case <-finished:
	case <-time.After(grace):
		p.kill()
	}
}

// kill ends the group. The pool ends descendants that left it, once the job has failed.
func (p *process) kill() {
	_ = p.signal(syscall.SIGKILL)
	_ = p.cmd.Process.Kill() // even the leader can leave
	p.killed.Store(true)
}

func (p *process) signal(sig syscall.Signal) error { return syscall.Kill(-p.cmd.Process.Pid, sig) }
