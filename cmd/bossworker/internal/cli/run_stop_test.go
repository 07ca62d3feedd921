package cli

import (
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bossworker/bossworker/test/testproc"
)

func TestInterruptWithAFullQueue(t *testing.T) {
	t.Parallel()
	for signal, status := range map[syscall.Signal]int{syscall.SIGINT: 130, syscall.SIGTERM: 143} {
		r := launch(t, "run", "-j2", "--line-buffer", "echo {} >> started; sleep 300 & echo $!; wait")
		r.send(strings.Repeat("x\n", 1000)) // and stdin stays open
		children := r.pids(2)
		r.must(r.cmd.Process.Signal(signal))
		r.exit(status)
		testproc.AwaitDeath(t, children...)
		if started := r.file("started"); started != "x\nx\n" {
			t.Errorf("started: %q", started)
		}
		r.expectStderr("2 cancelled")
		r.expectStderr("the input was not read to its end")
	}
}

func TestGraceCoversChildrenToo(t *testing.T) {
	t.Parallel()
	const child = `(trap 'sleep 0.8; echo done > cleaned; exit' TERM; sh -c 'echo up > ready; exec sleep 300' & wait) >/dev/null 2>&1`
	r := launch(t, "run", "--grace", "60", ":::", child+" & wait")
	r.awaitFile("ready")
	r.must(r.cmd.Process.Signal(os.Interrupt))
	r.exit(130)
	if r.file("cleaned") == "" {
		t.Error("the child was killed while it cleaned up")
	}
}

func TestWhatIgnoresSIGTERMIsKilled(t *testing.T) {
	t.Parallel()
	const stubborn = `trap 'echo yes > asked' TERM; echo $$; while :; do sleep 0.02; done`
	for grace, second := range map[string]bool{"0.3": false, "1h": true} {
		r := launch(t, "run", "--line-buffer", "--grace", grace, ":::", stubborn)
		pids := r.pids(1)
		r.must(r.cmd.Process.Signal(os.Interrupt))
		if second {
			r.awaitFile("asked")
			r.must(r.cmd.Process.Signal(os.Interrupt))
		}
		r.exit(130)
		testproc.AwaitDeath(t, pids...)
	}
}

func TestTimeoutKeepsOutputAndKillsDescendants(t *testing.T) {
	t.Parallel()
	detach := ""
	if _, err := exec.LookPath("setsid"); err == nil {
		detach = "setsid"
	}
	patiently(t, 500*time.Millisecond, func(timeout time.Duration) bool {
		r := launch(t, "run", "--timeout", timeout.String(), "--grace", "0.1", ":::", "sleep 300 & echo $!; "+detach+" sleep 300 & echo $!; wait")
		pids := strings.Fields(r.exit(1))
		r.expectStderr("timeout: timed out after " + timeout.String())
		for _, pid := range pids {
			testproc.AwaitDeath(t, must(strconv.Atoi(pid)))
		}
		return len(pids) == 2
	})
}

func TestFailFastWhenManyTimeOutTogether(t *testing.T) {
	t.Parallel()
	r := launch(t, "run", "-j50", "--timeout", "0.3", "--fail-fast", "--json", "sleep")
	r.send(strings.Repeat("300\n", 2000))
	if out := r.exit(1); strings.Count(out, `"attempts":1`) > 50 {
		t.Errorf("%d jobs started", strings.Count(out, `"attempts":1`))
	}
	r.expectStderr("stopped: --fail-fast, after 300: timed out after 300ms")
}

func TestResumeAfterAnInterruptOrAKill(t *testing.T) {
	t.Parallel()
	for signal, status := range map[syscall.Signal]int{syscall.SIGINT: 130, syscall.SIGKILL: -1} {
		args := []string{
			"run", "-k", "-j1", "--joblog", "log", "--resume",
			"case {} in fails) [ -e go ] || exit 1;; hangs) echo $$ > pid; " + untilGo + ";; esac; echo {}", ":::", "a", "fails", "b", "hangs", "c",
		}
		r := launch(t, args...)
		r.awaitFile("pid")
		testproc.Until(t, "three jobs in the log", func() bool { return strings.Count(r.file("log"), `"seq"`) == 3 })
		r.must(r.cmd.Process.Signal(signal))
		r.exit(status)
		r.touch("go")
		if got := launchIn(t, r.cmd.Dir, args...).exit(0); got != "fails\nhangs\nc\n" {
			t.Errorf("after %v, the second run printed %q", signal, got)
		}
	}
}

func TestJobsWithNoOutputAreLoggedBehindASlowOne(t *testing.T) {
	t.Parallel()
	args := []string{"run", "-k", "-j2", "--joblog", "log", "--resume", ":::", untilGo, "echo waits", "echo >> ran", "echo  >> ran"}
	r := launch(t, args...)
	testproc.Until(t, "two jobs in the log", func() bool { return strings.Count(r.file("log"), `"done"`) == 2 })
	r.must(r.cmd.Process.Kill())
	r.exit(-1)
	r.touch("go")
	out := launchIn(t, r.cmd.Dir, args...).exit(0)
	if out != "waits\n" || r.file("ran") != "\n\n" {
		t.Errorf("the second run printed %q, and the silent jobs wrote %q", out, r.file("ran"))
	}
}

