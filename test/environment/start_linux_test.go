package environment_test

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/bossworker/bossworker/test/testproc"
)

// processes returns the pids of the application's boss, and of its workers so far.
func (a *app) processes() (boss int, workers []int) {
	boss = testproc.Children(a.t, a.Process.Pid, "bossworker-boss")[0]
	return boss, testproc.Children(a.t, boss, "bossworker-worker")
}

// A boss starts its first workers from an init function, and later ones by other code.
func TestFirstWorkersPassOnWhatTheirReplacementsDo(t *testing.T) {
	const inherited = `{ env | grep -v ^BOSSWORKER_MARK= | sort; ls /proc/self/fd; umask; ulimit -Sn; pwd; grep -E '^Sig(Ign|Blk)' /proc/self/status; } | tr '\n' ' '; echo`
	both(t, func(t *testing.T, name string) {
		a := newApp(t, name, "exec 3>three 5>five 9>nine; umask 027; ulimit -Sn 200; trap '' HUP").start()
		first := a.ask(inherited)
		_, workers := a.processes()
		killTogether(t, workers...)
		testproc.AwaitDeath(t, workers...)
		if later := a.ask(inherited); later != first {
			t.Errorf("a first worker's command has\n%s\nand a later one's\n%s", first, later)
		}
		a.succeeds()
	})
}

func TestKillWhileAnInitFunctionHangs(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ hanging, victim string }{
		{"boss", "application"}, {"boss", "boss"}, {"boss worker", "application"}, {"boss worker", "boss"},
	} {
		a := newApp(t, "library", fmt.Sprintf("export HANG_IN_INIT=%q", c.hanging)).start()
		a.await("boss hangs")
		boss, workers := a.processes()
		victim := map[string]int{"application": a.Process.Pid, "boss": boss}[c.victim]
		must(t, syscall.Kill(victim, syscall.SIGKILL))
		testproc.AwaitDeath(t, append(workers, boss)...)
		_ = a.Wait()
		if left, err := os.ReadDir(a.path("tmp")); err != nil || len(left) > 0 {
			t.Errorf("%v: the files %v are left (%v)", c, left, err)
		}
	}
}
