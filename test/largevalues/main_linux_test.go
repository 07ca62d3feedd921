package largevalues

import (
	"bytes"
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/bossworker/bossworker/boss/store"
	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/internal/shm"
	"github.com/bossworker/bossworker/test/testproc"
)

const mib = 1 << 20

func TestMain(m *testing.M) {
	client.Main()
	os.Exit(m.Run())
}

var echo = client.Define("echo", func(_ context.Context, b []byte) ([]byte, error) { return b, nil })

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// random returns bytes that depend only on their number.
func random(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 8), byte(size >> 16)}).Read(b)
	return b
}

func same(t *testing.T, what string, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		t.Errorf("%s: got %d bytes that begin %.8x, want %d that begin %.8x", what, len(got), got, len(want), want)
	}
}

func blobOf(t *testing.T, content []byte) *client.Blob {
	t.Helper()
	b, err := client.NewBlob(len(content))
	must(t, err)
	copy(b.Bytes(), content)
	t.Cleanup(func() { _ = b.Close() })
	return b
}

func run[In, Out any](t *testing.T, pool *client.Pool, task client.Task[In, Out], in In) Out {
	t.Helper()
	out, err := task.Submit(t.Context(), pool, in).Wait(t.Context())
	must(t, err)
	return out
}

func start(t *testing.T, config client.Config) *client.Pool {
	t.Helper()
	pool, err := client.Start(config)
	must(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	return pool
}

func dial(t *testing.T, config client.Config) *client.Pool {
	t.Helper()
	dir, err := os.MkdirTemp("", "d") //nolint:usetesting // t.TempDir is too long for a socket
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket := filepath.Join(dir, "socket")
	daemon, err := client.Serve(client.Daemon{Config: config, Socket: socket, Queue: store.Options{Dir: dir}})
	must(t, err)
	t.Cleanup(func() { _ = daemon.Close() })
	pool, err := client.Dial(socket)
	must(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	return pool
}

// eachPool runs a test on a pool from Start and on one from Dial.
func eachPool(t *testing.T, config client.Config, test func(*testing.T, *client.Pool)) {
	for name, open := range map[string]func(*testing.T, client.Config) *client.Pool{"Start": start, "Dial": dial} {
		t.Run(name, func(t *testing.T) { test(t, open(t, config)) })
	}
}

// awaitEmptyArena waits until shared memory has been given back. Tests that call it
// are not parallel, since all the pools of a process share one arena.
func awaitEmptyArena(t *testing.T) {
	t.Helper()
	testproc.Until(t, "the return of shared memory", func() bool { return shm.InUse(os.Getpid()) < 64<<10 })
}
