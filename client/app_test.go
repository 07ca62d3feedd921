package client_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	ossignal "os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/client/testdata/whisper"
	"github.com/bossworker/bossworker/test/testproc"
)

// With this variable set, the test binary plays a whole application.
const appVariable = "CLIENT_TEST_APP"

// With this one too, the application only calls a library that has a private pool.
const importerVariable = "CLIENT_TEST_IMPORTER"

var (
	longLine = strings.Repeat("x", 1<<20) + "\n"
	jsonLine = `{"@message":1}` + "\n"

	printLines = client.Define("printLines", func(ctx context.Context, n int) (int, error) {
		fmt.Print(longLine)
		fmt.Fprint(os.Stderr, jsonLine, longLine)
		fmt.Fprintln(client.Job(ctx).Stdout, "through the job's stream")
		return n + 1, nil
	})
	// printDump prints what a Go program would that the handler ran and that crashed, and then its input.
	printDump = client.Define("printDump", func(_ context.Context, text string) (int, error) {
		return fmt.Fprint(os.Stderr, "fatal error: of a child\n\ngoroutine 1 gp=0x1 [running]:\n\ngoroutine 2 gp=0x2 [sleep]:\n", text)
	})
	fillStderr = client.Define("fillStderr", func(_ context.Context, n int) (int, error) { return os.Stderr.Write(make([]byte, n)) })
)

// More bytes than one pipe holds, and fewer than two.
const stderrBytes = 100 << 10

func init() {
	if os.Getenv(appVariable) == "printing" {
		fmt.Println("from init")
		fmt.Fprint(os.Stderr, jsonLine)
	}
}

func runApp() {
	app := os.Getenv(appVariable)
	if app == "" {
		return
	}
	ctx, dir := context.Background(), os.Getenv(appVariable+"_DIR")
	if os.Getenv(importerVariable) != "" {
		fmt.Println(whisper.Whisper(ctx, "Hello"))
		os.Exit(0)
	}
	terminated := make(chan os.Signal, 1)
	ossignal.Notify(terminated, syscall.SIGTERM)
	pool, err := client.Start(client.Config{Workers: 1})
	if err != nil {
		fmt.Println(err)
		os.Exit(0)
	}
	switch app {
	case "printing":
		fmt.Println(printLines.Map(ctx, pool, []int{1}))
		_ = pool.Shutdown(ctx)
	case "filling stderr":
		fmt.Println(fillStderr.Submit(ctx, pool, stderrBytes).Wait(ctx))
		fmt.Println(pool.Shutdown(ctx))
	case "dumping":
		_, err := printDump.Submit(ctx, pool, "after the dump\n").Wait(ctx)
		fmt.Println(err, pool.Reload(ctx, client.Config{Env: []string{"GOTRACEBACK=all"}}))
		_, _ = probe.Submit(ctx, pool, spec{Fault: "overflow"}).Wait(ctx) // it crashes
		_ = pool.Shutdown(ctx)
	case "parent":
		fmt.Println(shell.Submit(ctx, pool, textSpec{Text: threeChildren + "; echo $$; wait"}).Wait(ctx))
	case "draining":
		f := probe.Submit(ctx, pool, spec{Name: "a", Log: filepath.Join(dir, "log"), Gate: filepath.Join(dir, "gate-a")})
		<-terminated
		fmt.Println("draining")
		err := pool.Shutdown(ctx)
		out, jobErr := f.Wait(ctx)
		fmt.Println(err, out.Name, jobErr)
	case "late":
		defer func() {
			fmt.Println(recover())
			os.Exit(0)
		}()
		client.Define("late", runSpec)
	}
	if pool.Close() != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

// app returns a command for one of the applications above, with a temporary
// directory that is short enough to be used.
func app(t *testing.T, name string, s fixture) (cmd *exec.Cmd, tmp string) {
	t.Helper()
	tmp, err := os.MkdirTemp("/tmp", "t") //nolint:usetesting // t.TempDir is too long for a socket
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(tmp) })
	cmd = exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), appVariable+"="+name, appVariable+"_DIR="+s.dir, "TMPDIR="+tmp)
	return cmd, tmp
}

// launch starts an application, and returns a function that reads its next line.
func launch(t *testing.T, cmd *exec.Cmd) func() string {
	t.Helper()
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	lines := bufio.NewReader(stdout)
	return func() string {
		line, err := lines.ReadString('\n')
		if err != nil && err != io.EOF {
			t.Fatal(err)
		}
		return line
	}
}

