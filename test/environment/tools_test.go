package environment_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestHandlersCountUnderCover(t *testing.T) {
	t.Parallel()
	out, err := exec.Command("go", "test", "-count=1", "-cover", "./testdata/covered").CombinedOutput()
	if err != nil || !strings.Contains(string(out), "coverage: 100.0%") {
		t.Errorf("%v: %s", err, out)
	}
}

// This stands for an init that takes a lock or a port which the application has already.
func init() {
	if len(os.Args) != 2 {
		return
	}
	role := strings.TrimPrefix(os.Args[1], "bossworker-")
	if role == os.Getenv("FAIL_IN_INIT") {
		panic("the port is taken")
	}
	if slices.Contains(strings.Fields(os.Getenv("HANG_IN_INIT")), role) {
		_ = os.WriteFile(role+" hangs", nil, 0o600) // the test waits for it
		time.Sleep(time.Hour)
	}
}

func TestInitThatFailsInAChild(t *testing.T) {
	t.Parallel()
	newApp(t, "library", "export FAIL_IN_INIT=boss").start().fails("its init functions")
	newApp(t, "library", "export FAIL_IN_INIT=worker").start().fails("a worker did not start: the worker died with exit status 2: panic: the port is taken")
}
