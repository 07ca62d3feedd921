package process

import (
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
)

// In the middle of an exec, a process shows none of its environment, or a part.
func TestSweepFindsAProcessThatKeepsReplacingItself(t *testing.T) {
	for range 40 {
		mark := OwnMark().Unique()
		cmd := exec.Command("env", append(slices.Repeat([]string{"env"}, 300), "sleep", "30")...)
		cmd.Env = append(os.Environ(), mark.Variable())
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		Family{Mark: mark}.Sweep()
		_ = cmd.Process.Signal(syscall.SIGTERM)
		if _ = cmd.Wait(); cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
			t.Fatalf("the sweep missed it: %v", cmd.ProcessState)
		}
	}
}
