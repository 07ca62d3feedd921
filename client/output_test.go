package client_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

type textSpec struct {
	Text  string
	Times int
	Then  spec
}

var (
	writeText = client.Define("writeText", func(ctx context.Context, s textSpec) (jobReport, error) {
		job := client.Job(ctx)
		for range s.Times {
			if _, err := io.WriteString(job.Stdout, s.Text); err != nil {
				return jobReport{}, err
			}
		}
		fmt.Fprint(job.Stderr, "done")
		return runSpec(ctx, s.Then)
	})

	// shell runs its input's Text, which should print the pids of what it starts.
	shell = client.Define("shell", func(ctx context.Context, s textSpec) (jobReport, error) {
		cmd := client.Command(ctx, "sh", "-c", s.Text)
		cmd.Stdout = client.Job(ctx).Stdout
		if err := cmd.Run(); err != nil {
			return jobReport{}, err
		}
		return runSpec(ctx, s.Then)
	})
)

func TestOutputSurvivesWhateverFollowsIt(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 2, Timeout: time.Second})
	var texts []textSpec
	for _, fault := range []string{"", "fail", "kill", "spin", "stop"} {
		texts = append(texts, textSpec{Text: "<" + fault + "\xff>", Times: 100, Then: spec{Fault: fault}})
	}
	var stdout, stderr [5]string
	_, err := writeText.OnOutput(func(s textSpec, o client.Output) {
		equal(t, "input", s, texts[o.Index])
		if o.Stderr {
			stderr[o.Index] += string(o.Data)
		} else {
			stdout[o.Index] += string(o.Data)
		}
	}).Map(t.Context(), pool, texts)
	equal(t, "four of five were not ok", strings.HasPrefix(fmt.Sprint(err), "4 of 5"), true)
	for i, s := range texts {
		equal(t, "stdout", stdout[i], strings.Repeat(s.Text, s.Times))
		equal(t, "stderr", stderr[i], "done")
	}
}

func TestSlowReaderOfOutputHoldsOnlyItsOwnJob(t *testing.T) {
	t.Parallel()
	const size, times = 100_000, 300
	s, pool := newFixture(t), start(t, client.Config{Workers: 1})
	shared := writeText.With(client.Options{PerWorker: 2})
	var received atomic.Int64
	blocked, release := make(chan struct{}), make(chan struct{})
	loud := shared.OnOutput(func(_ textSpec, o client.Output) {
		if received.Add(int64(len(o.Data))) == int64(len(o.Data)) {
			close(blocked)
			<-release
		}
	}).Submit(t.Context(), pool, textSpec{strings.Repeat("x", size), times, s.spec("finished", "")})
	<-blocked
	value(t, shared.OnOutput(func(textSpec, client.Output) {}).Submit(t.Context(), pool, textSpec{Text: strings.Repeat("y", size), Times: times}))
	equal(t, "jobs that got past their output", s.order(), "")
	close(release)
	value(t, loud)
	equal(t, "bytes", received.Load(), int64(size*times+len("done")))
}

func TestCloseCallsNoJobOKWhoseOutputItDropped(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 1})
	stuck := writeText.OnOutput(func(textSpec, client.Output) { <-t.Context().Done() }).Submit(t.Context(), pool, textSpec{Text: "a", Times: 3})
	value(t, square.Submit(t.Context(), pool, 1)) // so the first job has ended
	must(t, pool.Close())
	ended(t, failure(t, stuck), client.StatusCancelled, "output still unread", client.ErrClosed)
}

// startShell runs a shell line that prints n pids, and returns them with its future.
func startShell(ctx context.Context, t *testing.T, pool *client.Pool, line string, then spec, n int) ([]int, *client.Future[jobReport]) {
	t.Helper()
	var text lockedBuffer
	f := shell.OnOutput(func(_ textSpec, o client.Output) { _, _ = text.Write(o.Data) }).Submit(ctx, pool, textSpec{Text: line, Then: then})
	testproc.Until(t, "the pids", func() bool { return strings.Count(text.String(), "\n") == n })
	return pidsIn(t, text.String()), f
}

