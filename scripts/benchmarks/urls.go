package main

import (
	"bufio"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

func init() { suites["urls"] = urlChecks }

// urlChecks races `bossworker urls` against a Python thread pool, on loopback
// servers. Each time is that of the whole program, start-up included.
func urlChecks(b *bench) ([]row, error) {
	version, err := output(exec.Command(b.python, "--version"))
	if err != nil {
		return nil, fmt.Errorf("this suite needs Python: %w", err)
	}
	fmt.Printf("Peer: %s\n\n", version)
	program, err := b.build("cmd/bossworker")
	if err != nil {
		return nil, err
	}
	site := httptest.NewServer(http.HandlerFunc(servePage))
	b.later(site.Close)

	slow, quick, more := b.listOf(50, site.URL+"/slow/"), b.listOf(20_000, site.URL+"/quick/"), b.listOf(200_000, site.URL+"/quick/")
	python := func(list inputList, mode string) measure {
		return list.seconds(b.python, "scripts/benchmarks/peers/urls.py", mode)
	}
	rows := []row{
		{work: "50 URLs that answer after 290 ms", unit: "s", lowerIsBetter: true, bound: 1,
			ours: slow.seconds(program, "urls"), peers: []peer{{name: "32 Python threads", measure: python(slow, "urllib")}}},
		{work: "20,000 quick URLs", unit: "/s", must: 5, rounds: 3, ours: quick.perSecond(quick.seconds(program, "urls")),
			peers: []peer{
				{name: "32 Python threads with urllib", measure: quick.perSecond(python(quick, "urllib"))},
				// It follows no redirect and knows no proxy, so it is no URL checker.
				{name: "with bare kept-alive connections", measure: quick.perSecond(python(quick, "keepalive")), reference: true},
			}},
		{work: "ten times as many: 200,000 URLs with `-k --json --report --attempts 2`", unit: "/s", rounds: 1,
			ours: more.perSecond(more.seconds(program, "urls", "-k", "--json", "--attempts", "2", "--report", filepath.Join(b.dir, "report.html")))},
	}
	return append(rows, politenessRows(program)...), nil
}

func servePage(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, "/slow/") {
		time.Sleep(290 * time.Millisecond)
	}
	_, _ = w.Write([]byte("here\n"))
}

// A politeRun is the figures of one list: 100 pages of a site that allows 10 a
// second, and after them 1,000 pages of ten other hosts.
type politeRun struct {
	seconds, requests float64
	// othersSeconds is when the last of the other hosts' pages was reported.
	othersSeconds float64
}

func politenessRows(program string) []row {
	// Each second lets ten requests in, the first ten at once: the last can come after 9 s.
	const leastSeconds = 9
	mixed := sync.OnceValues(func() (politeRun, error) { return runPolitely(program, 100) })
	figure := func(of func(politeRun) float64) measure {
		return func() (float64, error) {
			run, err := mixed()
			return of(run), err
		}
	}
	return []row{
		{work: "100 pages of a site that allows 10 a second: time, over the least possible", unit: "×", lowerIsBetter: true, rounds: 1, bound: 1.3,
			ours: figure(func(r politeRun) float64 { return r.seconds / leastSeconds })},
		{work: "100 pages of a site that allows 10 a second: requests", unit: "", lowerIsBetter: true, rounds: 1, bound: 150,
			ours: figure(func(r politeRun) float64 { return r.requests })},
		{work: "1,000 pages of other hosts, listed after a site that allows 10 a second", unit: "s", lowerIsBetter: true, rounds: 1,
			ours: figure(func(r politeRun) float64 { return r.othersSeconds }),
			peers: []peer{{name: "listed alone", reference: true, measure: func() (float64, error) {
				run, err := runPolitely(program, 0)
				return run.othersSeconds, err
			}}}},
	}
}

// limitedSite answers 429 after ten requests, until a second has passed since the first of them.
type limitedSite struct {
	mu                 sync.Mutex
	windowEnd          time.Time
	inWindow, requests int
}

func (s *limitedSite) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Now().After(s.windowEnd) {
		s.windowEnd, s.inWindow = time.Now().Add(time.Second), 0
	}
	s.requests++
	s.inWindow++
	if s.inWindow > 10 {
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	}
}

func runPolitely(program string, limitedPages int) (run politeRun, err error) {
	limiter := &limitedSite{}
	limited := httptest.NewServer(limiter)
	defer limited.Close()
	var list []string
	for i := range limitedPages {
		list = append(list, fmt.Sprint(limited.URL, "/", i))
	}
	for range 10 {
		other := httptest.NewServer(http.HandlerFunc(servePage))
		defer other.Close()
		for i := range 100 {
			list = append(list, fmt.Sprint(other.URL, "/", i))
		}
	}
	cmd := exec.Command(program, "urls")
	cmd.Stdin = strings.NewReader(strings.Join(list, "\n"))
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return run, err
	}
	start := time.Now()
	if err := cmd.Start(); err != nil {
		return run, err
	}
	var existing []string
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		url := strings.TrimPrefix(lines.Text(), "exists\t")
		existing = append(existing, url)
		if !strings.HasPrefix(url, limited.URL+"/") {
			run.othersSeconds = time.Since(start).Seconds()
		}
	}
	err = cmd.Wait()
	limiter.mu.Lock()
	defer limiter.mu.Unlock()
	run.seconds, run.requests = time.Since(start).Seconds(), float64(limiter.requests)
	if err == nil && !slices.Equal(slices.Sorted(slices.Values(existing)), slices.Sorted(slices.Values(list))) {
		err = fmt.Errorf("the %d lines printed are not the %d pages listed", len(existing), len(list))
	}
	return run, err
}
