package cli

import (
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bossworker/bossworker/test/daemontest"
	"github.com/bossworker/bossworker/test/testproc"
)

// A server is a running `bossworker serve`. Its clients run in a directory of their own.
type server struct {
	*running
	socket, home string
	flags        []string
}

func serve(t *testing.T, flags ...string) *server {
	t.Helper()
	t.Parallel()
	s := &server{running: &running{T: t}, socket: daemontest.Socket(t), home: t.TempDir()}
	s.flags = append([]string{"serve", "--socket", s.socket, "--state", t.TempDir(), "-j1"}, flags...)
	s.start()
	return s
}

func (s *server) start() {
	s.Helper()
	s.running = launch(s.T, s.flags...)
	s.awaitLog("msg=listening")
}

func (s *server) awaitLog(text string) {
	s.Helper()
	testproc.Until(s, text, func() bool { return strings.Contains(s.file("stderr"), text) })
}

// begin starts a client command.
func (s *server) begin(name string, args ...string) *running {
	s.Helper()
	return launchIn(s.T, s.home, append([]string{name, "--socket", s.socket}, args...)...)
}

// expect runs a client command, and checks its exit status and that its stdout,
// followed by its stderr, matches a pattern.
func (s *server) expect(status int, pattern, stdin, name string, args ...string) {
	s.Helper()
	r := s.begin(name, args...)
	_, _ = io.WriteString(r.stdin, stdin) // it may have refused already
	_ = r.stdin.Close()
	if got := r.exit(status) + r.file("stderr"); !regexp.MustCompile("(?s)" + pattern).MatchString(got) {
		s.Errorf("%s %q printed\n%.2000s\nwhich does not match %s", name, args, got, pattern)
	}
}

func (s *server) open() { s.must(os.WriteFile(filepath.Join(s.home, "go"), nil, 0o600)) }

// follow returns the first line that a job writes.
func (s *server) follow(id string) string { return s.begin("logs", "-f", id).line() }

func TestSubmitAndWait(t *testing.T) {
	s := serve(t)
	s.expect(0, `^1\n$`, "", "submit", "--", "sh", "-c", "true && echo ok")
	s.expect(0, `^ok\n1 job in .*: 1 ok\n$`, "", "wait", "1")
	s.expect(0, `^<a b><><\$HOME><--json>$`, "", "submit", "--wait", "-q", "printf", "<%s>", "a b", "", "$HOME", "--json")
	s.expect(0, `^\{"id":3\}\n$`, "", "submit", "--json", "echo out; echo err >&2; exit 7")
	s.expect(1, `^out\nerr\nfailed: exit status 7\n  job 3: echo out`, "", "wait", "3")
	s.expect(1, `"status":"failed".*"id":3,"task":"command","exit_code":7,"signal":null,"stdout":"out\\n","stderr":"err\\n"`, "", "wait", "--json", "3")
	s.expect(1, `^ok\n<a b>.*3 jobs in .*: 2 ok, 1 failed`, "", "wait", "-k")
	s.expect(0, `^0 jobs`, "", "wait", "--unfinished")
	s.expect(1, `timeout: timed out after 50ms`, "", "submit", "--wait", "--timeout", "0.05", "sleep", "300")
	s.expect(1, `"exit_code":127`, "", "submit", "--wait", "--json", "no-such-program", "x")

	const twice = "if [ -e tried ]; then echo second; else echo first; touch tried; exit 1; fi"
	s.expect(0, `^second\n$`, "", "submit", "--wait", "-q", "--attempts", "2", "--key", "k", twice)
	s.expect(0, `^first\nsecond\n$`, "", "logs", "6")
	s.expect(0, `^6\nbossworker: nothing was submitted: the key is that of job 6\n$`, "", "submit", "--key", "k", twice)
	s.expect(1, `1 failed`, "", "submit", "--wait", "--key", "bad", "false")
	s.expect(0, `^7\n.*nothing was submitted: .* job 7, which ended as failed; .bossworker retry 7`, "", "submit", "-q", "--key", "bad", "true")

	s.expect(2, `job 99 was never submitted`, "", "wait", "1", "99")
	s.expect(2, `the job's id is empty`, "", "wait", "")
	s.expect(2, `"9-5" is neither`, "", "cancel", "9-5")
	s.expect(2, `either a command or --task`, "", "submit")
	s.expect(2, `--key is empty`, "", "submit", "--key", "", "true")
}

