package cli

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

type urlResult struct {
	Input, Status, Error, Verdict string
	HTTPStatus                    int `json:"http_status"`
	Attempts                      int
}

func checkList(t *testing.T, status int, list []string) (results []urlResult) {
	t.Helper()
	r := launch(t, "urls", "--json", "-k")
	r.send(strings.Join(list, "\n"))
	r.must(r.stdin.Close())
	for line := range strings.Lines(r.exit(status)) {
		results = append(results, urlResult{})
		r.must(json.Unmarshal([]byte(line), &results[len(results)-1]))
	}
	if len(results) != len(list) {
		t.Fatalf("%d results for %d URLs", len(results), len(list))
	}
	return results
}

func serveHTTP(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

func awkwardSite(w http.ResponseWriter, r *http.Request) {
	kind, argument, _ := strings.Cut(r.URL.Path[1:], "/")
	code, _ := strconv.Atoi(argument)
	switch _, noCookie := r.Cookie("seen"); {
	case !strings.HasPrefix(r.UserAgent(), "bossworker"):
		w.WriteHeader(http.StatusTeapot)
	case kind == "code":
		w.WriteHeader(code)
	case kind == "to":
		http.Redirect(w, r, "/"+argument, http.StatusMovedPermanently)
	case kind == "loop", kind == "cookie" && noCookie != nil:
		http.SetCookie(w, &http.Cookie{Name: "seen", Value: "yes"})
		http.Redirect(w, r, r.URL.Path, http.StatusFound)
	case kind == "shy-of-head" && r.Method == http.MethodHead, kind == "fond-of-head" && r.Method != http.MethodHead:
		w.WriteHeader(http.StatusNotFound)
	case kind == "endless":
		for chunk := make([]byte, 1<<16); r.Context().Err() == nil; {
			_, _ = w.Write(chunk)
		}
	case kind == "stalled-body":
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	case kind == "query" && r.URL.Query().Get("q") != "a b":
		w.WriteHeader(http.StatusNotFound)
	case kind == "hang-up":
		panic(http.ErrAbortHandler)
	}
}

func TestVerdicts(t *testing.T) {
	t.Parallel()
	site := serveHTTP(t, awkwardSite).URL
	var list, want []string
	for url, verdict := range map[string]string{
		"/code/200": "exists 200", "/code/204": "exists 204", "/to/to/code/200": "exists 200", "/cookie": "exists 200",
		"/shy-of-head": "exists 200", "/endless": "exists 200", "/stalled-body": "exists 200", "/query?q=a b#top": "exists 200",
		"/code/404": "missing 404 HTTP 404 Not Found", "/to/code/410": "missing 410", "/fond-of-head": "missing 404",
		"/code/403": "unknown 403 HTTP 403 Forbidden", "/code/500": "unknown 500", "/code/302": "unknown 302",
		"/loop": "unknown 0 more than 20 redirects", "/hang-up": "unknown 0",
		"file:///dev/null": "unknown 0 not an http or https URL", "two words": "unknown 0 not an http", "http://[": "unknown 0 not a URL",
	} {
		if url[0] == '/' {
			url = site + url
		}
		list, want = append(list, url), append(want, verdict)
	}
	for i, r := range checkList(t, 1, list) {
		if got := fmt.Sprintf("%s %d %s", r.Verdict, r.HTTPStatus, r.Error); !strings.HasPrefix(got, want[i]) || (r.Status == "ok") != (r.Verdict == "exists") {
			t.Errorf("%s: got %s (%s), want %s", r.Input, got, r.Status, want[i])
		}
	}
}

func TestVerdictsArePrintedAsTheyCome(t *testing.T) {
	t.Parallel()
	answer := make(chan struct{}, 1)
	site := serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/silent" {
			select {
			case <-answer:
			case <-r.Context().Done():
			}
		}
		awkwardSite(w, r)
	}).URL
	r := launch(t, "urls", "--timeout", "0")
	r.send("\ufeffURL\r\n# a comment\r\n" + site + "/silent\r\n\r\n  \"" + site + "/code/404\" \r\n")
	r.must(r.stdin.Close())
	r.expectLine("missing\t" + site + "/code/404\tHTTP 404 Not Found")
	answer <- struct{}{}
	r.expectLine("exists\t" + site + "/silent")
	r.exit(1)
	r.expectStderr("2 URLs in")

	r = launch(t, "urls", "--timeout", "0.05")
	r.send(site + "/silent\n")
	r.expectLine("unknown\t" + site + "/silent\ttimed out after 50ms")
}

func TestThirtyTwoAtOnceOnReusedConnections(t *testing.T) {
	t.Parallel()
	const requests = 600
	var connections, active, arrived atomic.Int64
	full := make(chan struct{})
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer active.Add(-1)
		if active.Add(1) > 32 {
			t.Error("more than 32 at once")
		}
		if arrived.Add(1) == 32 {
			close(full)
		}
		select {
		case <-full:
			_, _ = io.WriteString(w, strings.Repeat("page", 100))
		case <-r.Context().Done():
		}
	}))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.Start()
	defer server.Close()
	checkList(t, 0, strings.Fields(strings.Repeat(server.URL+" ", requests)))
	if n := connections.Load(); n > requests/4 {
		t.Errorf("%d connections for %d requests", n, requests)
	}
}

func TestRetryAfter(t *testing.T) {
	t.Parallel()
	var first sync.Map
	site := serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		at, again := first.LoadOrStore(r.URL.Path, time.Now())
		if !again {
			w.Header().Set("Retry-After", r.URL.Path[1:])
			w.WriteHeader(http.StatusTooManyRequests)
		} else if time.Since(at.(time.Time)) < time.Second {
			t.Errorf("%s was asked again too soon", r.URL.Path)
		}
	}).URL
	results := checkList(t, 1, []string{site + "/1", site + "/60"})
	if results[0].Verdict != "exists" || results[1].Error != "HTTP 429 Too Many Requests; retry after 1m0s" {
		t.Errorf("got %+v", results)
	}
	// A wait that does not fit the timeout takes another attempt.
	first.Clear()
	patiently(t, time.Second, func(timeout time.Duration) bool {
		r := launch(t, "urls", "--json", "--timeout", timeout.String(), "--attempts", "2")
		r.send(fmt.Sprintln(site + "/" + fmt.Sprint(timeout.Seconds())))
		line := r.line()
		if !strings.Contains(line, `"attempts":2`) {
			t.Errorf("got %s", line)
		}
		return strings.Contains(line, `"verdict":"exists"`)
	})
}

func TestCertificatesAreVerified(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(awkwardSite))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	if r := checkList(t, 1, []string{server.URL})[0]; r.Verdict != "unknown" || !strings.Contains(r.Error, "certificate") {
		t.Errorf("got %+v", r)
	}
	if runtime.GOOS != "linux" {
		return // SSL_CERT_FILE is not read
	}
	roots := filepath.Join(t.TempDir(), "roots.pem")
	if err := os.WriteFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("SSL_CERT_FILE", roots)
	checkList(t, 0, []string{server.URL, strings.TrimPrefix(server.URL, "https://") + "/no-scheme"})
}

func TestProxyVariables(t *testing.T) {
	const page = "http://site.invalid/page"
	proxy := serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		if r.RequestURI != page {
			w.WriteHeader(http.StatusBadGateway)
		}
	})
	t.Setenv("HTTP_PROXY", proxy.URL)
	t.Setenv("NO_PROXY", "other.invalid")
	checkList(t, 0, []string{page})
}
