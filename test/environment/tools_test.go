package environment_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"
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
	if role := os.Getenv("FAIL_IN_INIT"); role != "" && len(os.Args) == 2 && os.Args[1] == "bossworker-"+role {
		panic("the port is taken")
	}
}

func TestInitThatFailsInAChild(t *testing.T) {
	t.Parallel()
	newApp(t, "library", "export FAIL_IN_INIT=boss").start().fails("its init functions")
	newApp(t, "library", "export FAIL_IN_INIT=worker").start().fails("a worker did not start: the worker died with exit status 2: panic: the port is taken")
}