func pidsIn(t *testing.T, text string) []int {
	t.Helper()
	var pids []int
	for word := range strings.FieldsSeq(text) {
		pid, err := strconv.Atoi(word)
		must(t, err)
		pids = append(pids, pid)
	}
	return pids
}

// threeChildren starts one child of each kind that must not survive: plain, detached, and
// without its environment.
const threeChildren = `sleep 300 >/dev/null & echo $!; setsid sleep 300 >/dev/null & echo $!; env -i sleep 300 >/dev/null & echo $!`

func needLinux(t *testing.T) {
	t.Helper()
	if _, err := os.Stat("/proc/self/environ"); err != nil {
		t.Skip("detached processes are found only through /proc")
	}
}

func TestCommandDiesWithItsJob(t *testing.T) {
	t.Parallel()
	needLinux(t)
	pool := start(t, client.Config{Workers: 1, Grace: time.Hour})
	ctx, cancel := context.WithCancel(t.Context())
	pids, f := startShell(ctx, t, pool, threeChildren+"; wait", spec{}, 3)
	cancel()
	ended(t, failure(t, f), client.StatusCancelled, "canceled")
	testproc.AwaitDeath(t, pids...)

	for fault, status := range map[string]client.Status{"fail": client.StatusFailed, "kill": client.StatusCrashed} {
		pids, f = startShell(t.Context(), t, pool, threeChildren, spec{Fault: fault}, 3)
		ended(t, failure(t, f), status, "")
		testproc.AwaitDeath(t, pids...)
	}
}

func TestSubprocessThatHoldsStdoutDelaysNoTimeout(t *testing.T) {
	t.Parallel()
	needLinux(t)
	pool := start(t, client.Config{Workers: 1, Timeout: time.Second, Grace: time.Hour})
	worker := stats(t, pool).Workers[0].PID
	pids, f := startShell(t.Context(), t, pool, "setsid sleep 300 & echo $!", spec{}, 1)
	ended(t, failure(t, f), client.StatusTimeout, "timed out")
	testproc.AwaitDeath(t, pids...)
	equal(t, "worker", value(t, probe.Submit(t.Context(), pool, spec{})).PID, worker)
}

func TestDaemonOfASuccessfulCommandIsSparedOnlyByShutdown(t *testing.T) {
	t.Parallel()
	needLinux(t)
	for _, orderly := range []bool{true, false} {
		pool := start(t, client.Config{Workers: 1})
		pids, f := startShell(t.Context(), t, pool, "sleep 300 >/dev/null & echo $!", spec{}, 1)
		value(t, f)
		if orderly {
			must(t, pool.Shutdown(t.Context()))
		}
		must(t, pool.Close())
		if equal(t, "the daemon is alive", testproc.Alive(t, pids[0]), orderly); orderly {
			signal(t, syscall.SIGKILL, pids...)
		}
	}
}

func TestCommandsInheritNothingOfOurs(t *testing.T) {
	t.Parallel()
	needLinux(t)
	var text lockedBuffer
	line := `env | grep -E '^(PLUGIN_|BOSSWORKER_(ROLE|PLUGIN))'; ls /proc/self/fd | grep -x '[0-9]'; grep SigIgn /proc/$$/status; cat`
	value(t, shell.OnOutput(func(_ textSpec, o client.Output) { _, _ = text.Write(o.Data) }).Submit(t.Context(), start(t, client.Config{Workers: 1}), textSpec{Text: line}))
	words := strings.Fields(text.String())
	ignored, err := strconv.ParseUint(words[len(words)-1], 16, 64)
	must(t, err)
	equal(t, "variables and descriptors", strings.Join(words[:len(words)-1], " "), "0 1 2 3 SigIgn:") // 3 is the directory that ls reads
	equal(t, "SIGTERM or SIGINT ignored", ignored&(1<<(syscall.SIGTERM-1)|1<<(syscall.SIGINT-1)), 0)
}
