package command

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/spool"
	"github.com/bossworker/bossworker/worker"
)

const (
	// A job is over when its program has exited and its output is closed, or has
	// been silent this long: a daemon that it started may hold the pipes for ever.
	linger = 500 * time.Millisecond
	// tick is how often a silent job checks for that, and for having been killed.
	tick = 100 * time.Millisecond
	// quick is how long a command may keep one of the worker's processors waiting.
	quick = 20 * time.Millisecond
	// readSize is the most output that is read at once.
	readSize = 256 << 10
)

// PoolGrace is the client.Options.Grace that lets jobs have the given Grace.
func PoolGrace(grace time.Duration) time.Duration { return grace + 5*tick }

var (
	nullDevice = sync.OnceValues(func() (int, error) { return unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0) })
	buffers    = sync.Pool{New: func() any { return new([readSize]byte) }}

	severalProcessors = sync.OnceValue(func() bool { return runtime.GOMAXPROCS(0) > 1 })
	waiting           atomic.Int32 // commands, in this worker
)

// process is a running program, which leads a process group. It is started and
// waited for with plain system calls on one goroutine, since the three
// goroutines, files and pidfd of os/exec cost a sixth of the spawn rate.
//
// The program is reaped only when the job is over. Until then its pid cannot be
// given to another process, so a signal to the group reaches no stranger.
type process struct {
	pid    int
	pipes  [2]unix.PollFd // stdout and stderr; Fd is -1 once closed
	stdin  *os.File       // nil for the null device
	spool  *spool.Link    // may be nil
	status syscall.WaitStatus
	usage  syscall.Rusage

	stopping, killed atomic.Bool
	released         atomic.Bool // the pid may be another process's by now
}

// start takes from cmd its path, arguments, directory, environment and
// SysProcAttr, and from job its umask and whether it has a stdin.
func start(ctx context.Context, cmd *exec.Cmd, job *Job) (_ *process, err error) {
	null, err := nullDevice()
	if err != nil {
		return nil, err
	}
	p := &process{pipes: [2]unix.PollFd{{Fd: -1}, {Fd: -1}}}
	defer func() {
		if err != nil {
			p.abandon()
			_ = p.stdin.Close() // which may be nil
		}
	}()
	files := []uintptr{uintptr(null), 0, 0}
	for i := range p.pipes {
		var ends [2]int
		if err := pipe(ends[:]); err != nil {
			return nil, err
		}
		defer func() { _ = unix.Close(ends[1]) }()
		files[i+1] = uintptr(ends[1])
		p.pipes[i] = unix.PollFd{Fd: int32(ends[0]), Events: unix.POLLIN}
	}
	if job.Stdin != nil || job.StdinFile != nil {
		readEnd, err := p.openStdin(job)
		if err != nil {
			return nil, err
		}
		defer func() { _ = unix.Close(readEnd) }()
		files[0] = uintptr(readEnd)
	}
	attr := &syscall.ProcAttr{Dir: cmd.Dir, Env: cmd.Environ(), Files: files, Sys: cmd.SysProcAttr}
	defer useUmask(job.Umask)()
	p.pid, err = worker.ForkExec(ctx, cmd.Path, cmd.Args, attr)
	return p, err
}

// wait copies the output and reaps the program, whose status is then known.
func (p *process) wait(stdout, stderr io.Writer) error {
	defer p.abandon()
	waiting.Add(1)
	defer waiting.Add(-1)
	var (
		started = time.Now()
		exited  bool
		silent  time.Duration // since then
	)
	for (p.pipes[0].Fd >= 0 || p.pipes[1].Fd >= 0) && !p.killed.Load() && (silent < linger || p.stopping.Load()) {
		ready, err := p.poll(started)
		switch {
		case ready > 0:
			silent = 0
			p.copy(0, stdout)
			p.copy(1, stderr)
		case errors.Is(err, unix.EINTR):
		case err != nil:
			p.kill()
			_ = p.reap()
			return os.NewSyscallError("poll", err)
		case exited:
			silent += tick
		default:
			exited = hasExited(p.pid)
		}
	}
	if err := p.reap(); err != nil {
		return err
	}
	// The leader's children are owed the rest of the grace too. While one of them
	// lives, the group keeps the pid.
	for p.stopping.Load() && !p.killed.Load() && p.signal(0) == nil {
		time.Sleep(tick / 20)
	}
	return nil
}

// poll waits up to a tick for output. While a goroutine is in a system call, Go's
// monitor thread wakes dozens of times, which costs a quick command a twelfth of its
// time. So a worker's only command is at first awaited in place.
func (p *process) poll(started time.Time) (ready int, err error) {
	if left := quick - time.Since(started); left > 0 && waiting.Load() == 1 && severalProcessors() {
		ready, err = pollInPlace(p.pipes[:], left)
		if ready > 0 || err != nil {
			return ready, err
		}
	}
	return unix.Poll(p.pipes[:], int(tick.Milliseconds()))
}

func (p *process) reap() error {
	for {
		_, err := syscall.Wait4(p.pid, &p.status, 0, &p.usage)
		if !errors.Is(err, syscall.EINTR) {
			return os.NewSyscallError("wait", err)
		}
	}
}

func (p *process) copy(i int, to io.Writer) {
	pipe := &p.pipes[i]
	if pipe.Fd < 0 || pipe.Revents == 0 {
		return
	}
	buffer := buffers.Get().(*[readSize]byte)
	defer buffers.Put(buffer)
	n, err := unix.Read(int(pipe.Fd), buffer[:])
	if n > 0 && i == 0 {
		p.spool.Send(to, buffer[:n], int(pipe.Fd))
	} else if n > 0 {
		_, _ = to.Write(buffer[:n]) // fails only after the job has been stopped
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
	p.killed.Store(true)
}

func (p *process) signal(sig syscall.Signal) error {
	if p.released.Load() {
		return os.ErrProcessDone
	}
	return syscall.Kill(-p.pid, sig)
}
