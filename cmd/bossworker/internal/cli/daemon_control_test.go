package cli

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/daemontest"
	_ "github.com/bossworker/bossworker/test/seeded"
	"github.com/bossworker/bossworker/test/testproc"
)

func TestPauseResumeAndPriority(t *testing.T) {
	s := serve(t)
	s.expect(0, `^paused the queue\n$`, "", "pause")
	s.expect(0, `^1\n2\n3\n4\n$`, "", "submit", "--label", "l", "echo {} >> order", ":::", "a", "b", "c", "d")
	s.expect(0, `^\{"changed":\[2\],"unchanged":\[\]\}\n$`, "", "pause", "--json", "2")
	s.expect(0, `^prioritized 1 job: 1\n$`, "", "priority", "-5", "1")
	s.expect(0, `^prioritized 1 job: 4\n$`, "", "priority", "7", "4")
	s.expect(0, `3 queued, 0 running, 1 paused\n.*labels +l: 0 of 4 done\nPAUSED .*\n1 +queued +-5 .*\n2 +paused `, "", "status")
	waiting := launch(t, "wait", "--socket", s.socket, "1")
	testproc.Until(t, "wait to say why", func() bool { return strings.Contains(waiting.file("stderr"), "the queue is paused") })
	s.expect(0, `^resumed the queue\n.*still paused one by one: 1 job`, "", "resume")
	s.expect(0, `3 ok`, "", "wait", "1", "3-4")
	s.expect(1, `^paused 0 jobs\n.*not paused, since already ended: job 1\n`, "", "pause", "1-2")
	s.expect(0, `^resumed 1 job: 2\n$`, "", "resume", "--status", "paused")
	s.expect(0, `4 ok`, "", "wait", "--all")
	daemontest.Equal(t, "order", s.shell(0, "cat order"), "d\nc\na\nb\n")
	s.expect(0, `l: 4 of 4 done \(4 ok\)`, "", "status")
	s.expect(0, `^ID .*\n4 +ok .*\nonly the latest 1 job; --all`, "", "status", "--label", "l", "-n1")
}

func TestNothingIsDoneWithoutASelection(t *testing.T) {
	s := serve(t)
	s.expect(0, `1 ok`, "", "submit", "--wait", "true")
	for _, args := range [][]string{{"cancel"}, {"remove"}, {"retry"}, {"priority", "1"}} {
		s.expect(2, `nothing was done: give the ids`, "", args[0], args[1:]...)
	}
	s.expect(2, `the label is empty`, "", "remove", "--label", "")
	s.expect(2, `the job's id is empty`, "", "pause", "")
	s.expect(2, `no job has the label "typo"`, "", "wait", "--label", "typo")
	s.expect(2, `want some of`, "", "remove", "--status", "faild")
	s.expect(2, `takes no arguments`, "", "stop", "1")
	s.expect(0, `1 ok`, "", "wait", "1")
}

func TestRetryGetsItsCallersEnvironment(t *testing.T) {
	s := serve(t)
	s.shell(1, `umask 077; NAMED=1 OTHER=old bossworker submit --wait --key k 'echo $NAMED $(printenv OTHER) $(umask) $(cat file); exit 1'`)
	daemontest.Refused(t, fmt.Errorf("%s", s.shell(2, `NAMED=2 bossworker retry 1`)), "job 1 uses $NAMED, which was different")
	s.write("file", "here")
	s.shell(0, `cd / && umask 022 && NAMED=1 OTHER=new bossworker retry 1`)
	s.expect(1, `^1 new 0077 here\n`, "", "wait", "1")
	s.expect(0, `^1 new 0077 here\n$`, "", "logs", "1")
	s.expect(0, `retries +1\n`, "", "status", "1")
}

func TestRemove(t *testing.T) {
	s := serve(t)
	s.expect(0, `1 ok`, "", "submit", "--wait", "--key", "k", "echo old")
	s.expect(0, `^2\n$`, "", "submit", "echo begun; "+untilGo)
	s.expect(0, `^3\n$`, "", "submit", "touch ran")
	s.follow("2")
	s.expect(1, `not retried, since not yet ended: job 2`, "", "retry", "2")
	s.expect(1, `^removed 2 jobs: 1,3\n.*not removed, since still running .*: job 2\n`, "", "remove", "--all")
	s.expect(2, `job 1 .*removed`, "", "logs", "1")
	s.open()
	s.expect(0, `^new\n$`, "", "submit", "--wait", "-q", "--key", "k", "test -e ran || echo new")
}

func TestResizeAndStopLetRunningJobsFinish(t *testing.T) {
	s := serve(t)
	s.expect(0, `^1\n2\n3\n$`, "", "submit", "echo {}; "+untilGo, ":::", "a", "b", "c")
	s.follow("1")
	s.expect(0, `^resized to 2 workers\n$`, "", "resize", "2")
	s.follow("2")
	s.expect(0, `\n1 +running +0 +[-\d]+ [:\d]+ +\d+s +\S*`+filepath.Base(s.home)+` +echo a;`, "", "status")
	s.expect(0, `^\{"workers":1\}\n$`, "", "resize", "--json", "1")
	s.expect(2, `bossworker pause`, "", "resize", "0")
	stop := s.begin("stop")
	testproc.Until(t, "the drain", func() bool { return daemontest.Health(t, s.socket) == "NOT_SERVING" })
	s.open()
	stop.exit(0)
	s.exit(0)
	s.start()
	s.expect(0, `^a\nb\nc\n.*3 ok`, "", "wait", "-k", "--report", "report.html")
	if page := s.shell(0, "cat report.html"); !strings.Contains(page, "job 3: echo c") {
		t.Errorf("the report lacks job 3:\n%s", page[max(0, len(page)-2000):])
	}
}

