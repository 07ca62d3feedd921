package cli

import (
	"errors"
	"flag"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/bossworker/bossworker/client"
)

// TestMain puts this test binary on PATH as bossworker.
func TestMain(m *testing.M) {
	client.Main()
	// The race detector would sleep for a second at each exit of each process.
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0")
	// Most tests wait, so more than one for each CPU can run.
	_ = flag.Set("test.parallel", "6")
	testscript.Main(m, map[string]func(){"bossworker": func() { os.Exit(Main()) }})
}

func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir:  "testdata/script",
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"status": status},
	})
}

// status is the script command "status N PROGRAM ARG...", which expects that exit status.
func status(ts *testscript.TestScript, _ bool, args []string) {
	code := 0
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit status %d, want %s", code, args[0])
	}
}
