package docs_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bossworker/bossworker/test/testproc"
)

// unavailable is the exit status of a script that lacks a program.
const unavailable = 77

// prelude comes before each script. Fixtures call its functions.
var prelude = fmt.Sprintf(`set -e -o pipefail
trap 'echo "failed: $BASH_COMMAND" >&2' ERR
hook() { if [ -e "$1" ]; then . "./$1"; fi; }
unavailable() { echo "$1"; exit %d; }
need() { for program; do command -v "$program" >/dev/null || unavailable "$program is not installed"; done; }
same() { [ "$1" = "$2" ] || { echo "got '$1'; want '$2'"; exit 1; }; }
installNATS() {
	local server=github.com/nats-io/nats-server/v2
	go -C "$CHECKOUT" list -deps $server >/dev/null || unavailable "the NATS server is not in the module cache"
	# Unlike go build, go run takes the linked program from the build cache.
	go -C "$CHECKOUT" run -exec cp $server "$GOBIN/nats-server"
}
`, unavailable)

// outsideAddress matches what could lead a command off this machine.
var outsideAddress = regexp.MustCompile(`\b(https?|tls|nats)://[a-z]\S*`)

// A sandbox is a directory in which commands meet only the test's own daemon and servers.
type sandbox struct {
	t   *testing.T
	dir string
	// loopback replaces the pages' web site, and the port of NATS, with the test's own.
	loopback *strings.Replacer
}

func newSandbox(t *testing.T) *sandbox {
	t.Helper()
	testproc.Need(t, "bash")
	dir, err := os.MkdirTemp("/tmp", "docs") //nolint:usetesting // t.TempDir can be too long for a socket's path
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	must(t, os.Mkdir(filepath.Join(dir, "bin"), 0o700))

	testproc.LinkPython(t, filepath.Join(dir, "bin"))
	site := httptest.NewServer(http.HandlerFunc(serveSite))
	t.Cleanup(site.Close)
	return &sandbox{t, dir, strings.NewReplacer("https://example.org", site.URL, "4222", freePort(t))}
}

func serveSite(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/old":
		w.WriteHeader(http.StatusNotFound)
	case "/private":
		w.WriteHeader(http.StatusForbidden)
	default:
		fmt.Fprintln(w, "a page")
	}
}

func freePort(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
}

// writeFilesOf makes the files of a page's fixture, and those that the page itself shows.
func (s *sandbox) writeFilesOf(p page) {
	s.t.Helper()
	for _, file := range p.fixture(s.t) {
		s.write(file.Name, string(file.Data))
	}
	for _, b := range p.blocks {
		if b.file != "" {
			s.write(b.file, b.text)
		}
	}
}

// write makes a file. It is executable, in case it stands for a program of the reader's.
func (s *sandbox) write(name, content string) {
	s.t.Helper()
	path := filepath.Join(s.dir, name)
	must(s.t, os.MkdirAll(filepath.Dir(path), 0o700))
	// A child that another test forks meanwhile would hold the file open for writing,
	// and running it would fail with ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	must(s.t, os.WriteFile(path, []byte(s.loopback.Replace(content)), 0o700))
}

// run runs a script, and then ends all that it has left running.
func (s *sandbox) run(script string) {
	s.t.Helper()
	script = s.loopback.Replace(script)
	if address := outsideAddress.FindString(script); address != "" {
		s.t.Fatalf("the commands name %s; use https://example.org, or mark the block as not run", address)
	}
	// A file, unlike a pipe, does not make Run wait for servers in the background.
	log, err := os.Create(filepath.Join(s.dir, "transcript"))
	must(s.t, err)
	defer log.Close()

	ctx, cancel := context.WithTimeout(s.t.Context(), 5*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "bash", "-c", prelude+script)
	cmd.Dir, cmd.Env = s.dir, s.environment()
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	must(s.t, cmd.Start())
	failure := cmd.Wait()
	s.stopDaemons()
	_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // usually nothing is left

	transcript, err := os.ReadFile(log.Name())
	must(s.t, err)
	if cmd.ProcessState.ExitCode() == unavailable {
		testproc.Unavailable(s.t, string(transcript))
	}
	if failure != nil {
		s.t.Fatalf("%v from:\n%s\nIt printed:\n%s", failure, script, transcript)
	}
}

func (s *sandbox) environment() []string {
	s.t.Helper()
	root, err := filepath.Abs(checkout)
	must(s.t, err)
	self, err := os.Executable()
	must(s.t, err)
	bin := filepath.Join(s.dir, "bin")
	return append(os.Environ(),
		"PATH="+bin+":"+filepath.Dir(testproc.Binary(s.t))+":"+os.Getenv("PATH"),
		"CHECKOUT="+root,
		"SANDBOX="+s.dir,
		"TEST_BINARY="+self, // a worker with the tasks of this package's examples
		"GOBIN="+bin,
		"GOPROXY=off",
		"no_proxy=*",
		"XDG_STATE_HOME="+s.dir,
		"BOSSWORKER_SOCKET="+filepath.Join(s.dir, "default.sock"),
		"TZ=UTC", // on the night when the clocks change, --at 02:00 would be refused
	)
}

// stopDaemons ends the daemons that the script has detached.
func (s *sandbox) stopDaemons() {
	sockets, err := filepath.Glob(filepath.Join(s.dir, "*.sock"))
	must(s.t, err)
	for _, socket := range sockets {
		out, err := exec.Command(testproc.Binary(s.t), "stop", "--drain", "0", "--socket", socket).CombinedOutput()
		if err != nil {
			s.t.Errorf("stopping the daemon at %s: %v: %s", socket, err, out)
		}
	}
}