func TestJobHasItsSubmittersDirectoryAndEnvironment(t *testing.T) {
	s := serve(t)
	submit := exec.Command("bossworker", "submit", `echo "$SECRET" > here; `+untilGo)
	submit.Dir, submit.Env = s.home, append(os.Environ(), "SECRET=hunter2", "BOSSWORKER_SOCKET="+s.socket)
	s.must(submit.Run())
	shown := func() (all string) {
		for _, args := range [][]string{{}, {"--json"}, {"1"}, {"--json", "1"}} {
			all += s.begin("status", args...).exit(0)
		}
		return all + s.file("stderr")
	}
	before := shown()
	s.open()
	s.expect(0, `^hunter2\n$`, "", "submit", "--wait", "-q", "cat here")
	if all := before + shown(); strings.Contains(all, "hunter2") {
		t.Errorf("the environment is shown:\n%s", all)
	}
	if out, _ := exec.Command("grep", "-r", "SECRET=hunter2", s.flags[4]).CombinedOutput(); len(out) > 0 {
		t.Errorf("the environment is still on disk: %s", out)
	}
}

func TestStatusLogsAndCancel(t *testing.T) {
	s := serve(t, "--max-output", "1K")
	s.expect(0, `1`, "", "submit", "echo $$; exec sleep 300")
	s.expect(0, `2`, "", "submit", "echo", "\x1b[2J")
	s.expect(0, `3`, "", "submit", "--priority", "1", "seq 100000")
	pid, err := strconv.Atoi(s.follow("1"))
	s.must(err)
	s.expect(0, `1 busy of 1.*2 queued, 1 running.*\n1 +running .*\n2 +queued .*echo '\\x1b\[2J'\n3 +queued`, "", "status")
	s.expect(0, `"queued":2,"running":1.*"jobs":\[\{"id":1,[^{]*\{"id":3,`, "", "status", "--json", "-n1")
	s.expect(124, `stopped: the deadline passed`, "", "wait", "--deadline", "0.05")
	watch := s.begin("status", "--watch", "--json", "1")
	if line := watch.line(); !strings.Contains(line, `"status":"running"`) {
		t.Errorf("--watch began with %s", line)
	}
	s.expect(0, `^2 skipped\n$`, "", "cancel", "2")
	s.expect(0, `"status":"cancelled","error":"cancelled on request"`, "", "cancel", "--json", "1")
	testproc.AwaitDeath(t, pid)
	if rest := watch.exit(0); !strings.Contains(rest, `"status":"cancelled"`) {
		t.Errorf("--watch ended with %s", rest)
	}
	s.expect(1, `100000\n.*bytes of job 3's output were dropped`, "", "wait", "3")
	s.expect(1, `"status":"ok".*"dropped_bytes":\d+`, "", "wait", "--json", "3")
	s.expect(1, `100000\n.*bytes of job 3's output were dropped`, "", "logs", "3")
	s.expect(0, `^99999\n100000\n$`, "", "logs", "-n2", "3")
	s.expect(0, `^\{"id":1,"attempt":1,"stream":"stdout","offset":0,"data":"\d+\\n"\}\n$`, "", "logs", "--json", "1")
}

func TestKillOfServeLeavesNoJobRunningAndLosesNone(t *testing.T) {
	s := serve(t)
	s.expect(0, `1`, "", "submit", "sleep 300 & echo $!; wait")
	s.expect(0, `2`, "", "submit", "echo queued")
	follower := s.begin("logs", "-f", "1")
	pid := follower.pids(1)[0]
	waiting := s.begin("wait", "2")
	impatient := launch(t, "wait", "--socket", s.socket, "--reconnect", "0.05", "2")
	observer := daemontest.Dial(t, s.socket)
	s.must(follower.cmd.Process.Kill())
	_ = follower.cmd.Wait()
	testproc.Until(t, "both to connect", func() bool { return daemontest.Status(t, observer).Clients == 3 })
	s.must(s.cmd.Process.Kill())
	testproc.AwaitDeath(t, pid)
	impatient.exit(2)
	s.start()
	daemontest.Equal(t, "what wait printed after the restart", waiting.exit(0), "queued\n")
	s.expect(1, `queued\ncrashed: .*may have run`, "", "wait")
}

