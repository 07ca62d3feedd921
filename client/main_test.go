package client_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

func TestMain(m *testing.M) {
	if os.Getenv(appVariable) != "without Main" {
		client.Main()
	}
	runApp()
	// The race detector would otherwise hold each exiting worker for a second.
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0 halt_on_error=1")
	os.Exit(m.Run())
}

// start returns a pool that is closed with the test.
func start(t testing.TB, config client.Config) *client.Pool {
	t.Helper()
	pool, err := tryStart(t, config)
	if err != nil {
		t.Fatal(err)
	}
	return pool
}

// needOwnWorkers skips a test in the run whose pools come from Dial.
func needOwnWorkers(t *testing.T) {
	t.Helper()
	if os.Getenv(dialVariable) != "" {
		t.Skip("this is about a pool's own workers")
	}
}

func tryStart(t testing.TB, config client.Config) (*client.Pool, error) {
	t.Helper()
	if way := os.Getenv(dialVariable); way != "" {
		return dial(t, way, config)
	}
	pool, err := client.Start(config)
	if err == nil {
		t.Cleanup(func() { _ = pool.Close() })
	}
	return pool, err
}

// A fixture is a directory through which a test watches and steers its jobs.
type fixture struct {
	t   *testing.T
	dir string
}

func newFixture(t *testing.T) fixture { return fixture{t, t.TempDir()} }

func (s fixture) path(name string) string { return filepath.Join(s.dir, name) }

// spec returns a job that records its start, and then has a fault.
func (s fixture) spec(name, fault string) spec {
	return spec{Name: name, Log: s.path("log"), Fault: fault}
}

// gated returns such a job that first waits for open.
func (s fixture) gated(name string) spec {
	p := s.spec(name, "")
	p.Gate = s.path("gate-" + name)
	return p
}

func (s fixture) specs(n int) []spec {
	specs := make([]spec, n)
	for i := range specs {
		specs[i] = s.spec(fmt.Sprint(i), "")
	}
	return specs
}

func (s fixture) write(name, text string) {
	s.t.Helper()
	must(s.t, os.WriteFile(s.path(name), []byte(text), 0o600))
}

func (s fixture) open(names ...string) {
	for _, name := range names {
		s.write("gate-"+name, "")
	}
}

type entry struct {
	name string
	pid  int
	at   time.Time
}

// log returns the recorded starts of the named job, or of all for "".
func (s fixture) log(name string) []entry {
	text, _ := os.ReadFile(s.path("log"))
	var entries []entry
	for line := range strings.Lines(string(text)) {
		var e entry
		var nanos int64
		if _, err := fmt.Sscanln(line, &e.name, &e.pid, &nanos); err == nil && (name == "" || name == e.name) {
			e.at = time.Unix(0, nanos)
			entries = append(entries, e)
		}
	}
	return entries
}

func (s fixture) order() string {
	var names []string
	for _, e := range s.log("") {
		names = append(names, e.name)
	}
	return strings.Join(names, " ")
}

// started waits for a job to start, and returns its worker's pid.
func (s fixture) started(name string) int {
	s.t.Helper()
	testproc.Until(s.t, "the start of "+name, func() bool { return len(s.log(name)) > 0 })
	return s.log(name)[0].pid
}

// noneTwice checks that exactly n jobs started, once each.
func (s fixture) noneTwice(n int) {
	s.t.Helper()
	seen := map[string]bool{}
	for _, e := range s.log("") {
		if seen[e.name] {
			s.t.Errorf("job %s started twice", e.name)
		}
		seen[e.name] = true
	}
	equal(s.t, "jobs started", len(seen), n)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// ended checks a job's status, and that its error has the text and matches the targets.
func ended(t testing.TB, err error, status client.Status, text string, targets ...error) client.JobError {
	t.Helper()
	e, ok := errors.AsType[*client.JobError](err)
	if !ok || e.Status != status || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v (%.500v), want %v with %q", client.StatusOf(err), err, status, text)
	}
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Errorf("%q does not match %q", err, target)
		}
	}
	return *e
}

func result[Out any](t testing.TB, f *client.Future[Out]) (Out, error) {
	t.Helper()
	select {
	case <-f.Done():
	case <-time.After(testproc.Limit):
		t.Fatal("a future was never settled")
	}
	return f.Wait(t.Context())
}

func value[Out any](t testing.TB, f *client.Future[Out]) Out {
	t.Helper()
	out, err := result(t, f)
	must(t, err)
	return out
}

func failure[Out any](t testing.TB, f *client.Future[Out]) error {
	t.Helper()
	_, err := result(t, f)
	return err
}

func stats(t testing.TB, pool *client.Pool) client.Stats {
	t.Helper()
	s, err := pool.Stats()
	must(t, err)
	return s
}

func awaitWorkers(t testing.TB, pool *client.Pool, n int) {
	t.Helper()
	testproc.Until(t, fmt.Sprint(n, " workers"), func() bool { return len(stats(t, pool).Workers) == n })
}

func signal(t testing.TB, sig syscall.Signal, pids ...int) {
	t.Helper()
	for _, pid := range pids {
		must(t, syscall.Kill(pid, sig))
	}
}

func bossOf(t testing.TB, worker int) int {
	t.Helper()
	p, ok := testproc.Find(t, worker)
	if !ok {
		t.Fatalf("no process %d", worker)
	}
	return p.Parent
}

func endless(yield func(int) bool) {
	n := 0
	for yield(n) {
		n++
	}
}

func upTo(n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i
	}
	return numbers
}
