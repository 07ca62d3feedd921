package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/docker/go-units"
	"golang.org/x/sys/unix"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
	system "github.com/bossworker/bossworker/internal/process"
	"github.com/bossworker/bossworker/worker"
)

// TaskName is the name of Task.
const TaskName = "command"

// Task runs a program, and fails unless it exits 0. Its output goes to the
// job's streams as it comes.
var Task = client.Define(TaskName, run)

func run(ctx context.Context, job Job) (Exit, error) {
	if job.Refusal != "" || len(job.Argv) == 0 {
		return Exit{}, client.Permanent(errors.New(cmp.Or(job.Refusal, "the command is empty")))
	}
	// With DIR empty, a line such as rm -r $DIR/* would do something else entirely.
	if name := job.lostVariable(); name != "" {
		return Exit{}, client.Permanent(fmt.Errorf("not run: the command uses $%s, which is set where it was submitted but not on this machine; add --env %[1]s", name))
	}
	if err := ctx.Err(); err != nil {
		return Exit{}, err
	}
	if job.StdinBlob != nil {
		job.Stdin = job.StdinBlob.Bytes()
	}
	info := client.Job(ctx)
	argv := WithSlot(job.Argv, info.Slot)
	p, err := job.start(ctx, argv)
	if err != nil {
		return job.explain(argv, err)
	}
	p.spool = job.Spool
	finishFeeding := p.feed(&job)

	finished := make(chan struct{})
	defer close(finished)
	defer context.AfterFunc(ctx, func() { p.stop(job.Grace, finished) })()
	var outgrown atomic.Bool
	if job.MaxMemory > 0 {
		go func() {
			if system.GroupOutgrows(p.pid, job.MaxMemory, finished) {
				outgrown.Store(true)
				p.kill()
			}
		}()
	}
	err = p.wait(info.Stdout, info.Stderr)
	worker.CountUsage(ctx, &p.usage)
	err = cmp.Or(err, finishFeeding())
	if err != nil || p.status != 0 || ctx.Err() != nil {
		p.kill() // only a command that succeeds may leave something running
	}
	p.released.Store(true)
	if err != nil {
		return Exit{}, err
	}

	switch status := p.status; {
	case outgrown.Load():
		return Exit{Ended: true, Code: -1, Signal: "SIGKILL"},
			fmt.Errorf("killed for using more than %s of memory", units.BytesSize(float64(job.MaxMemory)))
	case status.Signaled():
		name := cmp.Or(unix.SignalName(status.Signal()), status.Signal().String())
		return Exit{Ended: true, Code: -1, Signal: name}, errors.New("killed by " + name)
	case status.ExitStatus() != 0:
		return Exit{Ended: true, Code: status.ExitStatus()}, fmt.Errorf("exit status %d", status.ExitStatus())
	}
	return Exit{Ended: true}, ctx.Err()
}

func (j *Job) start(ctx context.Context, argv []string) (*process, error) {
	path, err := j.lookPath(argv[0])
	if err != nil {
		return nil, err
	}
	if limits := j.Limits.granted(); limits != nil {
		launcher, launcherArgv := limits.launch(path, argv)
		return start(ctx, j.command(ctx, launcher, launcherArgv), j)
	}
	p, err := start(ctx, j.command(ctx, path, argv), j)
	if errors.Is(err, syscall.ENOEXEC) {
		return start(ctx, j.command(ctx, "/bin/sh", asScript(path, argv)), j)
	}
	return p, err
}

// asScript returns the arguments for a script with no "#!" line, which execvp
// also gives to sh.
func asScript(path string, argv []string) []string {
	return append([]string{"/bin/sh", path}, argv[1:]...)
}

func (j *Job) command(ctx context.Context, path string, argv []string) *exec.Cmd {
	// This gives it a process group, and the mark by which the pool finds its
	// descendants. The pool would answer the end of ctx with SIGKILL, and we owe a
	// SIGTERM first.
	cmd := client.Command(context.WithoutCancel(ctx), path)
	cmd.Args, cmd.Dir = argv, j.Dir
	if len(j.Env) > 0 {
		inherited := os.Environ()
		markers := slices.DeleteFunc(cmd.Env, func(v string) bool { return slices.Contains(inherited, v) })
		cmd.Env = slices.Concat(j.Env, markers)
	}
	cmd.Env = append(cmd.Env, j.addedEnv()...)
	if gpus := client.Job(ctx).GPUs; len(gpus) > 0 {
		cmd.Env = append(cmd.Env, "CUDA_VISIBLE_DEVICES="+strings.Join(gpus, ","))
	}
	return cmd
}

func (j *Job) getenv(name string) (value string) {
	if len(j.Env) == 0 {
		value = os.Getenv(name)
	}
	for _, variable := range slices.Concat(j.Env, j.addedEnv()) {
		if v, ok := strings.CutPrefix(variable, name+"="); ok {
			value = v
		}
	}
	return value
}

// lookPath is exec.LookPath for the job's own PATH and directory.
func (j *Job) lookPath(name string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	for _, dir := range filepath.SplitList(cmp.Or(j.getenv("PATH"), "/usr/bin:/bin")) {
		if !filepath.IsAbs(dir) {
			dir = cmp.Or(j.Dir, ".") + "/" + dir
		}
		if path, err := exec.LookPath(dir + "/" + name); err == nil {
			return path, nil
		}
	}
	return "", exec.ErrNotFound
}

// explain words a failure to start, with the status that a shell would give.
func (j *Job) explain(argv []string, err error) (Exit, error) {
	name := text.Clip(argv[0], 200)
	if _, dirErr := os.Stat(j.Dir); j.Dir != "" && dirErr != nil { // which looks like a missing program
		return Exit{Ended: true, Code: 126}, fmt.Errorf("cannot enter %s: %w", j.Dir, errors.Unwrap(dirErr))
	}
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return Exit{Ended: true, Code: 127}, fmt.Errorf("%s: command not found", name)
	case errors.Is(err, fs.ErrNotExist):
		return Exit{Ended: true, Code: 127}, fmt.Errorf("cannot run %s: %w", name, err)
	case errors.Is(err, syscall.E2BIG):
		size := units.BytesSize(float64(len(strings.Join(argv, " "))))
		return Exit{Ended: true, Code: 126}, client.Permanent(fmt.Errorf("cannot run %s: %w (%s is past the system's limit)", name, err, size))
	}
	return Exit{Ended: true, Code: 126}, fmt.Errorf("cannot run %s: %w", name, err)
}
