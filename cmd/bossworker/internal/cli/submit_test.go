package cli

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/command"
	"github.com/bossworker/bossworker/test/daemontest"
	"github.com/bossworker/bossworker/test/testproc"
)

// shell runs a line in the clients' directory, with the daemon as the usual one, and
// returns its stdout followed by its stderr.
func (s *server) shell(status int, line string) string {
	s.Helper()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(s.Context(), "sh", "-c", line)
	cmd.Dir, cmd.Env = s.home, append(os.Environ(), "BOSSWORKER_SOCKET="+s.socket)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	_ = cmd.Run()
	if got := cmd.ProcessState.ExitCode(); got != status {
		s.Fatalf("%s\nexit status %d, want %d\n%.1000s%s", line, got, status, &stdout, &stderr)
	}
	return stdout.String() + stderr.String()
}

func (s *server) write(name, content string) {
	s.must(os.WriteFile(filepath.Join(s.home, name), []byte(content), 0o600))
}

func TestSubmitAndWaitPrintsAllOutput(t *testing.T) {
	s := serve(t)
	daemontest.Equal(t, "checksum", s.shell(0, "bossworker submit --wait -q 'seq 4000000' | cksum"), s.shell(0, "seq 4000000 | cksum"))
}

func TestOutputGaps(t *testing.T) {
	piece := func(attempt int, offset int64, data string) client.Piece {
		return client.Piece{Attempt: attempt, Offset: offset, Data: []byte(data)}
	}
	for name, c := range map[string]struct {
		pieces []client.Piece
		want   int64
	}{
		"whole":                         {[]client.Piece{piece(1, 0, "ab"), piece(2, 2, "c")}, 0},
		"only an earlier attempt's":     {[]client.Piece{piece(1, 5, "ab"), piece(2, 7, "c")}, 0},
		"before a silent last attempt":  {[]client.Piece{piece(1, 5, "ab")}, 0},
		"the start":                     {[]client.Piece{piece(2, 5, "ab")}, 5},
		"the middle":                    {[]client.Piece{piece(2, 0, "ab"), piece(2, 6, "c")}, 4},
		"the end":                       {[]client.Piece{piece(2, 0, "ab"), piece(0, 9, "")}, 7},
		"all that the last attempt did": {[]client.Piece{piece(1, 0, "ab"), piece(1, 9, "")}, 7},
	} {
		var gaps outputGaps
		for _, p := range c.pieces {
			gaps.add(p)
		}
		daemontest.Equal(t, name, gaps.missing(2), fmt.Sprint(c.want))
	}
}

func TestAJobHasItsOwnGraceAndKeepsWhatItWritesInIt(t *testing.T) {
	s := serve(t, "--grace", "0")
	// The daemon's own grace would end the worker after half a second.
	s.expect(0, `1`, "", "submit", "--grace", "30", "trap 'sleep 0.8; echo saved; exit 3' TERM; echo begun; sleep 300 & wait")
	s.follow("1")
	s.expect(0, `^1 cancelled\n$`, "", "cancel", "1")
	s.expect(1, `^begun\nsaved\n`, "", "wait", "1")
}

func TestRunKeepsWhatAJobWritesAtItsTimeout(t *testing.T) {
	s := serve(t)
	for _, where := range []string{"", "--socket="} {
		patiently(t, 200*time.Millisecond, func(timeout time.Duration) bool {
			out := s.shell(1, fmt.Sprintf(`bossworker run %s --grace 20 --timeout %v "trap 'echo why' TERM; touch {}; sleep 300 & wait" ::: trapped%[1]s`, where, timeout))
			if _, err := os.Stat(filepath.Join(s.home, "trapped"+where)); err != nil {
				return false
			}
			if !strings.HasPrefix(out, "why\ntimeout: ") {
				t.Errorf("run %s printed %q", where, out)
			}
			return true
		})
	}
}

func TestAJobInheritsFromItsSubmitter(t *testing.T) {
	s := serve(t)
	caller, probe := "umask 077; ulimit -St 600; nice -n 7", "umask; ulimit -St; nice"
	if runtime.GOOS == "linux" {
		testproc.Need(t, "taskset", "ionice")
		caller = `ulimit -Sn 200; ` + caller + ` ionice -c3 taskset -c "$(sed -n 's/Cpus_allowed_list:.\([0-9]*\).*/\1/p' /proc/self/status)"`
		probe += "; ulimit -Sn; ionice; grep Cpus_allowed_list /proc/self/status"
	}
	want := s.shell(0, fmt.Sprintf("%s sh -c '%s'", caller, probe))
	daemontest.Equal(t, "submit", s.shell(0, fmt.Sprintf("%s bossworker submit --wait -q '%s'", caller, probe)), want)
	daemontest.Equal(t, "run --socket", s.shell(0, fmt.Sprintf("%s bossworker run --socket= -q ::: '%s'", caller, probe)), want)
	daemontest.Equal(t, "run", s.shell(0, fmt.Sprintf("%s bossworker run -q ::: '%s'", caller, probe)), want)
	daemontest.Equal(t, "a later job", s.shell(0, fmt.Sprintf("bossworker submit --wait -q '%s'", probe)), s.shell(0, probe))
}

