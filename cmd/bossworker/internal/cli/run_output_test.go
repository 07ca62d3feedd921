package cli

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/bossworker/bossworker/test/testproc"
)

func TestJobsStartBeforeTheInputEnds(t *testing.T) {
	t.Parallel()
	r := launch(t, "run", "echo")
	for _, input := range []string{"1", "2"} {
		r.send(input + "\n")
		r.expectLine(input)
	}
	r.must(r.stdin.Close())
	r.exit(0)
}

func TestOutputIsWholeUnlessLive(t *testing.T) {
	t.Parallel()
	jobs := []string{":::", "echo a1; printf a; echo x > printed; " + untilGo + "; echo 2", "until [ -e printed ]; do sleep 0.02; done; echo b"}

	whole := launch(t, append([]string{"run", "-j2"}, jobs...)...)
	whole.expectLine("b")
	whole.touch("go")
	if rest := whole.exit(0); rest != "a1\na2\n" {
		t.Errorf("whole: %q", rest)
	}

	live := launch(t, append([]string{"run", "-j2", "--line-buffer"}, jobs...)...)
	if first := live.line() + live.line(); first != "a1b" && first != "ba1" {
		t.Errorf("live: %q", first)
	}
	live.touch("go")
	live.expectLine("a2")
	live.exit(0)
}

func TestUnderKeepOrderTheFirstUnfinishedJobIsLive(t *testing.T) {
	t.Parallel()
	r := launch(t, "run", "-j2", "-k", "--line-buffer", ":::",
		"echo a; "+untilGo, "echo b1; printf b; echo x > printed; until [ -e last ]; do sleep 0.02; done; echo 2")
	r.expectLine("a")
	r.awaitFile("printed")
	r.touch("go")
	r.expectLine("b1")
	r.touch("last")
	r.expectLine("b2")
	r.exit(0)
}

func TestLongLinesAreNeverMixed(t *testing.T) {
	t.Parallel()
	const width, lines = 1_200_000, 3
	job := fmt.Sprintf(`for i in 1 2 3; do head -c %d /dev/zero | tr '\0' {}; echo; done`, width)
	for _, flag := range []string{"--quiet", "--line-buffer"} {
		r := launch(t, "run", "-j4", flag, job, ":::", "a", "b", "c", "d")
		for range 4 * lines {
			if line := r.line(); line != strings.Repeat(line[:1], width) {
				t.Fatalf("%s: a line of %d bytes is not one job's", flag, len(line))
			}
		}
		r.exit(0)
	}
}

func underRaceDetector() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func (r *running) discard(size int64) {
	r.Helper()
	n, err := io.CopyN(io.Discard, r.stdout, size)
	if err != nil {
		r.Fatalf("%d bytes arrived: %v\n%s", n, err, r.file("stderr"))
	}
}

// expectPeakMemory checks each process of a run. Its input must be open, so that all are still there.
func (r *running) expectPeakMemory(limit int64) {
	r.Helper()
	family := []int{r.cmd.Process.Pid}
	for i := 0; i < len(family); i++ {
		family = append(family, testproc.Children(r, family[i], "")...)
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", family[i]))
		var peak int64
		_, rest, _ := strings.Cut(string(status), "VmHWM:")
		_, _ = fmt.Sscan(rest, &peak)
		if peak<<10 > limit {
			r.Errorf("process %d of the run grew to %d MiB", i+1, peak>>10)
		}
	}
}

func TestOutputBehindASlowJobWaitsInFlatMemory(t *testing.T) {
	t.Parallel()
	jobs, limit := 560, int64(150<<20)
	if underRaceDetector() {
		jobs, limit = 100, 600<<20
	}
	const size = 300_000
	r := launch(t, "run", "-k", "-j2", "head", "-c", strconv.Itoa(size))
	// A job that reads a named pipe ends when the test has opened and closed that.
	for _, name := range []string{"first", "last"} {
		r.must(syscall.Mkfifo(filepath.Join(r.cmd.Dir, name), 0o600))
	}
	r.send("first\n" + strings.Repeat("/dev/zero\n", jobs) + "last\n")
	for _, name := range []string{"last", "first"} {
		r.must(os.WriteFile(filepath.Join(r.cmd.Dir, name), nil, 0o600))
	}
	r.discard(int64(jobs) * size)
	r.expectPeakMemory(limit)
	r.must(r.stdin.Close())
	r.exit(0)
}