func TestWhatInitAndHandlersPrintReachesTheApplication(t *testing.T) {
	t.Parallel()
	cmd, _ := app(t, "printing", newFixture(t))
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	must(t, cmd.Run())
	equal(t, "stdout is whole", stdout.String() == strings.Repeat("from init\n", 3)+longLine+"through the job's stream\n[2] <nil>\n", true)
	equal(t, "stderr is whole", stderr.String() == strings.Repeat(jsonLine, 4)+longLine, true)
}

func TestDumpIsCutOnlyIfItsWorkerCrashesWithoutGOTRACEBACK(t *testing.T) {
	t.Parallel()
	cmd, _ := app(t, "dumping", newFixture(t))
	cmd.Env = append(cmd.Env, "GOTRACEBACK=")
	out, err := cmd.CombinedOutput()
	must(t, err)
	for _, want := range []string{"<nil> <nil>\n", "goroutine 2 gp=0x2 [sleep]:\nafter the dump\n", "stack overflow", "client.Main()"} {
		if !strings.Contains(string(out), want) {
			t.Errorf("the output lacks %q:\n%.3000s", want, out)
		}
	}
}

func TestShutdownWaitsForASlowReaderOfStderr(t *testing.T) {
	t.Parallel()
	needLinux(t)
	cmd, _ := app(t, "filling stderr", newFixture(t))
	stderr, err := cmd.StderrPipe()
	must(t, err)
	line := launch(t, cmd)
	equal(t, "result", line(), fmt.Sprintln(stderrBytes, nil))
	time.Sleep(500 * time.Millisecond) // longer than a dead worker's stderr is waited for
	text, err := io.ReadAll(stderr)
	must(t, err)
	equal(t, "bytes on stderr", len(text), stderrBytes)
	equal(t, "Shutdown", line(), "<nil>\n")
}

func TestMistakesNameTheCure(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]string{"without Main": "make it the first line of main", "late": `Define("late") comes after client.Main`} {
		cmd, _ := app(t, name, newFixture(t))
		if out, err := cmd.Output(); err != nil || !strings.Contains(string(out), want) {
			t.Errorf("%s: %s, %v", name, out, err)
		}
	}
}

func TestPrivatePoolsNeedNothingOfTheirImporter(t *testing.T) {
	t.Parallel()
	needOwnWorkers(t)
	got, err := whisper.Whisper(t.Context(), "Hello")
	must(t, err)
	equal(t, "in an importer that has pools too", got, "psst, hello!")

	cmd, _ := app(t, "without Main", newFixture(t))
	cmd.Env = append(cmd.Env, importerVariable+"=1")
	out, err := cmd.Output()
	must(t, err)
	equal(t, "in one that never calls Main", string(out), "psst, hello! <nil>\n")
}

// refusals are the panics of declarations that are wrong, made before Main.
var refusals = []string{
	panicOf(func() { client.Define("square", runSpec) }, square),
	panicOf(func() {
		client.Define("lossy", func(context.Context, struct{ Inner struct{ secret int } }) (int, error) { return 0, nil })
	}, square),
}

// panicOf takes a task only so that it is initialised after that.
func panicOf(declare func(), _ client.Task[int, int]) (text string) {
	defer func() { text = fmt.Sprint(recover()) }()
	declare()
	return ""
}

func TestDefineRefuses(t *testing.T) {
	for i, want := range []string{"is called twice", "field Inner.secret: it is unexported"} {
		if !strings.Contains(refusals[i], want) {
			t.Errorf("got %q, want %q", refusals[i], want)
		}
	}
}

func TestNothingIsLeftAfterAKill(t *testing.T) {
	t.Parallel()
	needLinux(t)
	for _, c := range []struct{ victim, frozen, result string }{
		{"application", "", ""},
		{"application", "boss", ""},
		{"application", "worker", ""},
		{"boss", "", "shell: crashed: the boss died with signal SIGKILL"},
		{"boss", "worker", "the boss died"},
		{"worker", "", "shell: crashed: the worker died with signal SIGKILL"},
	} {
		cmd, tmp := app(t, "parent", newFixture(t))
		line := launch(t, cmd)
		below := pidsIn(t, line()+line()+line()+line())
		boss := testproc.Children(t, cmd.Process.Pid, "bossworker-boss")[0]
		pids := map[string]int{"application": cmd.Process.Pid, "boss": boss, "worker": testproc.Children(t, boss, "bossworker-worker")[0]}
		if c.frozen != "" {
			signal(t, syscall.SIGSTOP, pids[c.frozen])
		}
		signal(t, syscall.SIGKILL, pids[c.victim])
		if got := line(); !strings.Contains(got, c.result) {
			t.Errorf("%v: the application said %q", c, got)
		}
		testproc.AwaitDeath(t, append(below, pids["worker"], boss)...)
		left, err := os.ReadDir(tmp)
		must(t, err)
		equal(t, "files left", len(left), 0)
	}
}

