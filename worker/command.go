package worker

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"sync"
	"syscall"

	"github.com/bossworker/bossworker/internal/process"
)

// A job remembers this many of its latest commands, to kill their process groups.
// What earlier ones left is found by its mark.
const remembered = 64

// commands are those that a job has made.
type commands struct {
	mu      sync.Mutex
	made    uint64
	latest  []*exec.Cmd
	cancels []func()
	over    bool
}

// Command returns a command that dies, descendants and all, when ctx or the job
// that ctx belongs to ends.
func Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	j, inJob := ctx.Value(jobKey{}).(*job)
	if !inJob {
		return command(ctx, process.OwnMark().Unique(), name, args)
	}
	s := j.state()
	c := &s.commands
	c.mu.Lock()
	defer c.mu.Unlock()
	c.made++
	mark := j.mark().Below(c.made)
	ctx, cancel := context.WithCancel(ctx)
	cmd := command(ctx, mark, name, args)
	if c.over {
		cancel()
		return cmd
	}
	// os/exec stops watching when the command itself exits, but a descendant may
	// still hold its output, and so keep Wait from returning.
	stop := context.AfterFunc(ctx, func() {
		if s.ctx.Err() != nil || errors.Is(ctx.Err(), context.DeadlineExceeded) {
			process.Family{Mark: mark}.SweepOrphans()
		}
	})
	c.cancels = append(c.cancels, func() { stop(); cancel() })
	c.latest = append(c.latest[max(0, len(c.latest)+1-remembered):], cmd)
	return cmd
}

func command(ctx context.Context, mark process.Mark, name string, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = append(os.Environ(), mark.Variable())
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error {
		err := cmd.Process.Kill()
		process.KillGroup(cmd.Process.Pid)
		process.Family{Mark: mark}.Sweep()
		return err
	}
	return cmd
}

func (j *job) mark() process.Mark { return process.OwnMark().Below(j.number) }

// end kills the commands that are still running. Unless the job was ok, it also
// kills what the others left behind, and waits until all that is dead.
func (c *commands) end(j *job, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.over = true
	for _, cancel := range c.cancels {
		cancel()
	}
	if !ok && c.made > 0 {
		c.sweep(process.Family{Mark: j.mark()})
	}
	c.cancels, c.latest = nil, nil
}

func (c *commands) sweep(family process.Family) {
	running := false
	for _, cmd := range c.latest {
		switch {
		case cmd.Process == nil:
		case cmd.Process.Signal(syscall.Signal(0)) == nil:
			running = true
			process.KillGroup(cmd.Process.Pid)
		case errors.Is(syscall.Kill(cmd.Process.Pid, 0), syscall.ESRCH):
			// Were the number in use again, the group would be someone else's.
			process.KillGroup(cmd.Process.Pid)
		}
	}
	if running {
		family.Sweep()
	} else {
		family.SweepOrphans()
	}
}
