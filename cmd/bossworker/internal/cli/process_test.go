package cli

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/bossworker/bossworker/test/testproc"
)

// A running is a bossworker process that a test talks to, in a directory of its own.
type running struct {
	*testing.T
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout *bufio.Reader
}

func launchIn(t *testing.T, dir string, args ...string) *running {
	t.Helper()
	r := &running{T: t, cmd: exec.Command("bossworker", args...)}
	r.cmd.Dir = dir
	stderr, err := os.Create(filepath.Join(dir, "stderr"))
	r.must(err)
	defer stderr.Close()
	r.cmd.Stderr = stderr
	r.stdin, err = r.cmd.StdinPipe()
	r.must(err)
	stdout, err := r.cmd.StdoutPipe()
	r.must(err)
	r.stdout = bufio.NewReaderSize(stdout, 1<<20)
	r.must(r.cmd.Start())
	watchdog := time.AfterFunc(6*testproc.Limit, func() { _ = r.cmd.Process.Kill() })
	t.Cleanup(func() {
		watchdog.Stop()
		_ = r.cmd.Process.Kill()
		_ = r.cmd.Wait()
	})
	return r
}

func launch(t *testing.T, args ...string) *running {
	t.Helper()
	return launchIn(t, t.TempDir(), args...)
}

func (r *running) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatalf("%v\n%s", err, r.file("stderr"))
	}
}

func (r *running) send(text string) {
	r.Helper()
	_, err := io.WriteString(r.stdin, text)
	r.must(err)
}

func (r *running) line() string {
	r.Helper()
	line, err := r.stdout.ReadString('\n')
	r.must(err)
	return strings.TrimSuffix(line, "\n")
}

func (r *running) expectLine(want string) {
	r.Helper()
	if got := r.line(); got != want {
		r.Fatalf("got the line %q, want %q", got, want)
	}
}

// pids reads n lines that are process ids.
func (r *running) pids(n int) (pids []int) {
	r.Helper()
	for range n {
		pid, err := strconv.Atoi(r.line())
		r.must(err)
		pids = append(pids, pid)
	}
	return pids
}

func (r *running) file(name string) string {
	data, _ := os.ReadFile(filepath.Join(r.cmd.Dir, name))
	return string(data)
}

func (r *running) touch(name string) {
	r.Helper()
	r.must(os.WriteFile(filepath.Join(r.cmd.Dir, name), nil, 0o600))
}

func (r *running) awaitFile(name string) {
	r.Helper()
	testproc.Until(r, "the file "+name, func() bool { return r.file(name) != "" })
}

// exit expects the process to end with a status, and returns the rest of its stdout.
func (r *running) exit(status int) string {
	r.Helper()
	rest, _ := io.ReadAll(r.stdout)
	_ = r.cmd.Wait()
	if got := r.cmd.ProcessState.ExitCode(); got != status {
		r.Fatalf("exit status %d, want %d\n%s", got, status, r.file("stderr"))
	}
	return string(rest)
}

func (r *running) expectStderr(want string) {
	r.Helper()
	if got := r.file("stderr"); !strings.Contains(got, want) {
		r.Errorf("stderr lacks %q:\n%s", want, got)
	}
}

// untilGo is shell code that waits for the test to touch the file "go".
const untilGo = "until [ -e go ]; do sleep 0.02; done"

// patiently is for a test in which one thing must meet a timeout and another must
// not. It gives try ever longer ones, until that reports that nothing met its
// timeout only because the machine was busy.
func patiently(t *testing.T, first time.Duration, try func(timeout time.Duration) (inTime bool)) {
	t.Helper()
	for timeout := first; !try(timeout); timeout *= 3 {
		if timeout > testproc.Limit/2 {
			t.Fatalf("not even a timeout of %v was enough", timeout)
		}
	}
}