func TestNothingIsLeftAfterAKillDuringTheStart(t *testing.T) {
	t.Parallel()
	needLinux(t)
	for range 10 {
		cmd, tmp := app(t, "draining", newFixture(t))
		empty := func() bool { left, err := os.ReadDir(tmp); return err == nil && len(left) == 0 }
		must(t, cmd.Start())
		// The directory lasts a few milliseconds, and a starved test may miss it.
		for limit := time.Now().Add(200 * time.Millisecond); empty() && time.Now().Before(limit); {
			runtime.Gosched()
		}
		must(t, cmd.Process.Kill())
		_ = cmd.Wait()
		testproc.Until(t, "the directory to be removed", empty)
	}
}

func TestEveryCallEndsWhenTheBossIsKilled(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 1})
	f, group := probe.Submit(t.Context(), pool, s.spec("a", "hang")), square.Group(t.Context(), pool)
	worker := s.started("a")
	must(t, group.Add(1))
	errs := make(chan error)
	go func() {
		_, err := square.Map(t.Context(), pool, upTo(100_000))
		errs <- err
	}()
	go func() {
		var last client.Result[int, int]
		for last = range square.InOrder(t.Context(), pool, endless) {
			equal(t, "an ok result", last.Err == nil, false)
		}
		errs <- last.Err
	}()
	testproc.Until(t, "both calls", func() bool { return stats(t, pool).Queued > 60_000 })
	signal(t, syscall.SIGKILL, bossOf(t, worker))
	<-pool.Done()
	equal(t, "the worker is alive", testproc.Alive(t, worker), false)
	r, _ := group.Next()
	_, statsErr := pool.Stats()
	for _, err := range []error{failure(t, f), r.Err, <-errs, <-errs, pool.Err(), statsErr, pool.Close(), failure(t, square.Submit(t.Context(), pool, 1))} {
		if !errors.Is(err, client.ErrCrashed) || !strings.Contains(err.Error(), "the boss died") {
			t.Errorf("got %.200v", err)
		}
	}
}

func TestCloseOfAFrozenBoss(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 1})
	f := probe.Submit(t.Context(), pool, s.spec("a", "hang"))
	worker := s.started("a")
	signal(t, syscall.SIGSTOP, bossOf(t, worker))
	must(t, pool.Close())
	ended(t, failure(t, f), client.StatusCancelled, "closed", client.ErrClosed)
	equal(t, "the worker is alive", testproc.Alive(t, worker), false)
}

func TestSIGTERMToEveryProcessLetsRunningJobsFinish(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	cmd, _ := app(t, "draining", s)
	line := launch(t, cmd)
	worker := s.started("a")
	signal(t, syscall.SIGTERM, worker, bossOf(t, worker), cmd.Process.Pid)
	equal(t, "first line", line(), "draining\n")
	s.open("a")
	equal(t, "second line", line(), "<nil> a <nil>\n")
}

func TestPSShowsTheRoles(t *testing.T) {
	t.Parallel()
	needLinux(t)
	worker := stats(t, start(t, client.Config{Workers: 1})).Workers[0].PID
	for role, pid := range map[string]int{"worker": worker, "boss": bossOf(t, worker)} {
		p, _ := testproc.Find(t, pid)
		if !strings.HasPrefix(p.Name, role+":client") || !strings.HasSuffix(p.Args, " bossworker-"+role) {
			t.Errorf("ps would show the %s as %q, with the arguments %q", role, p.Name, p.Args)
		}
	}
}

func TestCrashInCCode(t *testing.T) {
	t.Parallel()
	if enabled, _ := exec.Command("go", "env", "CGO_ENABLED").Output(); string(enabled) != "1\n" {
		testproc.Unavailable(t, "this needs a C compiler")
	}
	out, err := exec.Command("go", "run", "./testdata/cfault").Output()
	must(t, err)
	for _, want := range []string{"crashed", "SIGSEGV: segmentation violation", "signal arrived during cgo execution", "_Cfunc_fault", "signal: segmentation fault", "signal: aborted", "next: 2 <nil>", "buffered by C"} {
		if !strings.Contains(string(out), want) {
			t.Errorf("the output lacks %q:\n%s", want, out)
		}
	}
}
