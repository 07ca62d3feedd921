package daemontest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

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

// limited returns a context that ends if the test hangs.
func limited(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 3*testproc.Limit)
	t.Cleanup(cancel)
	return ctx
}

// Find returns all that a query yields.
func Find(t testing.TB, pool *client.Pool, q client.Query) (records []client.Record) {
	t.Helper()
	for r, err := range pool.Find(limited(t), q) {
		Must(t, err)
		records = append(records, r)
	}
	return records
}

// Outcomes waits for jobs, and returns how each ended and after how many attempts,
// as in "ok/1 crashed/2".
func Outcomes(t testing.TB, pool *client.Pool, ids ...client.JobID) string {
	t.Helper()
	Find(t, pool, client.Query{IDs: ids, Wait: true})
	var outcomes []string
	for _, r := range Find(t, pool, client.Query{IDs: ids}) {
		outcomes = append(outcomes, fmt.Sprintf("%v/%d", client.StatusOf(r.Err), r.Attempts))
	}
	return strings.Join(outcomes, " ")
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