func TestOutputForAStalledReaderWaitsInFlatMemory(t *testing.T) {
	t.Parallel()
	jobs, limit := 40, int64(150<<20)
	if underRaceDetector() {
		jobs, limit = 10, 600<<20
	}
	const size = 4 << 20
	r := launch(t, "run", "-j1", fmt.Sprintf("echo {} > latest; exec head -c %d /dev/zero", size))
	r.send(strings.Repeat("early\n", jobs-1) + "last\n")
	testproc.Until(t, "the last job", func() bool { return r.file("latest") == "last\n" })
	r.discard(int64(jobs) * size)
	r.expectPeakMemory(limit)
	r.must(r.stdin.Close())
	r.exit(0)
}

func TestUngroupedOutputDoesNotWaitForALineEnd(t *testing.T) {
	t.Parallel()
	r := launch(t, "run", "-u", ":::", "printf a; "+untilGo+"; printf b")
	r.discard(1)
	r.touch("go")
	if rest := r.exit(0); rest != "b" {
		t.Errorf("the rest is %q", rest)
	}
}

func TestHugeOutputArrivesInFlatMemory(t *testing.T) {
	t.Parallel()
	size, limit := int64(160<<20), int64(100<<20)
	if underRaceDetector() {
		size, limit = 64<<20, 400<<20 // the detector multiplies both time and memory
	} else if os.Getenv("BOSSWORKER_TEST_HUGE") != "" {
		size = 2 << 30
	}
	r := launch(t, "run", "head", "-c", "{}", "/dev/zero")
	r.send(fmt.Sprintln(size))
	r.discard(size)
	r.expectPeakMemory(limit)
	r.must(r.stdin.Close())
	if rest := r.exit(0); rest != "" {
		t.Errorf("%d bytes too many", len(rest))
	}
}

func TestADryRunCannotDriveATerminal(t *testing.T) {
	t.Parallel()
	cmd := exec.Command("bossworker", "run", "--dry-run", "rm", ":::", "\x1b[2J")
	terminal, err := pty.Start(cmd)
	if err != nil {
		testproc.Unavailable(t, "needs a pseudo-terminal: "+err.Error())
	}
	defer terminal.Close()
	screen, _ := io.ReadAll(terminal)
	if err := cmd.Wait(); err != nil || string(screen) != `rm '\x1b[2J'`+"\r\n" {
		t.Errorf("got %q, %v", screen, err)
	}
}

func TestProgressOnATerminal(t *testing.T) {
	t.Parallel()
	for _, noColor := range []string{"", "1"} {
		cmd := exec.Command("bossworker", "run", "-j1", ":::", "true", "false", untilGo+"; echo last")
		cmd.Dir, cmd.Env = t.TempDir(), append(cmd.Environ(), "TERM=xterm", "NO_COLOR="+noColor)
		terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 24, Cols: 100})
		if err != nil {
			testproc.Unavailable(t, "needs a pseudo-terminal: "+err.Error())
		}
		watchdog := time.AfterFunc(testproc.Limit, func() { _ = cmd.Process.Kill() })
		var screen string
		for buffer := make([]byte, 4096); err == nil; {
			var n int
			n, err = terminal.Read(buffer)
			screen += string(buffer[:n])
			if strings.Contains(screen, "2/3 done, 1 failed, 1 running") && strings.Contains(screen, "s: until [") {
				_ = os.WriteFile(cmd.Dir+"/go", nil, 0o600)
			}
		}
		watchdog.Stop()
		_ = terminal.Close()
		_ = cmd.Wait()
		erasedFirst, colored := strings.Contains(screen, "\x1b[K\r\x1b[Klast\r\n"), strings.Contains(screen, "\x1b[31m")
		if !erasedFirst || colored != (noColor == "") || !strings.Contains(screen, "3 jobs in") {
			t.Errorf("NO_COLOR=%s: %q", noColor, screen)
		}
	}
}
