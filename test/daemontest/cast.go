// Package daemontest has the tests that every kind of daemon must pass, and the
// tasks and helpers for more. A test binary that uses it must call client.Main.
package daemontest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

// A Part tells the task Act what to do, in the order of its fields.
type Part struct {
	Name, Log string // the name is added to the file
	Say       string // on stdout
	Times     int    // if more than once
	Gate      string // a file to wait for, until the job's context ends
	Mutter    string // on stderr
	Vice      string // "fail" or "kill"
	Until     int    // the attempt from which it has no vice, if set
}

// The tasks.
var (
	// Act returns its part's name.
	Act    = client.Define("daemontest.act", act)
	Double = client.Define("daemontest.double", func(_ context.Context, n int) (int, error) { return 2 * n, nil })
)

func act(ctx context.Context, p Part) (string, error) {
	job := client.Job(ctx)
	if p.Log != "" {
		file, err := os.OpenFile(p.Log, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
		if err == nil {
			_, err = io.WriteString(file, p.Name+"\n")
		}
		if err = errors.Join(err, file.Close()); err != nil {
			return "", err
		}
	}
	for range max(p.Times, 1) {
		if _, err := io.WriteString(job.Stdout, p.Say); err != nil {
			return "", err
		}
	}
	for p.Gate != "" && ctx.Err() == nil && syscall.Access(p.Gate, 0) != nil {
		time.Sleep(time.Millisecond)
	}
	fmt.Fprint(job.Stderr, p.Mutter)
	switch {
	case p.Until > 0 && job.Attempt >= p.Until:
	case p.Vice == "fail":
		return p.Name, errors.New("no luck")
	case p.Vice == "kill":
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
	return p.Name, ctx.Err()
}

// A Stage is a directory through which a test watches and steers its jobs.
type Stage struct {
	t   testing.TB
	dir string
}

// NewStage returns an empty stage.
func NewStage(t testing.TB) Stage { return Stage{t, t.TempDir()} }

// Part returns a job that records its start.
func (s Stage) Part(name string) Part { return Part{Name: name, Log: filepath.Join(s.dir, "log")} }

// Gated returns such a job that then waits for Open.
func (s Stage) Gated(name string) Part {
	p := s.Part(name)
	p.Gate = filepath.Join(s.dir, "gate")
	return p
}

// Open lets gated jobs go on.
func (s Stage) Open() { Must(s.t, os.WriteFile(filepath.Join(s.dir, "gate"), nil, 0o600)) }

// Starts returns the names of the jobs that have started, in order.
func (s Stage) Starts() []string {
	text, _ := os.ReadFile(filepath.Join(s.dir, "log"))
	return strings.Fields(string(text))
}

// AwaitStarts waits until there have been n starts.
func (s Stage) AwaitStarts(n int) {
	s.t.Helper()
	testproc.Until(s.t, fmt.Sprint(n, " starts"), func() bool { return len(s.Starts()) >= n })
}

// Socket returns a path that is short enough for a socket, and goes with the test.
func Socket(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("/tmp", "daemon") //nolint:usetesting // t.TempDir is too long
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "socket")
}

// Dial returns a pool that is closed with the test.
func Dial(t testing.TB, socket string) *client.Pool {
	t.Helper()
	pool, err := client.Dial(socket)
	Must(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	return pool
}

// Conn returns a plain gRPC connection, as any tool would make.
func Conn(t testing.TB, socket string) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient("unix:"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	Must(t, err)
	return conn
}

// Health returns what the daemon's health service says.
func Health(t testing.TB, socket string) string {
	t.Helper()
	conn := Conn(t, socket)
	defer conn.Close()
	response, err := grpc_health_v1.NewHealthClient(conn).Check(t.Context(), new(grpc_health_v1.HealthCheckRequest))
	Must(t, err)
	return response.Status.String()
}

// Enqueue returns the ids of new jobs.
func Enqueue[In, Out any](t testing.TB, pool *client.Pool, task client.Task[In, Out], inputs ...In) []client.JobID {
	t.Helper()
	ids, err := task.Enqueue(t.Context(), pool, client.Filing{}, inputs...)
	Must(t, err)
	return ids
}

// Find returns all that a query yields.
func Find(t testing.TB, pool *client.Pool, q client.Query) (records []client.Record) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*testproc.Limit)
	defer cancel()
	for r, err := range pool.Find(ctx, q) {
		Must(t, err)
		records = append(records, r)
	}
	return records
}

// Fates waits for jobs, and returns how each ended and after how many attempts,
// as in "ok/1 crashed/2".
func Fates(t testing.TB, pool *client.Pool, ids ...client.JobID) string {
	t.Helper()
	Find(t, pool, client.Query{IDs: ids, Wait: true})
	var fates []string
	for _, r := range Find(t, pool, client.Query{IDs: ids}) {
		fates = append(fates, fmt.Sprintf("%v/%d", client.StatusOf(r.Err), r.Attempts))
	}
	return strings.Join(fates, " ")
}

// Status returns the daemon's.
func Status(t testing.TB, pool *client.Pool) client.DaemonStatus {
	t.Helper()
	status, err := pool.Status(t.Context())
	Must(t, err)
	return status
}

// Must ends the test at an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal checks that a value prints as want.
func Equal(t testing.TB, what string, got any, want string) {
	t.Helper()
	if text := fmt.Sprint(got); text != want {
		t.Errorf("%s: got %.500s, want %.500s", what, text, want)
	}
}

// Refused checks that an error has the text.
func Refused(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}
