package process

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"github.com/bossworker/bossworker/test/testproc"
)

// In a container, a session that began outside has the number 0, as the kernel's has.
func TestSweepInASessionWithoutANumber(t *testing.T) {
	container := []string{"--user", "--map-root-user", "--pid", "--fork", "--mount-proc"}
	if out, err := exec.Command("unshare", append(container, "true")...).CombinedOutput(); err != nil {
		testproc.Unavailable(t, fmt.Sprintf("no pid namespace can be made here: %v: %s", err, out))
	}
	out, err := exec.Command("unshare", append(container, os.Args[0], "-test.run=KeepsReplacingItself", "-test.v")...).CombinedOutput()
	if err != nil || !bytes.Contains(out, []byte("--- PASS")) {
		t.Fatalf("%v: %s", err, out)
	}
}

// In the middle of an exec, a process shows none of its environment, or a part.
func TestSweepFindsAProcessThatKeepsReplacingItself(t *testing.T) {
	for range 40 {
		mark := OwnMark().Unique()
		cmd := exec.Command("env", append(slices.Repeat([]string{"env"}, 300), "sleep", "30")...)
		cmd.Env = append(os.Environ(), mark.Variable())
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		Tree{Mark: mark}.Kill()
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
		if cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
			t.Fatalf("the sweep missed it: %v", cmd.ProcessState)
		}
	}
}
