package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/bossworker/bossworker/test/testproc"
)

func TestMapScripts(t *testing.T) {
	t.Parallel()
	needPython(t)
	testproc.Need(t, "perl", "node", "awk", "jq")
	testscript.Run(t, testscript.Params{
		Dir:  "testdata/map",
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"status": status},
	})
}

// needPython links Python into the directory that testscript has made for bossworker.
func needPython(t *testing.T) {
	t.Helper()
	testproc.Need(t, "python3")
	testproc.LinkPython(t, filepath.Dir(must(exec.LookPath("bossworker"))))
}

// dirWith returns a new directory that holds one file.
func dirWith(t *testing.T, name, content string) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

// slowPython takes twice the timeout to start. It serves both forms of map.
const slowPython = `
import sys, time
time.sleep(2 * TIMEOUT)
def work(line):
    if line == "hang":
        print("stuck here", file=sys.stderr)
        time.sleep(1000)
    return line
if __name__ == "__main__":
    for line in sys.stdin:
        print(work(line.strip()))
`

func TestMapHangCostsOneJobAndStartUpIsNotTimed(t *testing.T) {
	t.Parallel()
	needPython(t)
	for _, form := range []string{"python3 slow.py", "--call slow.py:work"} {
		t.Run(form, func(t *testing.T) {
			t.Parallel()
			patiently(t, 250*time.Millisecond, func(timeout time.Duration) bool {
				dir := dirWith(t, "slow.py", strings.ReplaceAll(slowPython, "TIMEOUT", strconv.FormatFloat(timeout.Seconds(), 'f', -1, 64)))
				r := launchIn(t, dir, strings.Fields("map -j1 --timeout "+timeout.String()+" "+form+" ::: a hang b")...)
				if r.exit(1) != "a\n\nb\n" || !strings.Contains(r.file("stderr"), "stuck here") {
					return false
				}
				r.expectStderr("2 ok, 1 timeout")
				return true
			})
		})
	}
}

func TestMapTakesALineBeforeAHangForASurplus(t *testing.T) {
	t.Parallel()
	patiently(t, 250*time.Millisecond, func(timeout time.Duration) bool {
		r := launch(t, "map", "-j1", "--timeout", timeout.String(), "read -r l; echo debug; sleep 1000", ":::", "a", "b")
		if r.line() != "debug" {
			return false
		}
		r.exit(2)
		r.expectStderr("never read the next")
		return true
	})
}

// busyShell answers "pid" with its own, and otherwise starts a descendant and hangs.
const busyShell = `while read -r l; do
	[ "$l" = pid ] && echo $$ && continue
	sleep 1000 & echo $! > descendant; wait
done`

func TestMapLeavesNothingAfterAKillAtAnyLevel(t *testing.T) {
	t.Parallel()
	for level, name := range []string{"program", "worker", "boss", "application"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := launch(t, "map", "-j1", busyShell)
			r.send("pid\n")
			chain := r.pids(1)
			for len(chain) < 4 {
				child, _ := testproc.Find(t, chain[len(chain)-1])
				chain = append(chain, child.Parent)
			}
			if chain[3] != r.cmd.Process.Pid {
				t.Fatalf("the program's ancestors are %v, and map is %d", chain[1:], r.cmd.Process.Pid)
			}
			r.send("hang\n")
			r.awaitFile("descendant")
			descendant, err := strconv.Atoi(strings.TrimSpace(r.file("descendant")))
			r.must(err)

			r.must(syscall.Kill(chain[level], syscall.SIGKILL))
			testproc.AwaitDeath(t, append([]int{descendant}, chain[:level+1]...)...)
			switch name {
			case "program", "worker":
				r.expectLine("")
				r.send("pid\n")
				replacement := r.pids(1)
				r.must(r.stdin.Close())
				r.exit(1)
				r.expectStderr("2 ok, 1 crashed")
				testproc.AwaitDeath(t, replacement...)
			case "boss":
				r.exit(2)
			}
		})
	}
}

func TestMapReplacesAProgramKilledBetweenJobs(t *testing.T) {
	t.Parallel()
	r := launch(t, "map", "-j1", busyShell)
	r.send("pid\n")
	first := r.pids(1)[0]
	r.must(syscall.Kill(first, syscall.SIGKILL))
	testproc.AwaitDeath(t, first)
	r.send("pid\n")
	r.pids(1)
	r.must(r.stdin.Close())
	r.exit(0)
}

func TestServeCallsFunctions(t *testing.T) {
	needPython(t)
	testproc.Need(t, "perl")
	python := filepath.Join(dirWith(t, "f.py", "import os\ndef invert(n):\n    if n == 9:\n        os.abort()\n    return {'n': n, 'inverse': 1 / n}\n"), "f.py")
	perl := filepath.Join(dirWith(t, "f.pl", "sub shout { uc shift }\n"), "f.pl")
	s := serve(t, "--call", python+":invert", "--call", perl+":shout")
	s.expect(1, `^\{"inverse":0.5,"n":2\}\n.*\{"inverse":0.25,"n":4\}\n.*ZeroDivisionError.*SIGABRT`, "2\n0\n9\n4\n", "submit", "--task", "invert", "--wait")
	s.expect(0, `^"?HI"?\n`, `"hi"`, "submit", "--task", perl+":shout", "--wait")

	r := launch(t, "serve", "--socket", s.socket+"2", "--state", t.TempDir(), "--call", python+":absent")
	r.exit(2)
	r.expectStderr("has no function absent")
}
