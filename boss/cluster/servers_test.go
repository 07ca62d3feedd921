package cluster_test

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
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

// startEmbedded starts servers in this process, which end with the test.
func startEmbedded(t *testing.T, n int, extra string) (url string) {
	files, addresses := configure(t, n, extra)
	var servers []*server.Server
	for _, file := range files {
		s := startServer(file)
		t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
		servers = append(servers, s)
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

// A proxy leads to servers. While it is cut, nothing passes and nothing fails; what
// was sent meanwhile arrives when it is restored.
type proxy struct {
	url      string
	up, down sync.RWMutex
}

func newProxy(t *testing.T, url string) *proxy {
	w := new(proxy)
	var ends []string
	for address := range strings.SplitSeq(url, ",") {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		Must(t, err)
		t.Cleanup(func() { _ = l.Close() })
		ends = append(ends, l.Addr().String())
		go func() {
			for {
				near, err := l.Accept()
				if err != nil {
					return
				}
				far, err := net.Dial("tcp", address)
				if err != nil {
					_ = near.Close()
					continue
				}
				go relay(far, near, &w.up)
				go relay(near, far, &w.down)
			}
		}()
	}
	w.url = strings.Join(ends, ",")
	return w
}

func relay(to, from net.Conn, gate *sync.RWMutex) {
	defer func() { _ = to.Close() }()
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		gate.RLock()
		_, _ = to.Write(buffer[:n])
		gate.RUnlock()
		if err != nil {
			return
		}
	}
}

// cut blocks some of a proxy's directions, until restore is called or the test ends.
func cut(t *testing.T, directions ...*sync.RWMutex) (restore func()) {
	for _, gate := range directions {
		gate.Lock()
	}
	restore = sync.OnceFunc(func() {
		for _, gate := range directions {
			gate.Unlock()
		}
	})
	t.Cleanup(restore)
	return restore
}
