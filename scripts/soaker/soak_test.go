package main

import (
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

// With this variable set, the test binary is the soak itself, which needs a
// process of its own to adopt orphans.
const asProgram = "SOAK_TEST_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	client.Main()
	os.Exit(m.Run())
}

func TestBriefSoak(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the soak watches processes through Linux's /proc")
	}
	// Most of the cost is in replacing workers, and a round ends only when its calls have.
	// So the targets whose rounds pass their quota get their faults more slowly.
	for target, quota := range map[string]string{
		"library": "-jobs 6000 -faults 30 -interval 20ms",
		"run":     "-jobs 100000 -faults 400",
		"map":     "-jobs 100000 -faults 150",
		"daemon":  "-jobs 5000 -faults 50 -interval 30ms",
		"disk":    "-jobs 10000 -faults 500",
		"cluster": "-jobs 10000 -faults 50 -interval 40ms",
	} {
		t.Run(target, func(t *testing.T) {
			t.Parallel()
			args := append(strings.Fields(quota), "-targets", target, "-slack", testproc.Limit.String())
			if target == "run" || target == "map" {
				args = append(args, "-bossworker", testproc.Binary(t))
			}
			if testproc.RaceDetector() {
				// Workers then start so slowly that the usual pace kills five in a row
				// before one is ready, after which a pool rightly gives up.
				args = append(args, "-interval", "150ms")
			}
			cmd := exec.Command(os.Args[0], args...)
			cmd.Env = append(os.Environ(), asProgram+"=1", "GORACE=atexit_sleep_ms=0 halt_on_error=1")
			out, err := cmd.CombinedOutput()
			if strings.Contains(string(out), errNoNamespace.Error()) {
				testproc.Unavailable(t, string(out))
			}
			if err != nil || !strings.Contains(string(out), "no promise was broken") {
				t.Errorf("%v:\n%s", err, out)
			}
		})
	}
}
