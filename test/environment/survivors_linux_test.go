package environment_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

// Each of these leaves its session, its parent and its mark, and then prints its pid.
var daemons = map[string]string{
	"sets its title":         `perl -e 'use POSIX; fork and exit; setsid; $0 = "x" x 200; $| = 1; print "$$\n"; close STDOUT; close STDERR; sleep 1000'`,
	"clears its environment": `env -i setsid sh -c 'echo $$; exec sleep 1000 >/dev/null 2>&1' & true`,
}

var streamingShell = client.Define("streaming shell", func(ctx context.Context, line string) (struct{}, error) {
	cmd := client.Command(ctx, "sh", "-c", line)
	cmd.Stdout = client.Job(ctx).Stdout
	return struct{}{}, cmd.Run()
})

// startDaemon submits a job that starts a daemon and then waits.
func startDaemon(t *testing.T, pool *client.Pool, options client.Options, line string) (*client.Future[struct{}], int) {
	t.Helper()
	pids := make(chan int, 1)
	job := streamingShell.With(options).OnOutput(func(_ string, o client.Output) {
		pid, _ := strconv.Atoi(strings.TrimSpace(string(o.Data)))
		pids <- pid
	}).Submit(t.Context(), pool, "("+line+"); sleep 1000")
	select {
	case pid := <-pids:
		return job, pid
	case <-job.Done():
		_, err := job.Wait(t.Context())
		t.Fatalf("no daemon started: %v", err)
		return nil, 0
	}
}

func TestDaemonWithoutItsMarkDiesWithItsOwnJob(t *testing.T) {
	testproc.Need(t, "perl", "setsid")
	for name, line := range daemons {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pool, err := client.Start(client.Config{Workers: 1})
			must(t, err)
			defer pool.Close()
			shared := client.Options{PerWorker: 3}
			first, firstDaemon := startDaemon(t, pool, shared, line)
			_, secondDaemon := startDaemon(t, pool, shared, line)
			first.Cancel()
			if _, err := first.Wait(t.Context()); !errors.Is(err, client.ErrCancelled) {
				t.Fatal(err)
			}
			testproc.AwaitDeath(t, firstDaemon)
			if !testproc.Alive(t, secondDaemon) {
				t.Fatal("the daemon of another job in the same worker was killed too")
			}
			stats, err := pool.Stats()
			must(t, err)
			must(t, syscall.Kill(stats.Workers[0].PID, syscall.SIGKILL))
			testproc.AwaitDeath(t, secondDaemon)

			_, thirdDaemon := startDaemon(t, pool, client.Options{}, line)
			must(t, pool.Close())
			testproc.AwaitDeath(t, thirdDaemon)
		})
	}
}

func TestDaemonWithoutItsMarkDiesWithAFailedCommand(t *testing.T) {
	testproc.Need(t, "perl")
	t.Parallel()
	a := newApp(t, "run", "").start()
	a.send(fmt.Sprintf("[ -e pid ] && exit; %s | head -1 >pid; exit 1\n", daemons["sets its title"]))
	pid, err := strconv.Atoi(a.ask("until [ -s pid ]; do sleep 0.01; done; cat pid"))
	must(t, err)
	testproc.AwaitDeath(t, pid)
	a.succeeds()
}

// killTogether stops the processes first, so that none can clean up after another.
func killTogether(t *testing.T, pids ...int) {
	t.Helper()
	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
		for _, pid := range pids {
			must(t, syscall.Kill(pid, signal))
		}
	}
}

// commandWithAChild starts a job, and returns the pids of its shell and of that shell's child.
func (a *app) commandWithAChild(child string) (shell, below, worker, boss int) {
	a.t.Helper()
	// More output than a pipe holds is read only once the command's start is complete.
	a.send("head -c 100000 /dev/zero; " + child + " & echo $$ $! $PPID >pids; touch began; wait\n")
	a.await("began")
	text, err := os.ReadFile(a.path("pids"))
	must(a.t, err)
	_, err = fmt.Sscan(string(text), &shell, &below, &worker)
	must(a.t, err)
	p, _ := testproc.Find(a.t, worker)
	if p.Parent <= 1 {
		a.t.Fatal("the pool has no boss")
	}
	return shell, below, worker, p.Parent
}

func TestApplicationAndBossKilledTogether(t *testing.T) {
	both(t, func(t *testing.T, name string) {
		a := newApp(t, name, "").start()
		shell, daemon, worker, boss := a.commandWithAChild("setsid sleep 1000")
		killTogether(t, boss, a.Process.Pid)
		testproc.AwaitDeath(t, shell, daemon, worker)
		_ = a.Wait()
	})
}

func TestApplicationBossAndWorkerKilledTogether(t *testing.T) {
	both(t, func(t *testing.T, name string) {
		a := newApp(t, name, "").start()
		shell, child, worker, boss := a.commandWithAChild("sleep 1000")
		killTogether(t, worker, boss, a.Process.Pid)
		testproc.AwaitDeath(t, shell, child)
		_ = a.Wait()
	})
}

// The stranger waits for a pid, and starts a process group with that number whose leader
// exits, as a daemon's does. It can choose, because the pid namespace is the test's own.
const stranger = `[ -e started ] || { : >started; exit; } # contained tries the set-up first
(until [ -s leader ]; do sleep 0.01; done
read pid <leader
while [ -e /proc/$pid ]; do sleep 0.01; done
echo $((pid - 1)) >/proc/sys/kernel/ns_last_pid
setsid sh -c 'sleep 1000 & echo $! >stranger'
: >reused) >/dev/null 2>&1 </dev/null &`

func TestFailedJobKillsNoLaterGroupWithItsCommandsNumber(t *testing.T) {
	testproc.Need(t, "setsid")
	t.Parallel()
	a := contained(t, "library", ownProc+"\n"+stranger, syscall.CLONE_NEWPID).start()
	// The command exits, and the job fails later, when its detached child closes stdout.
	const firstAttempt = `echo $$ >leader; setsid sh -c 'until [ -e reused ]; do sleep 0.01; done' & exit 1`
	got := a.ask(`if [ ! -e leader ]; then ` + firstAttempt + `; fi; grep -s State /proc/$(cat stranger)/status || echo gone`)
	if strings.Contains(got, "zombie") || got == "gone" {
		t.Errorf("the stranger was killed: %s", got)
	}
	_ = a.Process.Kill()
	_ = a.Wait()
}

// With a hard limit on resident memory a command has no tag, and here it drops its mark.
func TestProcessGroupAloneTiesAChildToItsFailedJob(t *testing.T) {
	t.Parallel()
	a := newApp(t, "library", "ulimit -m 100000000").start()
	pid, err := strconv.Atoi(a.ask(`if [ ! -e pid ]; then env -i sh -c 'sleep 1000 & echo $!' >pid 2>&1; exit 1; fi; cat pid`))
	must(t, err)
	testproc.AwaitDeath(t, pid)
	a.succeeds()
}
