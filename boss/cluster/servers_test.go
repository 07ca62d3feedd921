package cluster_test

import (
	"log"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	. "github.com/bossworker/bossworker/test/daemontest" //nolint:revive // see main_test.go
	"github.com/bossworker/bossworker/test/testnats"
)

const withPassword = testnats.WithPassword

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// serverDir returns a directory that is in memory, if there is much room for that. A server
// makes and syncs files for each atomic batch, which on a disk takes a quarter of the tests'
// CPU. What a killed server has written stays either way.
func serverDir(t *testing.T) string {
	const inMemory, room = "/dev/shm", 2 << 30
	var fs syscall.Statfs_t
	if err := syscall.Statfs(inMemory, &fs); err != nil || float64(fs.Bavail)*float64(fs.Bsize) < room {
		return t.TempDir()
	}
	dir, err := os.MkdirTemp(inMemory, "bossworker-nats") //nolint:usetesting // t.TempDir cannot be told where
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() { Must(t, os.RemoveAll(dir)) })
	return dir
}

// newServers returns n servers that have not started, and that end with the test.
func newServers(t *testing.T, n int, extra string) []*testnats.Server {
	servers, err := testnats.Configure(serverDir(t), n, extra)
	Must(t, err)
	for _, s := range servers {
		t.Cleanup(s.Close)
	}
	return servers
}

func configure(t *testing.T, n int, extra string) (files, addresses []string) {
	for _, s := range newServers(t, n, extra) {
		files, addresses = append(files, s.File), append(addresses, s.Address)
	}
	return files, addresses
}

// runServer starts a server that ends with the test.
func runServer(t *testing.T, file string) *server.Server {
	s, err := testnats.Embed(file)
	Must(t, err)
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

// startServerProcesses starts servers that can be killed.
func startServerProcesses(t *testing.T, n int) []*testnats.Server {
	servers := newServers(t, n, withPassword)
	for _, s := range servers {
		Must(t, s.Start())
	}
	return servers
}

func newProxy(t *testing.T, url string) *testnats.Proxy {
	p, err := testnats.NewProxy(url)
	Must(t, err)
	t.Cleanup(p.Close)
	return p
}

// cut blocks some directions, until restore is called or the test ends.
func cut(t *testing.T, directions ...*testnats.Direction) (restore func()) {
	restore = testnats.Cut(directions...)
	t.Cleanup(restore)
	return restore
}