func TestTheDaemonOutlivesItsTerminal(t *testing.T) {
	s := serve(t, "--drain", "0.01")
	s.expect(0, `1`, "", "submit", "echo begun; "+untilGo)
	s.follow("1")
	s.must(s.cmd.Process.Signal(syscall.SIGHUP))
	s.expect(0, `2`, "", "submit", "echo next")
	s.open()
	s.expect(0, `2 ok`, "", "wait")
}

func TestDetachWithFlagsBeforeTheCommand(t *testing.T) {
	t.Parallel()
	socket := daemontest.Socket(t)
	launch(t, "-j1", "serve", "--detach", "--socket", socket, "--state", t.TempDir()).exit(0)
	daemontest.Equal(t, "stop", launch(t, "stop", "--socket", socket).exit(0), "stopped the daemon\n")
}

func TestStatusCannotDriveATerminal(t *testing.T) {
	s := serve(t)
	s.expect(0, `1`, "", "submit", "--label", "\u009b\x1b", "--key", "\u009b", "true", "\u009b2J")
	for _, args := range []string{"status", "status --json", "status 1", "status --json 1", "status --all", "cancel --json 1"} {
		if out := s.shell(0, "bossworker "+args); strings.ContainsAny(out, "\u009b\x1b") || !strings.Contains(out, `\u009b`) {
			t.Errorf("%s printed %q", args, out)
		}
	}
}

func TestLogsOfSeveralJobsAndFollowingATail(t *testing.T) {
	s := serve(t)
	s.expect(0, `2 ok`, "", "submit", "--wait", "--label", "l", "seq", ":::", "2", "3")
	s.expect(0, `^==> job 1 <==\n2\n==> job 2 <==\n3\n$`, "", "logs", "-n1", "--label", "l")
	s.expect(0, `3`, "", "submit", "printf '1\\n2\\n3\\n'; "+untilGo+"; echo 4")
	s.follow("3")
	tail := s.begin("logs", "-f", "-n1", "3")
	tail.expectLine("3")
	s.open()
	daemontest.Equal(t, "the rest", tail.exit(0), "4\n")
}

func TestLogTailAgainstTheWholeText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tail := &logTail{lines: rapid.IntRange(0, 5).Draw(t, "lines")}
		whole := ""
		for _, data := range rapid.SliceOfN(rapid.StringMatching(`[a\n]{1,4}`), 1, 8).Draw(t, "pieces") {
			tail.add(client.Piece{Offset: int64(len(whole)), Data: []byte(data)})
			whole += data
		}
		lines := slices.Collect(strings.Lines(whole))
		want := strings.Join(lines[max(0, len(lines)-tail.lines):], "")
		if start := tail.start(); whole[start:] != want || start < tail.pieces[0].Offset {
			t.Fatalf("the tail begins at %d of %q, and its first piece at %d; want %q", start, whole, tail.pieces[0].Offset, want)
		}
	})
}

func TestWaitReportsAJobThatIsRemoved(t *testing.T) {
	s := serve(t)
	s.expect(0, `1 ok`, "", "submit", "--wait", "echo first")
	s.expect(0, `^2\n`, "", "submit", "--in", "1h", "true")
	waiting := launch(t, "wait", "--socket", s.socket)
	waiting.expectLine("first")
	s.expect(0, `removed 1 job`, "", "remove", "2")
	// It may see the job cancelled before it is deleted.
	_ = waiting.cmd.Wait()
	if out := waiting.file("stderr"); waiting.cmd.ProcessState.Success() || !regexp.MustCompile(`1 skipped|removed .*: job 2`).MatchString(out) {
		t.Errorf("wait ended with %v:\n%s", waiting.cmd.ProcessState, out)
	}
}

func TestWaitDoesNotTakeAnotherQueuesJobForItsOwn(t *testing.T) {
	s := serve(t)
	s.expect(0, `1 ok`, "", "submit", "--wait", "echo first")
	s.expect(0, `^2\n`, "", "submit", "--in", "1h", "true")
	waiting := launch(t, "wait", "--socket", s.socket)
	waiting.expectLine("first")
	s.must(waiting.cmd.Process.Signal(syscall.SIGSTOP))
	s.expect(0, `stopped`, "", "stop")
	s.exit(0)
	s.flags = append(s.flags, "--state", t.TempDir())
	s.start()
	s.expect(0, `2 ok`, "", "submit", "--wait", "echo", ":::", "a", "b")
	s.must(waiting.cmd.Process.Signal(syscall.SIGCONT))
	daemontest.Equal(t, "what wait printed", waiting.exit(2), "")
	waiting.expectStderr("another queue")
}
