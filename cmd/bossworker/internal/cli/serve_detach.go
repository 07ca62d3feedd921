package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// `serve --detach` starts this program again with the hidden flag detachedFlag. That
// process answers on its stdout, with detachedReady or with why it cannot serve.
const (
	detachedFlag  = "detached"
	detachedReady = "ready"
)

// startDetached starts the daemon in a session of its own, and waits until it answers.
func (o *serveOptions) startDetached() error {
	log, err := o.openLog()
	if err != nil {
		return fmt.Errorf("the daemon's log: %w", err)
	}
	defer log.Close()
	program, err := os.Executable()
	if err != nil {
		return err
	}
	daemon := &exec.Cmd{
		Path: program, Args: append([]string{os.Args[0], "--" + detachedFlag + "=true"}, os.Args[1:]...),
		Stderr: log, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	answers, err := daemon.StdoutPipe()
	if err != nil {
		return err
	}
	keepDescriptorsFromChildren()
	if err := daemon.Start(); err != nil {
		return err
	}
	answer, _ := io.ReadAll(answers) // a daemon that dies has not answered
	switch string(answer) {
	case detachedReady:
		fmt.Fprintf(os.Stderr, "bossworker: serving as process %d, with its log in %s\n", daemon.Process.Pid, log.Name())
		return nil
	case "":
		return fmt.Errorf("the daemon ended (%w); its log is %s", daemon.Wait(), log.Name())
	default:
		_ = daemon.Wait() // its answer says more than its status
		return errors.New(string(answer))
	}
}

func (o *serveOptions) openLog() (*os.File, error) {
	dir := o.store.Dir
	if dir == "" {
		var err error
		dir, err = defaultState()
		if err != nil {
			return nil, err
		}
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(filepath.Join(dir, "serve.log"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
}

// keepDescriptorsFromChildren stops a daemon from holding its starter's locks and pipes.
func keepDescriptorsFromChildren() {
	open, _ := os.ReadDir("/dev/fd")
	for _, entry := range open {
		if fd, _ := strconv.Atoi(entry.Name()); fd > syscall.Stderr {
			syscall.CloseOnExec(fd)
		}
	}
}

// serveDetached is serve in the process that startDetached started.
func (o *serveOptions) serveDetached() error {
	fd, err := unix.FcntlInt(uintptr(syscall.Stdout), unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return err
	}
	starter := os.NewFile(uintptr(fd), "starter")
	if err := unix.Dup2(syscall.Stderr, syscall.Stdout); err != nil {
		return err
	}
	// Only the first answer is written. The starter may have been interrupted.
	answer := func(text string) {
		_, _ = starter.WriteString(text)
		_ = starter.Close()
	}
	err = o.serve(func() { answer(detachedReady) })
	if err != nil {
		answer(err.Error())
	}
	return err
}
