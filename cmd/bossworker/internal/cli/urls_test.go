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
	"runtime"
	"slices"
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
	FinalURL                      string `json:"final_url"`
}

func checkList(t *testing.T, status int, list []string, flags ...string) (results []urlResult) {
	t.Helper()
	r := launch(t, append([]string{"urls", "--json", "-k"}, flags...)...)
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

func pagesOf(site string, n int) []string {
	pages := make([]string, n)
	for i := range pages {
		pages[i] = fmt.Sprint(site, "/", i)
	}
	return pages
}

func serveHTTP(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

const jsonCookie = `state={"name":"Zoë", "path":"a\\b"}`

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
	case kind == "html-only" && !strings.Contains(r.Header.Get("Accept"), "text/html"), kind == "english" && !strings.Contains(r.Header.Get("Accept-Language"), "en"):
		w.WriteHeader(http.StatusNotFound)
	case kind == "a" && r.RequestURI != "/a%2Fb/%C3%BC":
		w.WriteHeader(http.StatusNotFound)
	case kind == "json-cookie" && r.Header.Get("Cookie") != jsonCookie:
		w.Header().Set("Set-Cookie", jsonCookie+"; Path=/; HttpOnly")
		http.Redirect(w, r, r.URL.Path, http.StatusFound)
	case kind == "to-mail":
		http.Redirect(w, r, "mailto:a@example.test", http.StatusFound)
	case kind == "refuses-head" && r.Method == http.MethodHead, kind == "only-head" && r.Method != http.MethodHead:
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
		"/refuses-head": "exists 200", "/endless": "exists 200", "/stalled-body": "exists 200", "/query?q=a b#top": "exists 200",
		"/html-only": "exists 200", "/english": "exists 200", "/a%2Fb/ü": "exists 200", "/json-cookie": "exists 200",
		"/to-mail":  "unknown 0 a redirect leads nowhere: not an http",
		"/code/404": "missing 404 HTTP 404 Not Found", "/to/code/410": "missing 410", "/only-head": "missing 404",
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
	if summary := r.file("stderr"); !strings.HasPrefix(summary, "2 URLs in ") || !strings.HasSuffix(summary, ": 1 exists, 1 missing\n") {
		t.Errorf("the summary is %q", summary)
	}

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
	checkList(t, 0, pagesOf(server.URL, requests))
	if n := connections.Load(); n > requests/4 {
		t.Errorf("%d connections for %d requests", n, requests)
	}
}

// requestLog counts the requests for each path.
type requestLog struct {
	mu     sync.Mutex
	counts map[string]int
}

func (l *requestLog) add(path string) (count int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.counts == nil {
		l.counts = map[string]int{}
	}
	l.counts[path]++
	return l.counts[path]
}

func (l *requestLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return fmt.Sprint(l.counts)
}

func TestEachPageIsFetchedOnce(t *testing.T) {
	t.Parallel()
	var requests requestLog
	site := serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		if count := requests.add(r.URL.Path); r.URL.Path == "/not-yet" && count < 3 {
			http.Redirect(w, r, r.URL.Path, http.StatusFound)
			return
		}
		awkwardSite(w, r)
	}).URL
	list := strings.Fields(strings.Repeat(site+"/page ", 200))
	list = append(list, site+"/page#top", site+"/x/../page", site+"/to/page", site+"/code/404", site+"/code/404", site+"/not-yet")
	for i, r := range checkList(t, 1, list) {
		if r.Input != list[i] || (r.Verdict == "exists") == strings.HasSuffix(r.Input, "404") {
			t.Errorf("got %+v", r)
		}
	}
	if got, want := requests.String(), "map[/code/404:1 /not-yet:3 /page:1 /to/page:1]"; got != want {
		t.Errorf("got the requests %s, want %s", got, want)
	}
}

func TestHeadersAndPasswordsStayWhereTheyBelong(t *testing.T) {
	t.Parallel()
	var requests requestLog
	note := func(name string, r *http.Request) {
		_, password, _ := r.BasicAuth()
		requests.add(strings.Join([]string{name, r.URL.Path, password, r.Header.Get("X-Token"), r.UserAgent()[:4]}, ","))
	}
	other := serveHTTP(t, func(_ http.ResponseWriter, r *http.Request) { note("other", r) }).URL
	site := serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		note("site", r)
		if to := map[string]string{"/inside": "/page", "/outside": other}[r.URL.Path]; to != "" {
			http.Redirect(w, r, to, http.StatusFound)
		}
	}).URL
	withPassword := strings.Replace(site, "//", "//me:se%63ret@", 1)
	r := launch(t, "urls", "-k", "--json", "--report", "report.html", "--joblog", "log", "-H", "X-Token: secret-token", "-H", "User-Agent: mine",
		withPassword+"/inside", withPassword+"/outside", "http://me:sec/ret@[")
	stdout := r.exit(1)
	const want = "map[other,/,,,boss:1 site,/inside,secret,secret-token,mine:1 site,/outside,secret,secret-token,mine:1 site,/page,secret,secret-token,mine:1]"
	if got := requests.String(); got != want {
		t.Errorf("got the requests %s, want %s", got, want)
	}
	wantIn(t, stdout, `"final_url":"`+strings.Replace(site, "//", "//me:xxxxx@", 1)+`/page"`)
	for _, text := range []string{stdout, r.file("stderr"), r.file("report.html"), r.file("log")} {
		if text == "" || strings.Contains(text, "ret@") || strings.Contains(text, "secret") {
			t.Errorf("want no secret in %q", text)
		}
	}
}