func TestWhatAJobSaysAfterSIGTERMIsKept(t *testing.T) {
	t.Parallel()
	r := launch(t, "run", "--grace", "60", ":::", "trap 'sleep 0.1; echo why; exit' TERM; echo up > ready; "+untilGo)
	r.awaitFile("ready")
	r.must(r.cmd.Process.Signal(os.Interrupt))
	if out := r.exit(130); out != "why\n" {
		t.Errorf("got %q", out)
	}
}

func TestNoJobStartsAfterCtrlZ(t *testing.T) {
	t.Parallel()
	checkCtrlZ(t, t.TempDir())
}

func TestNoJobStartsOnADaemonAfterCtrlZ(t *testing.T) {
	s := serve(t)
	checkCtrlZ(t, s.home, "--socket", s.socket)
}

func checkCtrlZ(t *testing.T, dir string, flags ...string) {
	r := launchIn(t, dir, slices.Concat([]string{"run", "-j1"}, flags,
		[]string{":::", "echo up > ready; " + untilGo, "test -e continued", "test -e continued "})...)
	r.awaitFile("ready")
	r.must(r.cmd.Process.Signal(syscall.SIGTSTP))
	var status syscall.WaitStatus
	_, err := syscall.Wait4(r.cmd.Process.Pid, &status, syscall.WUNTRACED, nil)
	if err != nil || status.Exited() || status.Signaled() {
		t.Fatalf("the run did not stop: %v, %v", status, err)
	}
	r.touch("go")
	time.Sleep(300 * time.Millisecond) // time for a wrong start, which nothing announces
	r.touch("continued")
	r.must(r.cmd.Process.Signal(syscall.SIGCONT))
	r.exit(0)
}

func TestAHaltDoesNotWaitForMoreInput(t *testing.T) {
	t.Parallel()
	r := launch(t, "run", "--halt", "soon,fail=1")
	r.send("false\n")
	r.exit(1)
}

func TestADaemonIsNeitherAwaitedNorKilled(t *testing.T) {
	t.Parallel()
	r := launch(t, "run", ":::", "sleep 300 & echo $!")
	pid := r.pids(1)[0]
	r.exit(0)
	if !testproc.Alive(t, pid) {
		t.Fatal("the daemon died")
	}
	r.must(syscall.Kill(pid, syscall.SIGKILL))
}

func TestAFailedCommandLeavesNothing(t *testing.T) {
	t.Parallel()
	r := launch(t, "run", ":::", "env -i sleep 300 >/dev/null 2>&1 & echo $!; exit 1")
	pids := r.pids(1)
	r.exit(1)
	testproc.AwaitDeath(t, pids...)
}

func TestMaxMemoryCountsChildren(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("needs GNU dd's buffer, which is as large as asked")
	}
	// Each dd holds 40 MiB while it waits to write.
	const hog = "dd if=/dev/zero bs=40M count=1 2>/dev/null | sleep "
	r := launch(t, "run", "-k", "--json", "--max-memory", "100M", ":::", hog+"0.5", strings.Repeat(hog+"300 & ", 3)+"wait")
	if small := r.line(); !strings.Contains(small, `"status":"ok"`) {
		t.Errorf("under the limit: %s", small)
	}
	if large := r.line(); !strings.Contains(large, "more than 100MiB of memory") || !strings.Contains(large, `"exit_code":null`) {
		t.Errorf("over the limit: %s", large)
	}
	r.exit(1)
}

func TestManyJobsShareFewWorkers(t *testing.T) {
	t.Parallel()
	const jobs = 300
	r := launch(t, "run", "-j300", "--line-buffer", "echo {%} $PPID; exec sleep 300")
	r.send(strings.Repeat("x\n", jobs+1))
	slots, workers := map[string]bool{}, map[string]bool{}
	for range jobs {
		slot, worker, _ := strings.Cut(r.line(), " ")
		slots[slot], workers[worker] = true, true
	}
	if len(slots) != jobs || !slots["300"] || len(workers) > max(runtime.NumCPU(), 2) {
		t.Errorf("%d slots on %d workers", len(slots), len(workers))
	}
	r.must(r.cmd.Process.Signal(os.Interrupt))
	if rest := r.exit(130); rest != "" {
		t.Errorf("a job past the limit started: %q", rest)
	}
}

func TestAShortListStartsFewWorkers(t *testing.T) {
	t.Parallel()
	r := launch(t, "run", "-j8", "--line-buffer", "echo $PPID; "+untilGo, ":::", "a", ":::", "1", "2")
	worker, _ := testproc.Find(t, r.pids(2)[0])
	if workers := testproc.Children(t, worker.Parent, ""); len(workers) != 2 {
		t.Errorf("%d workers for 2 inputs", len(workers))
	}
	r.touch("go")
	r.exit(0)
}

func TestRateSpacesStarts(t *testing.T) {
	t.Parallel()
	start := time.Now()
	launch(t, "run", "-j6", "--rate", "10", "true", ":::", "1", "2", "3", "4", "5", "6").exit(0)
	if took := time.Since(start); took < 500*time.Millisecond {
		t.Errorf("six starts at ten a second took %v", took)
	}
}
