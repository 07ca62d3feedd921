package login

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/inventory"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// MaxOutput is how much of a command's output is kept.
const MaxOutput = 1 << 20

const (
	maxStderr = 16 << 10
	// logoutWait bounds the wait for ssh to exit by itself, which it does not
	// while something that a check left running holds the session open.
	logoutWait = time.Second
)

// Session is a shell on a host. After any error it is closed.
type Session struct {
	route  route
	cmd    *exec.Cmd
	kill   context.CancelFunc
	stdin  io.WriteCloser
	pipe   io.Closer
	stdout *bufio.Reader
	stderr text.Head
	// marker ends each command's output and gives its status, since the status
	// of ssh itself cannot tell a command's failure from a lost connection.
	marker string
}

// Reply is how a command ended.
type Reply struct {
	Output string
	Status int
	// Cut is set if there was more than MaxOutput.
	Cut bool
}

// Open logs in, and returns once the host's shell has answered. The timeout does
// not count the wait for a turn at a jump host, and gives
// context.DeadlineExceeded. The session ends with ctx at the latest.
func (c *Client) Open(ctx context.Context, h inventory.Host, timeout time.Duration) (*Session, error) {
	asking, cancel := Within(ctx, timeout)
	defer cancel()
	r, err := c.route(asking, h)
	if err != nil {
		return nil, err
	}
	release, err := c.handshakes.acquire(ctx, r.jumpHosts)
	if err != nil {
		return nil, err
	}
	defer release()
	path := fmt.Sprint(r.jumps)
	if refusal, refused := c.refusals.Load(path); refused {
		return nil, refusal.(*Failure)
	}

	s := &Session{route: r, marker: rand.Text() + " ", stderr: text.Head{Limit: maxStderr}}
	if err := s.start(ctx, c.arguments(r)); err != nil {
		s.kill()
		return nil, fmt.Errorf("cannot run ssh: %w", err)
	}
	greeting, cancel := Within(ctx, timeout)
	defer cancel()
	if _, err := s.Run(greeting, ":"); err != nil { // this also discards what login scripts print
		if failure, ok := errors.AsType[*Failure](err); ok && failure.atJumpHost && len(r.jumps) > 0 {
			c.refusals.Store(path, failure)
		}
		return nil, err
	}
	return s, nil
}

// Within is context.WithTimeout, except that zero means no timeout.
func Within(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout <= 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, timeout)
}

func (s *Session) start(ctx context.Context, args []string) (err error) {
	ctx, s.kill = context.WithCancel(ctx)
	s.cmd = client.Command(ctx, "ssh", args...)
	// Proxies are in ssh's process group. The search for other descendants can wait
	// for the end of the job, which has to make it only if there are any.
	s.cmd.Cancel = func() error {
		err := s.cmd.Process.Kill()
		if err == nil {
			_ = syscall.Kill(-s.cmd.Process.Pid, syscall.SIGKILL)
		}
		return err
	}
	s.cmd.Stderr = &s.stderr
	s.cmd.WaitDelay = 50 * time.Millisecond // a proxy may outlive ssh, holding its stderr
	s.stdin, err = s.cmd.StdinPipe()
	if err != nil {
		return err
	}
	stdout, err := s.cmd.StdoutPipe()
	if err != nil {
		return err
	}
	s.pipe, s.stdout = stdout, bufio.NewReader(stdout)
	err = s.cmd.Start()
	if err == nil {
		lowerPriority(s.cmd.Process.Pid)
	}
	return err
}

// lowerPriority makes ssh and its proxies nicer. Dozens of handshakes fill
// every CPU, and the one process that judges them must not wait in line to see a
// failure or to stop the rest.
func lowerPriority(group int) {
	own, err := syscall.Getpriority(syscall.PRIO_PROCESS, 0)
	if runtime.GOOS == "linux" {
		own = 20 - own // the system call's own scale
	}
	if err == nil {
		_ = syscall.Setpriority(syscall.PRIO_PGRP, group, own+10) // a login works without it
	}
}

// Run runs a script of our own, which must not read its input, and returns its
// stdout. If ctx ends first, so does the session.
func (s *Session) Run(ctx context.Context, script string) (Reply, error) {
	stopWatching := context.AfterFunc(ctx, func() {
		_ = s.pipe.Close()
		s.kill()
	})
	// If ssh is gone, the read below notices, and finds out why.
	_, _ = fmt.Fprintf(s.stdin, "%s\nprintf '\\n%s%%d\\n' $?\n", script, s.marker)
	reply, err := readReply(s.stdout, s.marker)
	inTime := stopWatching()
	if inTime && err == nil {
		return reply, nil
	}
	s.Close()
	if ctx.Err() != nil {
		return Reply{}, ctx.Err()
	}
	return Reply{}, s.explain(reply.Output)
}

// RunCommand runs a user's command in a shell of its own, and returns its stdout
// and stderr together. If the session ends first, the command is killed.
func (s *Session) RunCommand(ctx context.Context, command string) (Reply, error) {
	// Without a terminal, sshd signals nobody when we hang up. But we send nothing
	// while a command runs, so a read of our input returns only then.
	return s.Run(ctx, `{ exec 3<&0; { read _ <&3 || kill -s KILL -- -$$; } >/dev/null 2>&1 & watcher=$!; `+
		`sh -c `+text.Quote(command)+` </dev/null 2>&1 3<&-; status=$?; `+
		`kill -s KILL $watcher; wait $watcher 2>/dev/null; (exit $status); }`)
}

// Close logs out, and returns when ssh has exited.
func (s *Session) Close() {
	if s.Closed() {
		return
	}
	defer s.kill()
	defer time.AfterFunc(logoutWait, s.kill).Stop()
	_ = s.stdin.Close()
	_ = s.cmd.Wait() // every command has had its own status
}

// Closed reports whether the session has ended.
func (s *Session) Closed() bool { return s.cmd.ProcessState != nil }

// Abandon is Close without the wait for the host to end the session.
func (s *Session) Abandon() {
	s.kill()
	s.Close()
}

// readReply reads up to the marker's line. On an error, the reply holds what came before it.
func readReply(r *bufio.Reader, marker string) (Reply, error) {
	output := text.Head{Limit: MaxOutput + 1} // and the line break that we print before the marker
	for lineStart := true; ; {
		piece, err := r.ReadSlice('\n')
		if rest, ok := bytes.CutPrefix(piece, []byte(marker)); ok && lineStart && err == nil {
			if status, err := strconv.Atoi(string(bytes.TrimSpace(rest))); err == nil {
				return Reply{Output: strings.TrimSuffix(output.String(), "\n"), Status: status, Cut: output.Cut}, nil
			}
		}
		_, _ = output.Write(piece)
		lineStart = err == nil
		if !lineStart && !errors.Is(err, bufio.ErrBufferFull) {
			return Reply{Output: output.String()}, err
		}
	}
}
