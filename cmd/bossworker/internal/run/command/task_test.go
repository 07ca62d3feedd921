package command

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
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

// startPool returns a pool of one worker, and a function that runs a job on it and
// returns its output.
func startPool(t *testing.T) func(Job, client.Options) (string, error) {
	pool, err := client.Start(client.Config{Workers: 1})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = pool.Close() })
	return func(job Job, options client.Options) (string, error) {
		var output strings.Builder
		task := Task.With(options).OnOutput(func(_ Job, o client.Output) { output.Write(o.Data) })
		_, err := task.Submit(t.Context(), pool, job).Wait(t.Context())
		return output.String(), err
	}
}

func shell(line string) Job { return Job{Argv: []string{"/bin/sh", "-c", line}} }

func TestStdin(t *testing.T) {
	t.Parallel()
	run := startPool(t)
	content := strings.Repeat("0123456789", 300_000)
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		line, stdin   string
		part          *FilePart
		want, wantErr string
	}{
		{line: "cat", stdin: content, want: content},
		{line: "cat", stdin: "head:", part: &FilePart{path, 3, 2_000_000}, want: "head:" + content[3:2_000_003]},
		{line: "head -c 2", stdin: content, part: &FilePart{path, 0, 5}, want: "01"},
		{line: "exec 3<&0; sleep 30 <&3 >/dev/null 2>&1 &", stdin: content},
		{line: "wc -c", part: &FilePart{path, 10, 3_000_000}, wantErr: "has become shorter"},
		{line: "wc -c", part: &FilePart{path + "x", 0, 1}, wantErr: "no such file"},
	} {
		job := shell(c.line)
		job.Stdin, job.StdinFile = []byte(c.stdin), c.part
		got, err := run(job, client.Options{})
		if got != c.want || (err == nil) != (c.wantErr == "") || !strings.Contains(fmt.Sprint(err), c.wantErr) {
			t.Errorf("%s: got %.20q (%d bytes) and %v, want %.20q and %q", c.line, got, len(got), err, c.want, c.wantErr)
		}
	}
}

func TestUmaskAndLimitsApplyToOneJobOnly(t *testing.T) {
	t.Parallel()
	run := startPool(t)
	plain := shell("echo $(umask) $(nice) $(ulimit -St)")
	before, _ := run(plain, client.Options{})
	job := plain
	job.Umask, job.Limits = new(0o057), &Limits{Nice: 19, Soft: map[int]uint64{unix.RLIMIT_CPU: 77}}
	if got, err := run(job, client.Options{}); got != "0057 19 77\n" {
		t.Errorf("got %q and %v", got, err)
	}
	if after, _ := run(plain, client.Options{}); after != before {
		t.Errorf("the next job has %q, and an earlier one had %q", after, before)
	}
	job.Argv = []string{"/no/such/program"}
	if got, err := run(job, client.Options{}); !strings.Contains(got, "cannot run /no/such/program") || !strings.Contains(fmt.Sprint(err), "127") {
		t.Errorf("a missing program gave %q and %v", got, err)
	}
}

// A pid cannot be given out again while its process is a zombie.
func TestTheLeadersPidIsHeldUntilTheJobEnds(t *testing.T) {
	testproc.Need(t, "ps")
	t.Parallel()
	run := startPool(t)
	// Each pause is long enough for the worker to notice that the leader has exited.
	const line = `leader=$$; (for i in 1 2; do sleep 0.15; echo; done; ps -o stat= -p $leader) &`
	got, err := run(shell(line), client.Options{})
	if err != nil || !strings.HasPrefix(strings.TrimSpace(got), "Z") {
		t.Errorf("the leader's state was %q, with the error %v; want Z", got, err)
	}
}
