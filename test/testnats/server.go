// Package testnats runs real NATS servers on loopback for the cluster's tests and the
// soak, and proxies that make the way to them slow or cut it.
package testnats

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"time"
	_ "unsafe" // for linkname

	"github.com/nats-io/nats-server/v2/server"
)

// The login that [WithPassword] accepts.
const (
	User     = "boss"
	Password = "secret"
)

// WithPassword is the part of a configuration that asks for a login.
const WithPassword = "authorization { user: " + User + ", password: " + Password + " }"

// fileVariable names the configuration file of a process that is to be a server.
const fileVariable = "TESTNATS_SERVER"

// RealTime says that servers and fault tests keep the timing of production.
var RealTime = os.Getenv("CLUSTER_TEST_REAL_TIME") != ""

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

// Main never returns in a process that [Server.Start] has started. That process ends
// when its parent does.
func Main() {
	file := os.Getenv(fileVariable)
	if file == "" {
		return
	}
	if !RealTime {
		minElection, maxElection, heartbeat = 700*time.Millisecond, 1400*time.Millisecond, 100*time.Millisecond
	}
	if testing.Testing() {
		// Idle threads and collections of a small heap would take much of a test's CPU.
		runtime.GOMAXPROCS(1)
		debug.SetGCPercent(400)
	}
	if _, err := Embed(file); err != nil {
		log.Fatal(err)
	}
	fmt.Println()
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}

// Embed starts a server in this process.
func Embed(file string) (*server.Server, error) {
	options, err := server.ProcessConfigFile(file)
	if err != nil {
		return nil, err
	}
	options.NoSigs = true
	s, err := server.NewServer(options)
	if err != nil {
		return nil, err
	}
	s.Start()
	if !s.ReadyForConnections(time.Minute) {
		return nil, fmt.Errorf("the server of %s has not started", file)
	}
	return s, nil
}

// A Server is a configuration, and the process that runs it, if any.
type Server struct {
	File, Address string
	ports         [2]*port // for clients, and for the other servers
	cmd           *exec.Cmd
}

// Configure writes the files of n servers that form a cluster, or of a lone one. They
// are named n0, n1 and so on, and must be closed. They keep their addresses to themselves,
// so that a boss behind a proxy stays there.
func Configure(dir string, n int, extra string) (servers []*Server, err error) {
	var routes []string
	for range n {
		forClients, clientsErr := reservePort()
		forServers, serversErr := reservePort()
		if err := errors.Join(clientsErr, serversErr); err != nil {
			return nil, err
		}
		servers = append(servers, &Server{Address: forClients.address, ports: [2]*port{forClients, forServers}})
		routes = append(routes, forServers.address)
	}
	for i, s := range servers {
		name := fmt.Sprint("n", i)
		text := fmt.Sprintf("server_name: %s\nlisten: %q\njetstream { store_dir: %q, max_file_store: 16GB }\n%s\n",
			name, s.Address, filepath.Join(dir, name), extra)
		if n > 1 {
			text += fmt.Sprintf("cluster { name: test, listen: %q, no_advertise: true, routes: [\"nats://%s\"] }\n",
				routes[i], strings.Join(routes, `", "nats://`))
		}
		s.File = filepath.Join(dir, name+".conf")
		if err := os.WriteFile(s.File, []byte(text), 0o600); err != nil {
			return nil, err
		}
	}
	return servers, nil
}

// Start runs the server in a process of its own, and returns when it takes connections.
// The process is this program, which must call [Main].
func (s *Server) Start() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), fileVariable+"="+s.File), os.Stderr
	if _, err := cmd.StdinPipe(); err != nil {
		return err
	}
	ready, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	s.cmd = cmd
	_, err = ready.Read(make([]byte, 1))
	return err
}

// PID returns the id of the process that was last started.
func (s *Server) PID() int { return s.cmd.Process.Pid }

// Kill returns when the server's process, if it has one, is dead.
func (s *Server) Kill() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill() // it may be dead already
		_ = s.cmd.Wait()
	}
}

// Close kills the server, and gives up its ports.
func (s *Server) Close() {
	s.Kill()
	for _, p := range s.ports {
		p.release()
	}
}
