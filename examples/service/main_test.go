package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/bossworker/bossworker/client"
)

// With this variable set, the test binary is the service.
const serviceVariable = "SERVICE_TEST_MAIN"

func TestMain(m *testing.M) {
	client.Main()
	if os.Getenv(serviceVariable) != "" {
		main()
		return
	}
	m.Run()
}

type service struct {
	t        *testing.T
	cmd      *exec.Cmd
	stdout   *bufio.Reader
	dir, url string
}

func startService(t *testing.T, args ...string) *service {
	s := &service{t: t, dir: t.TempDir()}
	s.writeModel(`{"good": 1}`)
	args = append(args, "-listen", "127.0.0.1:0", "-model", s.dir+"/model.json", "-traces", s.dir+"/traces.jsonl")
	s.cmd = exec.CommandContext(t.Context(), os.Args[0], args...)
	s.cmd.Env, s.cmd.Stderr = append(os.Environ(), serviceVariable+"=1"), t.Output()
	stdout, err := s.cmd.StdoutPipe()
	s.must(err)
	s.must(s.cmd.Start())
	t.Cleanup(func() { _ = s.cmd.Wait() })
	s.stdout = bufio.NewReader(stdout)
	s.url = "http://" + strings.TrimPrefix(s.line(), "listening on ") + "/score"
	return s
}

func (s *service) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *service) line() string {
	s.t.Helper()
	line, err := s.stdout.ReadString('\n')
	s.must(err)
	return strings.TrimSpace(line)
}

func (s *service) writeModel(text string) {
	s.must(os.WriteFile(filepath.Join(s.dir, "model.json"), []byte(text), 0o600))
}

func traceID(n int) string { return fmt.Sprintf("%032x", n) }

// post sends a text in the numbered trace, and returns the status and the body.
func (s *service) post(trace int, text string) string {
	request, err := http.NewRequest(http.MethodPost, s.url, strings.NewReader(text))
	if err != nil {
		return err.Error()
	}
	request.Header.Set("traceparent", "00-"+traceID(trace)+"-0000000000000001-01")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", strings.TrimSpace(string(body)))
}

func (s *service) expect(trace int, text, want string) {
	s.t.Helper()
	if got := s.post(trace, text); !strings.HasPrefix(got, want) {
		s.t.Errorf("%q: got %q, want %q", text, got, want)
	}
}

func (s *service) reload(model, want string) {
	s.t.Helper()
	s.writeModel(model)
	s.must(s.cmd.Process.Signal(syscall.SIGHUP))
	if got := s.line(); !strings.HasPrefix(got, want) {
		s.t.Errorf("after SIGHUP: got %q, want %q", got, want)
	}
}

type span struct {
	Name                string
	SpanContext, Parent struct{ TraceID, SpanID string }
	Attributes          []map[string]any
}

// stop ends the service, and returns its spans by trace.
func (s *service) stop() map[string][]span {
	s.must(s.cmd.Process.Signal(syscall.SIGTERM))
	s.must(s.cmd.Wait())
	text, err := os.ReadFile(filepath.Join(s.dir, "traces.jsonl"))
	s.must(err)
	traces := map[string][]span{}
	for line := range strings.Lines(string(text)) {
		var one span
		s.must(json.Unmarshal([]byte(line), &one))
		traces[one.SpanContext.TraceID] = append(traces[one.SpanContext.TraceID], one)
	}
	return traces
}

func TestEverySpanOfARequestIsInOneTrace(t *testing.T) {
	const requests = 20
	s := startService(t, "-workers", "2", "-recycle", "3", "-deadline", "20s")
	for n := 1; n <= requests; n++ {
		s.expect(n, "good good", "200 2")
	}
	traces, pids := s.stop(), map[any]bool{}
	for n := 1; n <= requests; n++ {
		spans, parent := traces[traceID(n)], "0000000000000001"
		for _, name := range []string{"POST /score", "submit score", "run score", "weigh"} {
			at := slices.IndexFunc(spans, func(s span) bool { return s.Name == name && s.Parent.SpanID == parent })
			if at < 0 {
				t.Fatalf("request %d has no span %q below %s, only %v", n, name, parent, spans)
			}
			parent = spans[at].SpanContext.SpanID
			for _, a := range spans[at].Attributes {
				if pid, ok := a["process.pid"]; ok {
					pids[pid] = true
				}
			}
		}
	}
	if len(pids) < requests/3 {
		t.Errorf("only %d workers ran the requests, so few were recycled", len(pids))
	}
}

func TestBadRequestsCostOnlyThemselves(t *testing.T) {
	s := startService(t, "-workers", "1", "-deadline", "20s")
	s.expect(1, "crash", "500")
	s.expect(2, "", "400 the text has no words")
	s.expect(3, "good", "200 1")
}

func TestDeadlineAndOverload(t *testing.T) {
	const requests = 8
	s := startService(t, "-workers", "1", "-queue", "1", "-deadline", "1s")
	answers := make(chan string)
	for n := range requests {
		go func() { answers <- s.post(n+1, "hang") }()
	}
	counts := map[string]int{}
	for range requests {
		counts[(<-answers)[:3]]++
	}
	if counts["503"] == 0 || counts["504"] < 2 || counts["503"]+counts["504"] != requests {
		t.Errorf("the statuses were %v", counts)
	}
}

func TestReloadOnSIGHUP(t *testing.T) {
	s := startService(t, "-workers", "2", "-deadline", "20s")
	s.reload(`{"good": 5}`, "reloaded")
	s.expect(1, "good", "200 5")
	s.reload(`not JSON`, "keeping the old model")
	s.expect(2, "good", "200 5")
}
