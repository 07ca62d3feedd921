package environment_test

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

// sandbox returns a wrapper that gives a worker its own network and pids, and hides a directory.
func sandbox(t *testing.T, hidden string) []string {
	t.Helper()
	wrap := strings.Fields("unshare --map-root-user --net --pid --fork --mount-proc sh -ec")
	wrap = append(wrap, `mount -t tmpfs none "$0"; "$@"; exit`, hidden)
	if out, err := exec.Command(wrap[0], slices.Concat(wrap[1:], []string{"true"})...).CombinedOutput(); err != nil {
		testproc.Unavailable(t, fmt.Sprintf("this system gives no such sandbox: %v: %s", err, out))
	}
	return wrap
}

func TestWorkersInASandbox(t *testing.T) {
	t.Setenv("TMPDIR", "")
	pool, err := client.Start(client.Config{Workers: 1, Wrap: sandbox(t, "/dev/shm")})
	must(t, err)
	defer pool.Close()
	outputs, err := shell.Map(t.Context(), pool, []string{"kill -9 $PPID", "head -c 100000 /dev/zero"})
	crash, _ := errors.AsType[*client.JobError](err)
	if crash == nil || crash.Signal != syscall.SIGKILL || len(outputs[1]) != 100_000 {
		t.Errorf("the first job ended with %v, and the second gave %d bytes", err, len(outputs[1]))
	}
}

func TestSandboxThatHidesTheTemporaryDirectory(t *testing.T) {
	t.Setenv("TMPDIR", "/dev/shm")
	_, err := client.Start(client.Config{Workers: 1, Wrap: sandbox(t, "/dev/shm")})
	if want := "in /dev/shm; it needs room, and a command in Config.Wrap must leave it writable"; !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}