func TestSIGTERMDrainsForAStatedTime(t *testing.T) {
	s := serve(t)
	s.expect(0, `1`, "", "submit", "echo begun; "+untilGo)
	s.expect(0, `2`, "", "submit", "echo begun; sleep 300")
	s.follow("1")
	s.must(s.cmd.Process.Signal(syscall.SIGTERM))
	s.awaitLog("stopping")
	// The log is written just before the boss is told.
	testproc.Until(t, "the drain", func() bool { return daemontest.Health(t, s.socket) == "NOT_SERVING" })
	s.open()
	s.exit(0)

	s.flags = append(s.flags, "--drain", "0.05")
	s.start()
	s.follow("2")
	s.must(s.cmd.Process.Signal(syscall.SIGTERM))
	s.exit(0)
	s.expectStderr("after killing the jobs")
	s.expect(2, "no daemon is listening on .* start one with `bossworker serve --socket", "", "status")
	s.start()
	s.expect(1, `: 1 ok, 1 crashed`, "", "wait")
}

func TestRunThroughTheDaemon(t *testing.T) {
	s := serve(t, "-j2")
	s.expect(0, `^a\nb\nc\n$`, "a\nb\nc\n", "run", "-kq", "echo {} | tee {}.txt")
	s.expect(0, `^b\n$`, "", "run", "-q", "cat", ":::", "b.txt")
	s.expect(1, `1 failed, 2 skipped`, "", "run", "-j1", "--fail-fast", "exit {}", ":::", "1", "0", "0")
	s.expect(124, `the deadline passed`, "", "run", "--deadline", "0.05", "sleep", ":::", "300")
	r := s.begin("run", "--line-buffer", "echo $$; exec sleep {}", ":::", "300")
	pids := r.pids(1)
	s.must(r.cmd.Process.Kill())
	testproc.AwaitDeath(t, pids...)
	r = launch(t, "run", "--socket", s.socket+"x", "echo", ":::", "a")
	r.exit(2)
	r.expectStderr("start one with `bossworker serve --socket " + s.socket + "x`")
}

func TestNoFlagIsNeeded(t *testing.T) {
	t.Parallel()
	home, run := filepath.Dir(daemontest.Socket(t)), filepath.Dir(daemontest.Socket(t))
	manager, err := net.ListenPacket("unixgram", filepath.Join(run, "notify"))
	daemontest.Must(t, err)
	defer func() { _ = manager.Close() }()
	with := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), "bossworker", args...)
		cmd.Env = append(os.Environ(), "HOME="+home, "XDG_STATE_HOME=", "XDG_RUNTIME_DIR="+run, "BOSSWORKER_SOCKET=", "NOTIFY_SOCKET="+manager.LocalAddr().String())
		return cmd
	}
	daemon := with("serve")
	daemontest.Must(t, daemon.Start())
	t.Cleanup(func() { _ = daemon.Wait() })
	state := make([]byte, 64)
	daemontest.Must(t, manager.SetDeadline(time.Now().Add(testproc.Limit)))
	n, _, err := manager.ReadFrom(state)
	daemontest.Must(t, err)
	daemontest.Equal(t, "what systemd hears", string(state[:n]), "READY=1")
	out, err := with("submit", "--wait", "echo", "hello").Output()
	daemontest.Equal(t, "result", []any{string(out), err}, "[hello\n <nil>]")
	for _, dir := range []string{filepath.Join(home, ".local/state/bossworker"), filepath.Join(run, "bossworker")} {
		info, err := os.Stat(dir)
		daemontest.Must(t, err)
		daemontest.Equal(t, dir, info.Mode(), "drwx------")
	}
}

func TestMetrics(t *testing.T) {
	s := serve(t, "--metrics", "127.0.0.1:0")
	s.expect(1, ``, "", "submit", "--wait", "false")
	s.expect(0, ``, "", "run", "true", ":::", "a", "b")
	_, address, _ := strings.Cut(s.file("stderr"), "metrics=")
	response, err := http.Get("http://" + strings.TrimSpace(address) + "/metrics")
	s.must(err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	s.must(err)
	for _, want := range []string{`jobs_ended_total{status="ok"} 2`, `jobs_ended_total{status="failed"} 1`, `results_kept{status="ok"} 0`, "workers 1", "jobs_queued 0"} {
		if !strings.Contains(string(page), "\nbossworker_"+want+"\n") {
			t.Errorf("the metrics lack %s:\n%s", want, page)
		}
	}
}
