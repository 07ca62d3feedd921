package store_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"testing"

	"github.com/bossworker/bossworker/boss/store"
	"github.com/bossworker/bossworker/client"
	. "github.com/bossworker/bossworker/test/daemontest" //nolint:revive // these tests are written in its words
)

// With this variable set, the test binary is a daemon until its stdin ends.
const daemonVariable = "STORE_TEST_DAEMON"

// launch stands for a command: it is never marked ahead, and leaves a process to clean up.
var launch = client.Define("launch", func(ctx context.Context, p Script) (string, error) {
	if _, err := Act.Call(ctx, Script{Name: p.Name, Log: p.Log}); err != nil {
		return "", err
	}
	return p.Name, client.Command(ctx, "sh", "-c", "sleep 0.01; :", os.Args[0]).Run()
})

func TestMain(m *testing.M) {
	client.Main()
	if os.Getenv(daemonVariable) != "" {
		d := client.Daemon{Config: client.Config{Workers: 2}, Socket: os.Args[1], Queue: store.Options{Dir: os.Args[2]}, OneByOne: []string{"launch"}}
		_, err := client.Serve(d)
		fmt.Println(err)
		if err == nil {
			_, _ = io.Copy(io.Discard, os.Stdin)
		}
		os.Exit(0)
	}
	// The race detector would otherwise hold each exiting worker for a second.
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0 halt_on_error=1")
	os.Exit(m.Run())
}

// A fixture is where one daemon after another lives.
type fixture struct {
	t *testing.T
	client.Daemon
	store.Options
}

func newFixture(t *testing.T, workers int) *fixture {
	return &fixture{t, client.Daemon{Config: client.Config{Workers: workers}, Socket: Socket(t)}, store.Options{Dir: t.TempDir()}}
}

func (h *fixture) tryServe() (*client.Pool, error) {
	h.Daemon.Queue = h.Options
	pool, err := client.Serve(h.Daemon)
	if err == nil {
		h.t.Cleanup(func() { _ = pool.Close() })
	}
	return pool, err
}

func (h *fixture) serve() *client.Pool {
	h.t.Helper()
	pool, err := h.tryServe()
	Must(h.t, err)
	return pool
}
