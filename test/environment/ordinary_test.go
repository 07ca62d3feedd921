package environment_test

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

func TestNotRoot(t *testing.T) {
	both(t, func(t *testing.T, name string) {
		a := newApp(t, name, "export HOME=/nonexistent")
		if os.Getuid() == 0 {
			const nobody = 65534
			a.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		}
		if user := a.start().ask("id -u"); user == "0" {
			t.Error("the job ran as root")
		}
		a.succeeds()
	})
}

func TestFewDescriptors(t *testing.T) {
	both(t, func(t *testing.T, name string) {
		for limit := 8; limit < 40; limit += step(4) {
			if a := newApp(t, name, fmt.Sprint("ulimit -n ", limit)).start(); !a.finish() {
				a.explains("too many open files", "ulimit -n")
			}
		}
		newApp(t, name, "ulimit -n 128").start().succeeds()
	})
}

// step is the distance between the limits that a test tries. With
// BOSSWORKER_TEST_HUGE set, it tries them all.
func step(usual int) int {
	if os.Getenv("BOSSWORKER_TEST_HUGE") != "" {
		return 1
	}
	return usual
}

func TestAwkwardTMPDIR(t *testing.T) {
	both(t, func(t *testing.T, name string) {
		for _, dir := range []string{"$PWD/" + strings.Repeat("long", 60), "$PWD/a|b", "$PWD/a b", "tmp"} {
			newApp(t, name, `export TMPDIR="`+dir+`"; mkdir -p "$TMPDIR"`).start().succeeds()
		}
		newApp(t, name, "export TMPDIR=$PWD/missing").start().needsNoRoom(name, "missing")
	})
}

// needsNoRoom is for a TMPDIR that cannot be written. The library has other places
// for its sockets, but `run` has none for a large output.
func (a *app) needsNoRoom(name, cause string) {
	a.t.Helper()
	if a.ask("echo small") != "small" {
		a.t.Error("a small job went wrong")
	}
	if name == "library" {
		a.succeeds()
	} else {
		a.fails(cause)
	}
}

func TestBinaryReplacedOrDeleted(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux can start a program whose file is gone")
	}
	both(t, func(t *testing.T, name string) {
		for _, upgrade := range []string{"rm app", `echo '#!/bin/false' >new && chmod +x new && mv new app`} {
			a := newApp(t, name, "").start()
			if a.ask(upgrade+" && echo done") != "done" {
				t.Fatal("the program is as it was")
			}
			a.succeeds()
		}
	})
}

func TestCtrlZAndResume(t *testing.T) {
	both(t, func(t *testing.T, name string) {
		a := newApp(t, name, "").start()
		a.send("touch began; until [ -e gate ]; do sleep 0.01; done; touch ended; echo late\n")
		a.await("began")
		must(t, syscall.Kill(-a.Process.Pid, syscall.SIGTSTP))
		testproc.AwaitStop(t, a.Process.Pid)
		must(t, os.WriteFile(a.path("gate"), nil, 0o600))
		// The library leaves an application's signals alone, so its jobs go on. run suspends them.
		if name == "library" {
			a.await("ended")
		}
		must(t, syscall.Kill(-a.Process.Pid, syscall.SIGCONT))
		if got := a.reply(); got != "late" {
			t.Errorf("the result that came meanwhile is %q", got)
		}
		a.succeeds()
	})
}

func (a *app) await(file string) {
	a.t.Helper()
	testproc.Until(a.t, file, func() bool {
		_, err := os.Stat(a.path(file))
		return err == nil
	})
}

func TestTwoPoolsShareNoFate(t *testing.T) {
	t.Parallel()
	for ending, end := range map[string]func(*client.Pool, int) error{
		"closed": func(p *client.Pool, _ int) error { return p.Close() },
		"killed": func(_ *client.Pool, boss int) error { return syscall.Kill(boss, syscall.SIGKILL) },
	} {
		dir := t.TempDir()
		var pools [2]*client.Pool
		var jobs [2]*client.Future[[]byte]
		var commands [2]int
		for i := range pools {
			pool, err := client.Start(client.Config{Workers: 1})
			must(t, err)
			defer pool.Close()
			file := fmt.Sprintf("%s/%d", dir, i)
			pools[i], jobs[i] = pool, shell.Submit(t.Context(), pool, fmt.Sprintf("echo $$ >%s; until [ -e %s/gate ]; do sleep 0.01; done; echo %d", file, dir, i))
			testproc.Until(t, "a command's start", func() bool {
				text, _ := os.ReadFile(file)
				_, err := fmt.Sscanln(string(text), &commands[i])
				return err == nil
			})
		}
		command, _ := testproc.Find(t, commands[0])
		worker, _ := testproc.Find(t, command.Parent)
		if worker.Parent <= 1 {
			t.Fatal("the first pool has no boss")
		}
		must(t, end(pools[0], worker.Parent))
		if _, err := jobs[0].Wait(t.Context()); err == nil {
			t.Errorf("the job of the pool that was %s is ok", ending)
		}
		<-pools[0].Done()
		testproc.AwaitDeath(t, commands[0])
		must(t, os.WriteFile(dir+"/gate", nil, 0o600))
		if out, err := jobs[1].Wait(t.Context()); err != nil || string(out) != "1\n" {
			t.Errorf("after the other pool was %s: %q, %v", ending, out, err)
		}
	}
}

func TestJobsHaveTheCallersDescriptors(t *testing.T) {
	both(t, func(t *testing.T, name string) {
		a := newApp(t, name, "echo in >in; exec 3>three 4<in 7>seven").start()
		if got := a.ask("echo 3 >&3; echo 7 >&7; cat three seven - <&4 | xargs"); got != "3 7 in" {
			t.Errorf("descriptors 3, 7 and 4 gave %q", got)
		}
		if got := a.ask("for fd in 5 6 8 9; do (true >&$fd) 2>/dev/null && printf $fd; done; echo ."); got != "." {
			t.Errorf("the job also has descriptors %s", got)
		}
		a.succeeds()
	})
}

func TestJobsShareTheJobserverOfMake(t *testing.T) {
	testproc.Need(t, "make")
	t.Parallel()
	a := newApp(t, "run", "")
	const makefile = "outer:\n\t+./app run -q make inner ::: -s\ninner:\n\techo $(MAKEFLAGS)\n"
	must(t, os.WriteFile(a.path("Makefile"), []byte(makefile), 0o600))
	cmd := exec.Command("make", "-s", "-j4")
	cmd.Dir = a.Dir
	out, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(out), "--jobserver") || strings.Contains(string(out), "warning") {
		t.Errorf("%v: %s", err, out)
	}
}
