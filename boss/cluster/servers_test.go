package cluster_test

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	_ "unsafe" // for linkname

	"github.com/nats-io/nats-server/v2/server"

	. "github.com/bossworker/bossworker/test/daemontest" //nolint:revive // see main_test.go
)

const (
	serverVariable = "CLUSTER_TEST_SERVER"
	// With this set, the servers and the fault tests keep the timing of production.
	realTimeVariable = "CLUSTER_TEST_REAL_TIME"
)

var realTime = os.Getenv(realTimeVariable) != ""

// An election takes up to nine seconds, and the server has no option for that. Only
// servers that get killed are hurried, since on a busy machine it makes for needless elections.
var (
	//go:linkname minElection github.com/nats-io/nats-server/v2/server.minElectionTimeout
	minElection time.Duration
	//go:linkname maxElection github.com/nats-io/nats-server/v2/server.maxElectionTimeout
	maxElection time.Duration
	//go:linkname heartbeat github.com/nats-io/nats-server/v2/server.hbInterval
	heartbeat time.Duration
)

func shortenElections() {
	if !realTime {
		minElection, maxElection, heartbeat = 700*time.Millisecond, 1400*time.Millisecond, 100*time.Millisecond
	}
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// reserveAddress keeps a port for a server, also while that is down. On Linux a
// socket that is bound but does not listen keeps the system from giving the port
// out, and lets the server in. One that listened would not, even after its closing,
// if a child that was just being started had a copy.
func reserveAddress(t *testing.T) string {
	syscall.ForkLock.RLock()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	syscall.CloseOnExec(fd)
	syscall.ForkLock.RUnlock()
	Must(t, errors.Join(err, syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1),
		syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}})))
	bound, err := syscall.Getsockname(fd)
	Must(t, err)
	if release := func() { _ = syscall.Close(fd) }; runtime.GOOS == "linux" {
		t.Cleanup(release)
	} else {
		release()
	}
	return fmt.Sprint("127.0.0.1:", bound.(*syscall.SockaddrInet4).Port)
}

// configure writes the files of n servers that form a cluster, or of a lone one.
// They keep their addresses to themselves, so that a boss behind a proxy stays there.
func configure(t *testing.T, n int, extra string) (files, addresses []string) {
	dir := t.TempDir()
	var routes []string
	for range n {
		addresses, routes = append(addresses, reserveAddress(t)), append(routes, reserveAddress(t))
	}
	for i := range n {
		name := fmt.Sprint("n", i)
		text := fmt.Sprintf("server_name: %s\nlisten: %q\njetstream { store_dir: %q, max_file_store: 16GB }\n%s\n",
			name, addresses[i], filepath.Join(dir, name), extra)
		if n > 1 {
			text += fmt.Sprintf("cluster { name: test, listen: %q, no_advertise: true, routes: [\"nats://%s\"] }\n",
				routes[i], strings.Join(routes, `", "nats://`))
		}
		files = append(files, filepath.Join(dir, name+".conf"))
		check(os.WriteFile(files[i], []byte(text), 0o600))
	}
	return files, addresses
}

var withPassword = fmt.Sprintf("authorization { user: %s, password: %s }", user, password)

func startServer(file string) *server.Server {
	options, err := server.ProcessConfigFile(file)
	check(err)
	options.NoSigs = true
	s, err := server.NewServer(options)
	check(err)
	s.Start()
	if !s.ReadyForConnections(time.Minute) {
		log.Panicf("the server of %s has not started", file)
	}
	return s
}

// runServer starts a server that ends with the test.
func runServer(t *testing.T, file string) *server.Server {
	s := startServer(file)
	t.Cleanup(func() {
		s.Shutdown()
		s.WaitForShutdown()
	})
	return s
}

// startEmbedded starts servers in this process, which end with the test.
func startEmbedded(t *testing.T, n int, extra string) (url string) {
	files, addresses := configure(t, n, extra)
	var servers []*server.Server
	for _, file := range files {
		servers = append(servers, runServer(t, file))
	}
	until(t, "a leader", func() bool {
		return n == 1 || slices.ContainsFunc(servers, func(s *server.Server) bool { return len(s.JetStreamClusterPeers()) == n })
	})
	return strings.Join(addresses, ",")
}

func oneServer(t *testing.T) string    { return startEmbedded(t, 1, withPassword) }
func threeServers(t *testing.T) string { return startEmbedded(t, 3, withPassword) }

func serveUntilOrphaned(file string) {
	shortenElections()
	startServer(file)
	fmt.Println()
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}

// A serverProcess is a server in a process of its own, which can be killed.
type serverProcess struct {
	file, address string
	cmd           *exec.Cmd
}

func startServerProcesses(t *testing.T, n int) (servers []*serverProcess) {
	files, addresses := configure(t, n, withPassword)
	for i, file := range files {
		m := &serverProcess{file: file, address: addresses[i]}
		m.start(t)
		t.Cleanup(m.kill)
		servers = append(servers, m)
	}
	return servers
}

func (m *serverProcess) start(t *testing.T) {
	m.cmd = exec.Command(os.Args[0])
	m.cmd.Env, m.cmd.Stderr = append(os.Environ(), serverVariable+"="+m.file), os.Stderr
	_, err := m.cmd.StdinPipe()
	Must(t, err)
	ready, err := m.cmd.StdoutPipe()
	Must(t, err)
	Must(t, m.cmd.Start())
	_, err = ready.Read(make([]byte, 1))
	Must(t, err)
}

func (m *serverProcess) kill() {
	_ = m.cmd.Process.Kill() // it may be dead already
	_ = m.cmd.Wait()
}