func TestSubmitRunsALineInTheShellThatItWasWrittenFor(t *testing.T) {
	testproc.Need(t, "bash")
	s := serve(t)
	s.expect(1, `1 failed`, "", "submit", "--wait", "false &>/dev/null && echo went on")
}

// The first release stored the whole job as a private input, and its line as the label.
func TestACommandOfTheFirstReleaseRunsAsSubmitted(t *testing.T) {
	s := serve(t)
	job := map[string]any{
		"Argv": []string{"/bin/sh", "-c", "echo $X {} $PWD"}, "Dir": "/", "Env": []string{"X=old"}, "AddedEnv": nil,
		"Grace": 1_000_000_000, "MaxMemory": 0, "Refusal": "",
	}
	filing := client.Filing{Label: "echo $X {} $PWD", Private: true}
	_, err := client.Remote[any, any](command.TaskName).Enqueue(t.Context(), daemontest.Dial(t, s.socket), filing, job)
	s.must(err)
	s.expect(0, `"input":"echo \$X \{\} \$PWD".*"stdout":"old \{\} /\\n"`, "", "wait", "--json")
	s.expect(2, `input`, "", "retry", "1")
}

func TestSubmitABatch(t *testing.T) {
	s := serve(t)
	s.expect(0, `^1\n2\n$`, "", "submit", "--label", "two", "echo {#} {.}", ":::", "a b.txt", "$(c).txt")
	s.expect(0, `^1 a b\n2 \$\(c\)\n$`, "", "wait", "-kq", "--label", "two")
	s.expect(0, `^x-1\ny-2\n$`, "name,n\nx,1\ny,2\n", "submit", "--wait", "-q", "--csv", "-a", "-", "echo", "{name}-{n}")
	s.expect(0, `^\{\} a\n$`, "", "submit", "--wait", "-q", "echo", "{}", "a")
	s.expect(0, `^\{\} ::: a\nbossworker: ":::" is text`, "", "submit", "--wait", "-q", "--", "echo", "{}", ":::", "a")
	s.expect(2, `^bossworker: nothing was submitted: .*line 2`, "a\nb\x00\n", "submit", "-a", "-", "echo")
	s.expect(2, `^bossworker: nothing was submitted: job 2 \(x\)`, "", "submit", "echo $(({} * 2))", ":::", "1", "x")
	s.expect(2, `--null is for a command with inputs`, "", "submit", "-0", "echo")
	s.expect(0, `^bossworker: there are no inputs`, "", "submit", "-a", "-", "echo")
	s.expect(0, `^7\n$`, "", "submit", "true")
	s.expect(1, `killed for using more than 1MiB`, "", "submit", "--wait", "--max-memory", "1M", `x=$(seq 1000000); sleep 300; echo "$x"`)
}

func TestSubmitAfter(t *testing.T) {
	s := serve(t)
	s.expect(0, `^1\n$`, "", "submit", untilGo+"; test -e mended")
	s.expect(0, `^2\n$`, "", "submit", "--after", "1", "echo second")
	s.expect(0, `^3\n$`, "", "submit", "--after-end", "1-2", "echo anyway")
	s.expect(0, `2 blocked\n.*\n2 +blocked +job 1 .*\n3 +blocked +jobs 1-2 `, "", "status")
	s.open()
	s.expect(1, `^anyway\n.*1 ok, 1 failed, 1 skipped`, "", "wait", "-k")
	s.expect(0, `status +skipped\nerror .*job 1`, "", "status", "2")
	s.write("mended", "")
	s.expect(0, `^retried 2 jobs: 1-2\n$`, "", "retry", "--status", "failed")
	s.expect(0, `^second\n$`, "", "wait", "-q", "1-2")
	s.expect(2, `job 9 was never submitted`, "", "submit", "--after", "9", "true")
	s.expect(2, `the job's id is empty`, "", "submit", "--after", "", "true")
}

