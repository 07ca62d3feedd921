package client_test

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/pprof"
	"testing"

	"github.com/bossworker/bossworker/client"
)

// This is the recipe of docs/testing.md.
var profile = client.DefineLocal("profile",
	func(_ context.Context, dir string) (*os.File, error) {
		file, err := os.Create(filepath.Join(dir, fmt.Sprintf("worker-%d.pprof", os.Getpid())))
		if err != nil {
			return nil, err
		}
		return file, pprof.StartCPUProfile(file)
	},
	func(_ context.Context, file *os.File) error {
		pprof.StopCPUProfile()
		return file.Close()
	})

func TestEachWorkerWritesItsProfile(t *testing.T) {
	t.Parallel()
	needOwnWorkers(t)
	dir := t.TempDir()
	pool := start(t, client.Config{Workers: 2, Locals: []client.LocalConfig{profile.With(dir)}})
	workers := stats(t, pool).Workers
	must(t, pool.Shutdown(t.Context()))
	equal(t, "workers", len(workers), 2)
	for _, w := range workers {
		file, err := os.Open(filepath.Join(dir, fmt.Sprintf("worker-%d.pprof", w.PID)))
		must(t, err)
		defer file.Close()
		whole, err := gzip.NewReader(file)
		must(t, err)
		_, err = io.Copy(io.Discard, whole)
		must(t, err)
	}
}
