package command

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bossworker/bossworker/client"
)

func TestMain(m *testing.M) {
	client.Main()
	os.Exit(m.Run())
}

func TestAJobCarriesItsDirectoryAndEnvironment(t *testing.T) {
	t.Setenv("OF_THE_WORKER", "leaked")
	pool, err := client.Start(client.Config{Workers: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	if err := os.WriteFile(filepath.Join(dir, "tool"), []byte("#!/bin/sh\necho $1 $(pwd) $OF_THE_JOB $OF_THE_WORKER\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	output := ""
	task := Task.OnOutput(func(_ Job, o client.Output) { output += string(o.Data) })
	job := Job{Argv: []string{"tool", "slot" + SlotMark}, Dir: dir, Env: []string{"PATH=/nowhere:.", "OF_THE_JOB=mine"}}
	exit, err := task.Submit(t.Context(), pool, job).Wait(t.Context())
	if want := "slot1 " + dir + " mine\n"; err != nil || exit != (Exit{Ended: true}) || output != want {
		t.Errorf("got %+v, %v, %q; want %q", exit, err, output, want)
	}

	job.Argv, job.Dir = []string{"/bin/sh"}, filepath.Join(dir, "gone")
	if _, err := task.Submit(t.Context(), pool, job).Wait(t.Context()); err == nil || !strings.Contains(err.Error(), job.Dir) {
		t.Errorf("a missing directory is not named: %v", err)
	}
}