func TestSubmitAGraph(t *testing.T) {
	s := serve(t, "-j2")
	s.write("graph", `{"name": "pack", "command": ["cat", "built", "tested"], "after": ["build", "test"]}
{"name": "test", "command": "test -e built && echo tested > tested", "after": ["build"], "label": "slow", "priority": 3}
{"name": "build", "command": "echo built > built"}
{"name": "hang", "command": "sleep 300", "timeout": 0.05}
{"name": "tidy", "command": ["true"], "after_end": "hang"}
`)
	s.expect(0, `^\{"id":3,"name":"pack"\}\n\{"id":2,"name":"test"\}\n\{"id":1,"name":"build"\}\n`, "", "submit", "--json", "--label", "all", "--graph", "graph")
	s.expect(1, `^built\ntested\ntimeout: .*job 4: hang\n5 jobs .*: 4 ok, 1 timeout`, "", "wait")
	s.expect(0, `^\{"id":2,.*"label":"slow","name":"test".*"priority":3,[^\n]*\n$`, "", "status", "--json", "--label", "slow")
	const ok = `{"name": "a", "command": "true"}` + "\n"
	s.expect(2, `nothing was submitted: line 2: the name "a"`, ok+ok, "submit", "--graph", "-")
	s.expect(2, `line 2: a job has no member "afer", only name, command, after`, ok+`{"command": "true", "afer": "a"}`, "submit", "--graph", "-")
	s.expect(2, `line 2: "timeout": want seconds`, ok+`{"command": "true", "timeout": "soon"}`, "submit", "--graph", "-")
	s.expect(0, `^6\n$`, "", "submit", "true")
}

func TestSubmitAtATime(t *testing.T) {
	s := serve(t)
	s.expect(0, `^1\nbossworker: to start at Sat 2191-04-30 02:00:00 UTC, in \d+h`, "", "submit", "--at", "2191-04-30 02:00 UTC", "true")
	s.expect(2, `ambiguous`, "", "submit", "--at", "04/05/2191", "true")
	s.expect(2, `is in the past`, "", "submit", "--at", "2001-01-01 02:00", "true")
	begin := time.Now()
	s.expect(0, `^late\n`, "", "submit", "--wait", "--in", "0.3", "echo late")
	if waited := time.Since(begin); waited < 300*time.Millisecond {
		t.Errorf("the job had ended after %v", waited)
	}
	s.expect(0, `stopped the daemon`, "", "stop")
	s.exit(0)
	s.start()
	s.expect(0, `status +scheduled\nwaits for +2191-04-(29|30)`, "", "status", "1")
}

func TestSubmitWithNeedsAndKeys(t *testing.T) {
	s := serve(t, "-j3", "--gpu-ids", "7,8", "--memory-budget", "4G")
	s.expect(0, `^7,8\n$`, "", "submit", "--wait", "-q", "--gpus", "2", "echo $CUDA_VISIBLE_DEVICES")
	s.expect(0, `^[78]\n$`, `{"command": "echo $CUDA_VISIBLE_DEVICES", "gpus": 1}`, "submit", "--wait", "-q", "--graph", "-")
	s.expect(2, `memory`, "", "submit", "--memory", "{}G", "true", ":::", "1", "5")
	s.expect(2, `CPUs`, "1", "submit", "--cpus", "4", "--task", "daemontest.double")
	s.expect(2, `--key-by`, "", "submit", "--key-by", "{}", "--per-key", "1", "true")
	// Two jobs with one key would meet in mkdir.
	s.expect(0, `4 ok`, "", "submit", "--wait", "--key-by", "{}", "--per-key", "1", "mkdir {} && sleep 0.05 && rmdir {}", ":::", "a", "a", "b", "a")
	s.expect(1, `1 timeout`, "", "submit", "--wait", "--stall-timeout", "0.05", "sleep 300")
	s.expect(0, `"cpu_ms":[1-9]`, "", "submit", "--wait", "--json", "seq 3000000 > /dev/null")
	s.expect(0, `\nused +\S+ of CPU`, "", "status", "8")
}

func TestSubmitRefusesWordsThatAreMeantForAShell(t *testing.T) {
	s := serve(t)
	s.expect(2, `^bossworker: several command words meet no shell, so '&&'`, "", "submit", "rm", "-f", "x", "&&", "touch", "keep")
	s.expect(2, `meet no shell`, "", "submit", "--", "sort", "x", ">", "y")
	s.expect(0, `^a && \{\}\n$`, "", "submit", "--wait", "-q", "--pass-operators", "echo", "a", "&&", "{}")
	s.expect(0, `^$`, "", "submit", "--wait", "-q", "cut", "-d", "|", "-f1")
	s.expect(0, `^a && b\n$`, `{"command": ["echo", "a", "&&", "b"]}`, "submit", "--wait", "-q", "--graph", "-")
}