func TestURLsFromArgumentsTablesAndAResumedLog(t *testing.T) {
	t.Parallel()
	var requests requestLog
	site := serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		if count := requests.add(r.URL.Path); r.URL.Path == "/late" && count == 1 {
			w.WriteHeader(http.StatusNotFound)
		}
	}).URL
	dir := t.TempDir()
	args := []string{"urls", "-k", "--joblog", "log", "--resume", saved(t, "url,title\n"+site+"/a,\"A, a\"\n"), site + "/late", saved(t, site+"/b # note\n")}
	if got, want := launchIn(t, dir, args...).exit(1), "exists\t"+site+"/a\nmissing\t"+site+"/late\tHTTP 404 Not Found\nexists\t"+site+"/b\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := launchIn(t, dir, args...).exit(0); got != "exists\t"+site+"/late\n" || requests.String() != "map[/a:1 /b:1 /late:2]" {
		t.Errorf("resumed: got %q after %s", got, &requests)
	}
}

func TestAStoppedCheckAnswersForAllItRead(t *testing.T) {
	t.Parallel()
	site := serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.URL.Path, "/code/") {
			<-r.Context().Done()
		}
		awkwardSite(w, r)
	}).URL
	hanging := append(pagesOf(site, 50), site+"/0")
	for status, flags := range map[int][]string{1: {"--fail-fast", site + "/code/404"}, 124: {"--deadline", "0.3"}} {
		r := launch(t, slices.Concat([]string{"urls", "--json", "-k", "--timeout", "0"}, flags, hanging, []string{"-"})...)
		lines := strings.Split(strings.TrimSpace(r.exit(status)), "\n")
		for i, line := range lines {
			stopped := strings.Contains(line, `"status":"cancelled"`) || strings.Contains(line, `"status":"skipped"`)
			if line != "" && (!strings.HasPrefix(line, fmt.Sprintf(`{"seq":%d,`, i+1)) || stopped == strings.Contains(line, "/code/404")) {
				t.Errorf("%s: line %d is %s", flags, i+1, line)
			}
		}
		r.expectStderr("the input was not read to its end")
	}
}

func TestCertificatesAreVerified(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(awkwardSite))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	if r := checkList(t, 1, []string{server.URL})[0]; r.Verdict != "unknown" || !strings.Contains(r.Error, "certificate") {
		t.Errorf("got %+v", r)
	}
	trust(t, server)
	checkList(t, 0, []string{server.URL, strings.TrimPrefix(server.URL, "https://") + "/no-scheme"})
}

// trust makes a test server's certificate the only root.
func trust(t *testing.T, server *httptest.Server) {
	if runtime.GOOS != "linux" {
		t.Skip("SSL_CERT_FILE is read only on Linux")
	}
	t.Setenv("SSL_CERT_FILE", saved(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))))
}

// silencedListener's first connection stays open, but sends nothing once silent is set.
type silencedListener struct {
	net.Listener
	accepted atomic.Int64
	silent   atomic.Bool
}

type silencedConn struct {
	net.Conn
	silent *atomic.Bool
}

func (l *silencedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil && l.accepted.Add(1) == 1 {
		return silencedConn{conn, &l.silent}, nil
	}
	return conn, err
}

func (c silencedConn) Write(p []byte) (int, error) {
	if c.silent.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func TestASilentHTTP2ConnectionIsReplaced(t *testing.T) {
	patiently(t, 2*time.Second, func(timeout time.Duration) bool {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.ProtoMajor != 2 || r.URL.Path == "/a|b" && r.RequestURI != "/a|b" {
				w.WriteHeader(http.StatusBadRequest)
			}
		}))
		listener := &silencedListener{Listener: server.Listener}
		server.Listener, server.EnableHTTP2 = listener, true
		server.StartTLS()
		defer server.Close()
		trust(t, server)
		r := launch(t, "urls", "--timeout", timeout.String())
		r.send(server.URL + "/a|b\n")
		r.expectLine("exists\t" + server.URL + "/a|b")
		listener.silent.Store(true)
		r.send(strings.Join(pagesOf(server.URL, 5), "\n"))
		r.must(r.stdin.Close())
		rest := string(must(io.ReadAll(r.stdout)))
		if !strings.Contains(rest, "timed out") && strings.Count(rest, "exists\t") != 5 {
			t.Fatalf("got %s", rest)
		}
		return !strings.Contains(rest, "timed out")
	})
}

func TestProxyVariablesAndInternationalNames(t *testing.T) {
	proxy := serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		if r.RequestURI != "http://xn--bcher-kva.example/page" {
			w.WriteHeader(http.StatusBadGateway)
		}
	})
	useProxy(t, proxy.URL)
	checkList(t, 0, []string{"http://BÜCHER.example/page"})
}

// useProxy sends every request that is not for loopback to a server of the test's.
func useProxy(t *testing.T, url string) {
	t.Setenv("HTTP_PROXY", url)
	t.Setenv("HTTPS_PROXY", url)
	t.Setenv("NO_PROXY", "other.invalid")
}
