// Package examples_test builds each example, runs it with shorter times, and
// checks what it prints.
package examples_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bossworker/bossworker/test/testproc"
)

var bin string

func TestMain(m *testing.M) {
	var err error
	if bin, err = os.MkdirTemp("", "examples"); err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(bin) }()
	if out, err := exec.Command("go", "build", "-ldflags=-s", "-o", bin, "./batches", "./deadline", "./crashy", "./chain", "./crawler").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v\n%s", err, out))
	}
	m.Run()
}

// run runs an example, and checks all that it prints against a pattern. It returns
// the workers that were below the example's boss at its first line.
func run(t *testing.T, pattern, name string, args ...string) (workers []int) {
	t.Helper()
	t.Parallel()
	cmd := exec.Command(filepath.Join(bin, name), args...)
	pipe, err := cmd.StdoutPipe()
	if err != nil || cmd.Start() != nil {
		t.Fatalf("%s did not start (%v)", name, err)
	}
	stdout := bufio.NewReader(pipe)
	first, _ := stdout.ReadString('\n')
	for _, boss := range testproc.Children(t, cmd.Process.Pid, "bossworker-boss") {
		workers = append(workers, testproc.Children(t, boss, "bossworker-worker")...)
	}
	rest, _ := io.ReadAll(stdout)
	if err, out := cmd.Wait(), first+string(rest); err != nil || !regexp.MustCompile("^"+pattern+"$").MatchString(out) {
		t.Errorf("%s ended with %v, and printed:\n%s", name, err, out)
	}
	if slices.ContainsFunc(workers, func(pid int) bool { return testproc.Alive(t, pid) }) {
		t.Errorf("%s left a worker behind", name)
	}
	return workers
}

func TestBatches(t *testing.T) {
	var ids []int
	for id := range 53 {
		ids = append(ids, id+1)
	}
	want := fmt.Sprintf("17 done by 5 workers\n34 done by 5 workers\n51 done by 5 workers\n53 done by 5 workers\nids: %v\n", ids)
	if workers := run(t, regexp.QuoteMeta(want), "batches", "-second", "200ms"); len(workers) != 5 {
		t.Errorf("the boss had the workers %v", workers)
	}
}

func TestDeadline(t *testing.T) {
	run(t, "1.2s: slept well\n4s: block: cancelled: context deadline exceeded\n", "deadline", "-second", "400ms")
}

func TestCrashy(t *testing.T) {
	run(t, `input 1000: check: crashed: the worker died with exit status 2: unexpected fault address .*
input 2000: check: timed out after 2s
input 3000: check: crashed: its worker was killed for using \d+ MiB of memory, over the MaxMemory of 100 MiB
99997 ok
`, "crashy", "-timeout", "2s")
}

func TestChain(t *testing.T) {
	run(t, "host 13: resolve: no such name\nhost 150: inspect: disk full\n198 ok\n", "chain")
}

// A site has a front page that links to two others and a missing one. It refuses its
// third request as one too many, and notes the most that it has had at once.
type site struct {
	mu                     sync.Mutex
	requests, atOnce, most int
}

func (s *site) count(change int) (requests int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests += max(change, 0)
	s.atOnce += change
	s.most = max(s.most, s.atOnce)
	return s.requests
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	number := s.count(1)
	time.Sleep(10 * time.Millisecond)
	s.count(-1)
	switch {
	case number == 3:
		w.WriteHeader(http.StatusTooManyRequests)
	case r.URL.Path == "/missing":
		http.NotFound(w, r)
	case r.URL.Path == "/":
		fmt.Fprint(w, `<a href="missing">gone</a> <a href="mailto:nobody@example.com">mail</a>`)
		for page := range 2 {
			fmt.Fprintf(w, `<a href="/%d#top">page</a>`, page)
		}
	default:
		fmt.Fprint(w, `<a href="/">home</a>`)
	}
}

func TestCrawler(t *testing.T) {
	t.Parallel()
	sites, args := []*site{{}, {}}, []string{"-per-host", "1", "-rate", "1000"}
	var want []string
	for _, s := range sites {
		server := httptest.NewServer(s)
		defer server.Close()
		args = append(args, server.URL+"/")
		for _, line := range []string{"/: 4 links", "/0: 1 links", "/1: 1 links", "/missing: fetch: 404 Not Found"} {
			want = append(want, server.URL+line)
		}
	}
	out, err := exec.Command(filepath.Join(bin, "crawler"), args...).Output()
	got := strings.Split(strings.TrimSpace(strings.ReplaceAll(string(out), " (attempt 2)", "")), "\n")
	slices.Sort(got)
	slices.Sort(want)
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("crawler ended with %v, and printed:\n%s", err, out)
	}
	for _, s := range sites {
		if s.most != 1 || s.requests != 5 {
			t.Errorf("a site had %d requests, and %d at once", s.requests, s.most)
		}
	}
}
