package upgrade_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/bossworker/bossworker/boss/store"
	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/daemontest"
	"github.com/bossworker/bossworker/test/testproc"
)

// fatalCallVariable gives a process the number of the system call at which it is to die.
const fatalCallVariable = "UPGRADE_TEST_FATAL_CALL"

// The jobs in the first release's state are of this task. Those that run again all succeed.
var sample = client.Define("sample", func(ctx context.Context, in map[string]string) (string, error) {
	_, err := fmt.Fprint(client.Job(ctx).Stdout, in["say"])
	return in["say"], err
})

func TestMain(m *testing.M) {
	if call, err := strconv.Atoi(os.Getenv(fatalCallVariable)); err == nil {
		if err := dieAt(uint32(call)); err != nil {
			log.Fatal(err)
		}
	}
	client.Main()
	m.Run()
}

// dieAt has the kernel kill this process, without a core dump, when any of its threads
// next begins a system call. Like SIGKILL, that lets no more of its code run.
func dieAt(call uint32) error {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_KILL_PROCESS},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	runtime.LockOSThread() // the first setting is one thread's
	defer runtime.UnlockOSThread()
	if err := errors.Join(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)); err != nil {
		return err
	}
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return errno
	}
	return nil
}

// copyFirstState returns a directory with the state that the first release left when it was killed.
func copyFirstState(t *testing.T) (dir string, file []byte) {
	dir = t.TempDir()
	daemontest.Must(t, os.CopyFS(dir, os.DirFS("../../boss/store/testdata/version1")))
	packed, err := os.Open(filepath.Join(dir, "queue.db.gz"))
	daemontest.Must(t, err)
	defer packed.Close()
	unpacked, err := gzip.NewReader(packed)
	daemontest.Must(t, err)
	file, err = io.ReadAll(unpacked)
	daemontest.Must(t, errors.Join(err, os.WriteFile(filepath.Join(dir, "queue.db"), file, 0o600)))
	return dir, file
}

// The upgrade is one commit of bbolt's: it writes pages that nothing refers to yet, syncs
// them, and then makes them current in one of the file's first two pages.
func TestADaemonThatIsKilledWhileItUpgradesItsState(t *testing.T) {
	action := uint32(unix.SECCOMP_RET_KILL_PROCESS)
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_GET_ACTION_AVAIL, 0, uintptr(unsafe.Pointer(&action))); errno != 0 {
		testproc.Unavailable(t, "seccomp cannot kill a process here: "+errno.Error())
	}
	for name, test := range map[string]struct {
		call    int
		written string // whether the first two pages have changed by then, and whether others have
	}{
		"BeforeThePages":  {unix.SYS_PWRITE64, "[false false]"},
		"BeforeTheCommit": {unix.SYS_FDATASYNC, "[false true]"},
		"AfterTheCommit":  {unix.SYS_FSYNC, "[true true]"},
	} {
		t.Run(name, func(t *testing.T) {
			dir, before := copyFirstState(t)
			daemon := client.Daemon{
				Config: client.Config{Workers: 1}, Socket: daemontest.Socket(t), Queue: store.Options{Dir: dir, Keep: 200 * 365 * 24 * time.Hour},
			}
			t.Setenv(fatalCallVariable, strconv.Itoa(test.call))
			_, err := client.Serve(daemon)
			daemontest.Refused(t, err, "SIGSYS")
			after, err := os.ReadFile(filepath.Join(dir, "queue.db"))
			daemontest.Must(t, err)
			const head = 2 * 4096
			daemontest.Equal(t, "what was written", []bool{!bytes.Equal(before[:head], after[:head]), !bytes.Equal(before[head:], after[head:])}, test.written)

			t.Setenv(fatalCallVariable, "")
			pool, err := client.Serve(daemon)
			daemontest.Must(t, err)
			defer pool.Close()
			checkFirstState(t, pool)
		})
	}
}

func checkFirstState(t *testing.T, pool *client.Pool) {
	daemontest.Equal(t, "outcomes", daemontest.Outcomes(t, pool, 1, 2, 3, 4, 5, 6, 7), "ok/1 failed/1 crashed/1 ok/2 ok/1 ok/1 ok/1")
	var results, output []string
	query := client.Query{Values: true, OnOutput: func(piece client.Piece) { output = append(output, string(piece.Data)) }}
	for _, record := range daemontest.Find(t, pool, query) {
		results = append(results, sample.Result(record).Out)
	}
	daemontest.Equal(t, "results and output", [][]string{results, output}, "[[done    private queued last] [done private queued last]]")
	ids, err := sample.Enqueue(t.Context(), pool, client.Filing{Key: "key"}, map[string]string{})
	daemontest.Equal(t, "the jobs with the key", []any{ids, err}, "[[1 2] <nil>]")
}
