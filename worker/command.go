package worker

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/bossworker/bossworker/internal/process"
)

// A job remembers this many of its latest commands, to see whether one still runs.
const remembered = 64

// forkTime is how long Start may take to fork before the forks of other jobs go
// ahead. It has an effect only after a Start that failed.
const forkTime = 100 * time.Millisecond

// commands are those that a job has made.
type commands struct {
	mu       sync.Mutex
	made     uint64
	latest   []*exec.Cmd
	cleanUps []func(failed bool) // for the job's end
	over     bool
	failed   bool                  // once over
	usage    atomic.Pointer[usage] // see CountUsage
}

// Command returns a command that dies, descendants and all, when ctx or the job
// that ctx belongs to ends, or with this process.
func Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	j, inJob := ctx.Value(jobKey{}).(*job)
	if !inJob {
		mark := process.OwnMark().Unique()
		return command(&startHooks{Context: ctx, owner: mark, commands: new(commands)}, mark, name, args)
	}
	s := j.state()
	c := &s.commands
	c.mu.Lock()
	defer c.mu.Unlock()
	c.made++
	mark := j.mark().Below(c.made)
	ctx, cancel := context.WithCancel(ctx)
	cmd := command(&startHooks{Context: ctx, owner: j.mark(), commands: c}, mark, name, args)
	if c.over {
		cancel()
		return cmd
	}
	// os/exec stops watching when the command itself exits, but a descendant may
	// still hold its output, and so keep Wait from returning.
	stop := context.AfterFunc(ctx, func() {
		if s.ctx.Err() != nil || errors.Is(ctx.Err(), context.DeadlineExceeded) {
			process.Tree{Mark: mark}.KillOrphans()
		}
	})
	c.cleanUps = append(c.cleanUps, func(bool) {
		stop()
		cancel()
	})
	c.latest = append(c.latest[max(0, len(c.latest)+1-remembered):], cmd)
	return cmd
}

func command(hooks *startHooks, mark process.Mark, name string, args []string) *exec.Cmd {
	cmd := exec.CommandContext(hooks, name, args...)
	hooks.cmd = cmd
	cmd.Env = append(os.Environ(), mark.Variable())
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error {
		err := cmd.Process.Kill()
		process.KillGroup(cmd.Process.Pid)
		process.Tree{Mark: mark}.Kill()
		return err
	}
	return cmd
}

// startHooks is the context of a command. The handler calls Start itself, and the
// only code of ours that Start runs is this Done: once before the fork, and once
// after it. So that is where the process is tagged and tied to our own life.
type startHooks struct {
	context.Context
	cmd      *exec.Cmd
	owner    process.Mark
	commands *commands
	forked   func() // set from the first call to the second
}

func (h *startHooks) Done() <-chan struct{} {
	switch {
	case process.Self() != process.Worker:
	case h.cmd.Process == nil && h.Err() == nil:
		forked := process.TagForks(h.owner)
		h.forked = forked
		time.AfterFunc(forkTime, forked)
		h.commands.atEnd(func(bool) { forked() })
	case h.forked != nil:
		h.forked()
		h.forked = nil
		h.commands.atEnd(process.KillWithUs(h.cmd.Process.Pid))
	}
	return h.Context.Done()
}

// ForkExec is syscall.ForkExec for a program that was prepared by Command with the
// same job's context. If attr has three files, the program also gets the
// descriptors that the application inherited.
func ForkExec(ctx context.Context, path string, argv []string, attr *syscall.ProcAttr) (pid int, err error) {
	if files := attr.Files; len(files) == 3 {
		attr.Files = process.Files(files[0], files[1], files[2])
	}
	j, inJob := ctx.Value(jobKey{}).(*job)
	if !inJob {
		return syscall.ForkExec(path, argv, attr)
	}
	forked := process.TagForks(j.mark())
	pid, err = syscall.ForkExec(path, argv, attr)
	forked()
	if err == nil {
		j.state().commands.atEnd(process.KillWithUs(pid))
	}
	return pid, err
}

func (j *job) mark() process.Mark { return process.OwnMark().Below(j.number) }

// atEnd has cleanUp called when the job ends, or now if it has.
func (c *commands) atEnd(cleanUp func(failed bool)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.over {
		cleanUp(c.failed)
		return
	}
	c.cleanUps = append(c.cleanUps, cleanUp)
}

// ended reports whether the job's handler has returned.
func (c *commands) ended() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.over
}

// end kills the commands that are still running. Unless the job was ok, it also
// kills what the others left behind, and waits until all that is dead.
func (c *commands) end(j *job, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.over, c.failed = true, !ok
	// Looked at first, since a command that is killed below may be reaped at once.
	running := c.failed && c.killRunning()
	for _, cleanUp := range c.cleanUps {
		cleanUp(c.failed)
	}
	if running {
		process.Tree{Mark: j.mark()}.Kill()
	} else if c.failed && c.made > 0 {
		process.Tree{Mark: j.mark()}.KillOrphans()
	}
	c.cleanUps, c.latest = nil, nil
}

// killRunning kills the process groups of the commands that have not been reaped, and
// reports whether there were any.
func (c *commands) killRunning() (found bool) {
	for _, cmd := range c.latest {
		if cmd.Process != nil && cmd.Process.Signal(syscall.Signal(0)) == nil {
			found = true
			process.KillGroup(cmd.Process.Pid)
		}
	}
	return found
}
