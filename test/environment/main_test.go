// Package environment_test runs the library and `run` where the system is against
// them. Each must give the right answer or a clear error, and leave nothing behind.
// Limits and mounts apply only to the processes of a test, and in its own namespaces.
package environment_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

// There are two applications: this test binary as a user of the library, and
// bossworker itself. Both run each line of their input in a shell, and print the
// outputs in order.
var applications = map[string]string{"library": "library", "run": "run -q -k -j 2 --attempts 2"}

var shell = client.Define("shell", func(ctx context.Context, line string) ([]byte, error) {
	cmd := client.Command(ctx, "sh", "-c", line)
	cmd.Stderr = client.Job(ctx).Stderr
	return cmd.Output()
})

func TestMain(m *testing.M) {
	client.Main()
	if len(os.Args) > 1 && os.Args[1] == "library" {
		if err := useLibrary(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(2)
		}
		return
	}
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0 halt_on_error=1")
	os.Exit(m.Run())
}

func useLibrary() error {
	pool, err := client.Start(client.Config{Workers: 2})
	if err != nil {
		return err
	}
	defer pool.Close()
	lines := func(yield func(string) bool) {
		for in := bufio.NewScanner(os.Stdin); in.Scan() && yield(in.Text()); {
			continue
		}
	}
	for r := range shell.With(client.Options{Attempts: 2}).InOrder(context.Background(), pool, lines) {
		if r.Err != nil {
			return r.Err
		}
		if _, err := os.Stdout.Write(r.Out); err != nil {
			return err
		}
	}
	return nil
}

// The work has a result too large for memory or a socket's buffer, and kills more
// workers than there are, so that new ones must start.
const work = `head -c 6000000 /dev/zero
[ -e a ] || { : >a; kill -9 $PPID; }; echo a
[ -e b ] || { : >b; kill -9 $PPID; }; echo b
[ -e c ] || { : >c; kill -9 $PPID; }; echo c
`

var answer = strings.Repeat("\x00", 6000000) + "a\nb\nc\n"

// An app is one of the applications, in a directory of its own that any user may
// write. That holds its program, as ./app, and its TMPDIR, as ./tmp.
type app struct {
	*exec.Cmd
	t      *testing.T
	stdin  io.WriteCloser
	stdout *bufio.Reader
	stderr bytes.Buffer
}

// both runs a test for each application.
func both(t *testing.T, test func(t *testing.T, name string)) {
	t.Parallel()
	for name := range applications {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, name)
		})
	}
}

// newApp returns an application that a shell starts, after it has run setup.
func newApp(t *testing.T, name, setup string) *app {
	t.Helper()
	dir, err := os.MkdirTemp("/tmp", "app") //nolint:usetesting // t.TempDir is too long for a socket, and private
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	a := &app{t: t, Cmd: exec.CommandContext(t.Context(), "sh", "-ec", setup+"\nexec ./app "+applications[name])}
	a.Dir, a.Stderr, a.SysProcAttr = dir, &a.stderr, &syscall.SysProcAttr{Setpgid: true}
	a.Env = append(os.Environ(), "TMPDIR="+a.path("tmp"))
	must(t, os.Mkdir(a.path("tmp"), 0o700))
	must(t, os.Chmod(a.path("tmp"), 0o777))
	must(t, os.Chmod(dir, 0o777))
	self, err := os.Executable()
	must(t, err)
	if name == "run" {
		self = testproc.Binary(t)
	}
	if os.Link(self, a.path("app")) != nil {
		must(t, exec.Command("cp", self, a.path("app")).Run())
	}
	must(t, os.Chmod(a.path("app"), 0o755))
	return a
}

func (a *app) path(name string) string { return filepath.Join(a.Dir, name) }

func (a *app) start() *app {
	a.t.Helper()
	stdin, err := a.StdinPipe()
	must(a.t, err)
	stdout, err := a.StdoutPipe()
	must(a.t, err)
	a.stdin, a.stdout = stdin, bufio.NewReader(stdout)
	must(a.t, a.Start())
	return a
}

func (a *app) send(lines string) { _, _ = io.WriteString(a.stdin, lines) } // it may have given up

// ask runs one line, and returns the one that it prints.
func (a *app) ask(line string) string {
	a.t.Helper()
	a.send(line + "\n")
	return a.reply()
}

func (a *app) reply() string {
	a.t.Helper()
	reply, err := a.stdout.ReadString('\n')
	if err != nil {
		a.t.Fatalf("%v: %s", a.Wait(), &a.stderr)
	}
	return strings.TrimSpace(reply)
}

// finish gives the application the work, and reports whether it succeeded. It may
// not claim that with a wrong answer, nor leave a file or a process behind.
func (a *app) finish() bool {
	a.t.Helper()
	a.send(work)
	_ = a.stdin.Close()
	out, _ := io.ReadAll(a.stdout) // this ends when the boss and all workers have
	err := a.Wait()
	if err == nil && string(out) != answer {
		a.t.Errorf("success, with %d bytes of output that end in %q", len(out), out[max(0, len(out)-10):])
	}
	if text := a.stderr.String(); strings.Contains(text, "\ngoroutine ") && !strings.Contains(text, "the boss") && !strings.Contains(text, "worker died") {
		return false // Go's runtime gave up in the application itself, perhaps before it had a boss to clean up
	}
	testproc.Until(a.t, fmt.Sprintf("an empty TMPDIR after %q: %.1000s", a.Args, &a.stderr), func() bool {
		left, _ := os.ReadDir(a.path("tmp"))
		return len(left) == 0
	})
	return err == nil
}

func (a *app) succeeds() {
	a.t.Helper()
	if !a.finish() {
		a.t.Errorf("%v: %.2000s", a.ProcessState, &a.stderr)
	}
}

// explains checks that the application's error has one of the causes.
func (a *app) explains(causes ...string) {
	a.t.Helper()
	for _, cause := range causes {
		if strings.Contains(a.stderr.String(), cause) {
			return
		}
	}
	a.t.Errorf("%q: %v, and the error has none of %q: %.2000s", a.Args, a.ProcessState, causes, &a.stderr)
}

func (a *app) fails(causes ...string) {
	a.t.Helper()
	if a.finish() {
		a.t.Errorf("success, where %q was due", causes)
		return
	}
	a.explains(causes...)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
