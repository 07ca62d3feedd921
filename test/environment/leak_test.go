package environment_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"testing"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

var leaked []*os.File

// leak starts a daemon and says its pid, takes every descriptor, and waits to be stopped.
var leak = client.Define("leak", func(ctx context.Context, _ struct{}) (struct{}, error) {
	pid, err := client.Command(ctx, "sh", "-c", "setsid sh -c 'echo $$; exec sleep 1000 >/dev/null' 2>/dev/null &").Output()
	if err == nil {
		err = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 64, Max: 64})
	}
	for err == nil {
		var file *os.File
		file, err = os.Open(os.DevNull)
		leaked = append(leaked, file)
	}
	_, _ = client.Job(ctx).Stdout.Write(pid)
	<-ctx.Done()
	return struct{}{}, err
})

func TestWorkerWithoutDescriptorsLeavesNothingRunning(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only on Linux is a process found that has left its session")
	}
	t.Parallel()
	pool, err := client.Start(client.Config{Workers: 1})
	must(t, err)
	defer pool.Close()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var daemon int
	_, err = leak.OnOutput(func(_ struct{}, o client.Output) {
		_, _ = fmt.Sscan(string(o.Data), &daemon)
		cancel()
	}).Submit(ctx, pool, struct{}{}).Wait(t.Context())
	if !errors.Is(err, client.ErrCancelled) || daemon == 0 {
		t.Fatalf("daemon %d: %v", daemon, err)
	}
	testproc.AwaitDeath(t, daemon)
}
