package environment_test

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bossworker/bossworker/test/testproc"
)

// contained returns an application with users and mounts of its own, and more
// namespaces if asked. Its processes are counted apart from all others.
func contained(t *testing.T, name, setup string, more uintptr) *app {
	t.Helper()
	uid, gid := os.Getuid(), os.Getgid()
	if uid == 0 {
		uid, gid = 65534, 65534 // no limit on processes binds root
	}
	attributes := &syscall.SysProcAttr{
		Setpgid: true, Cloneflags: syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS | more, Credential: &syscall.Credential{NoSetGroups: true},
		UidMappings: []syscall.SysProcIDMap{{HostID: uid, Size: 1}}, GidMappings: []syscall.SysProcIDMap{{HostID: gid, Size: 1}},
	}
	a := newApp(t, name, setup)
	trial := exec.Command("sh", "-ec", "mount -t tmpfs none tmp\n"+setup)
	trial.Dir, trial.SysProcAttr, a.SysProcAttr = a.Dir, attributes, attributes
	if out, err := trial.CombinedOutput(); err != nil {
		testproc.Unavailable(t, fmt.Sprintf("this system gives no such namespace: %v: %s", err, out))
	}
	return a
}

func TestFullOrReadOnlyTMPDIR(t *testing.T) {
	both(t, func(t *testing.T, name string) {
		for setup, cause := range map[string]string{
			"mount -t tmpfs -o ro none tmp":                                     "read-only file system",
			"mount -t tmpfs -o size=4k none tmp; head -c 4096 /dev/zero >tmp/x": "no space left",
			"mount -t tmpfs -o nr_inodes=1 none tmp":                            "no space left",
		} {
			contained(t, name, setup, 0).start().needsNoRoom(name, cause)
		}
	})
}

// Room for a directory, and for no socket in it.
func TestNearlyFullTMPDIR(t *testing.T) {
	t.Parallel()
	for inodes := 2; inodes < 8; inodes++ {
		a := contained(t, "library", fmt.Sprintf("mount -t tmpfs -o nr_inodes=%d none tmp", inodes), 0).start()
		if !a.finish() {
			a.explains("no space left")
		}
	}
}

func TestNoTemporaryDirectoryAtAll(t *testing.T) {
	both(t, func(t *testing.T, name string) {
		const setup = "for d in /dev/shm /var/tmp /tmp; do [ ! -d $d ] || mount -t tmpfs -o ro none $d; done"
		contained(t, name, setup, 0).start().fails("set TMPDIR")
	})
}

// Go's runtime, the shell and the system each have their words for it.
var outOfProcesses = []string{"resource temporarily unavailable", "Resource temporarily unavailable", "ulimit -u", "annot fork"}

func TestProcessLimit(t *testing.T) {
	both(t, func(t *testing.T, name string) {
		for limit := 8; limit < 48; limit += step(8) {
			a := contained(t, name, fmt.Sprintf("prlimit --pid $$ --nproc=%d", limit), 0).start()
			if !a.finish() {
				// If a job's first attempt could not start, its last is the one that kills.
				a.explains(append(outOfProcesses, "crashed: the worker died with signal SIGKILL")...)
			}
		}
	})
}

func TestProcessLimitReachedDuringARun(t *testing.T) {
	both(t, func(t *testing.T, name string) {
		a := contained(t, name, "", 0).start()
		pid, _ := strconv.Atoi(a.ask("echo $PPID"))
		worker, _ := testproc.Find(t, pid)
		if worker.Parent <= 1 {
			t.Fatal("the pool has no boss")
		}
		must(t, unix.Prlimit(worker.Parent, unix.RLIMIT_NPROC, &unix.Rlimit{Cur: 1, Max: 1}, nil))
		a.fails(outOfProcesses...)
	})
}

const ownProc = "mount -t proc proc /proc"

func TestAsPID1(t *testing.T) {
	both(t, func(t *testing.T, name string) {
		a := contained(t, name, ownProc, syscall.CLONE_NEWPID).start()
		if got := a.ask("cat /proc/1/comm"); got != "app" {
			t.Fatalf("pid 1 is %q", got)
		}
		// An orphan is reaped, although pid 1 is no init.
		orphan := a.ask("true & echo $!")
		a.ask("while [ -e /proc/" + orphan + " ]; do sleep 0.01; done; echo")
		a.succeeds()
	})
}

// The kernel does not deliver to pid 1 a signal that it has not asked for.
func TestRunAsPID1EndsAtSIGTERM(t *testing.T) {
	t.Parallel()
	a := contained(t, "run", ownProc, syscall.CLONE_NEWPID).start()
	a.send("touch began; sleep 1000\n")
	a.await("began")
	must(t, a.Process.Signal(syscall.SIGTERM))
	if _ = a.Wait(); a.ProcessState.ExitCode() != 143 {
		t.Errorf("%v: %s", a.ProcessState, &a.stderr)
	}
}

func TestWithoutItsOwnProc(t *testing.T) {
	both(t, func(t *testing.T, name string) {
		contained(t, name, "mount -t tmpfs none /proc", 0).start().fails("mount /proc")
		contained(t, name, "", syscall.CLONE_NEWPID).start().fails("mount /proc")
	})
}
