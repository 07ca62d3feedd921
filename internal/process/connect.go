package process

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"
	"google.golang.org/grpc"

	"github.com/bossworker/bossworker/internal/wire"
)

// Start starts the child's process. The files of its Spec are not needed afterwards.
// After an error the child is dead.
func (c *Child) Start() error {
	err := c.start()
	if err == nil {
		return nil
	}
	if c.PID() == 0 {
		c.exited(0, Status{})
	}
	c.killGroup()
	c.Wait()
	c.endHandshake("")
	return err
}

func (c *Child) start() (err error) {
	// A boss starts before its directory is made. If we were killed between the two,
	// nobody else could remove that.
	if c.spec.Role == Boss {
		c.handshakePipe, err = c.fork(nil)
		if err != nil {
			return err
		}
	}
	c.socketDir, err = c.spec.makeSocketDir()
	if err != nil {
		return err
	}
	if c.handshakePipe == nil {
		c.handshakePipe, err = c.fork(pluginEnvironment(c.socketDir))
		if err != nil {
			return err
		}
	}
	c.sendSettings(c.socketDir)
	return nil
}

// Connect connects to a child that has been started. It has no time limit of its
// own: Kill makes it return. After an error the child is dead, and if that came of
// its own doing, the error is ErrDied and Wait tells how.
func (c *Child) Connect() (*grpc.ClientConn, error) {
	run := &childRunner{child: c}
	conn, err := c.connect(run)
	defer c.endHandshake(run.socket)
	if err == nil {
		if len(c.spec.Wrap) > 0 {
			c.server = listenerPID(run.socket)
		}
		return conn, nil
	}
	c.killGroup()
	switch status := c.Wait(); {
	case c.pluginDir == "":
		return nil, err
	case status.Signal == syscall.SIGKILL && run.socket != "":
		return nil, fmt.Errorf("connecting to the %s: %w", c.spec.Role, err)
	default:
		return nil, fmt.Errorf("%w: %w", ErrDied, err)
	}
}

// ErrDied means that a child was started, but ended before it could be reached.
var ErrDied = errors.New("the process ended before it could be reached")

// ServerPID returns the id of the process that Connect has reached. Under a wrapper
// that forks, it is a descendant of the child.
func (c *Child) ServerPID() int { return cmp.Or(c.server, c.PID()) }

// listenerPID returns the process that listens on a socket, or 0.
func listenerPID(socket string) (pid int) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return 0
	}
	defer func() { _ = conn.Close() }()
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { pid = peerPID(int(fd)) })
	}
	return pid
}

func (c *Child) endHandshake(socket string) {
	if c.handshakePipe != nil {
		_ = c.handshakePipe.Close()
	}
	removeSocketDir(socket, c.pluginDir, c.socketDir)
}

func (c *Child) connect(run *childRunner) (*grpc.ClientConn, error) {
	client := plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:  handshake,
		Plugins:          plugin.PluginSet{string(c.spec.Role): new(service)},
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		GRPCDialOptions:  wire.DialOptions(),
		UnixSocketConfig: &plugin.UnixSocketConfig{TempDir: c.socketDir},
		SkipHostEnv:      true,
		StartTimeout:     math.MaxInt64,
		Logger:           hclog.NewNullLogger(),
		RunnerFunc: func(_ hclog.Logger, _ *exec.Cmd, dir string) (runner.Runner, error) {
			c.pluginDir = dir
			return run, nil
		},
	})
	// This opens streams, so on success the connection no longer needs its socket.
	protocol, err := client.Client()
	if err != nil {
		return nil, err
	}
	return protocol.(*plugin.GRPCClient).Conn, nil
}

// A childRunner shows go-plugin no more of a child than its handshake. The
// plugin's own Kill is never needed: it would ask politely, and wait for ever on
// a frozen process. Closing the connection and the child's death free all that
// go-plugin holds.
type childRunner struct {
	child  *Child
	socket string // from the handshake
}

func (*childRunner) Start(context.Context) error { return nil }

func (r *childRunner) Wait(context.Context) error {
	<-r.child.Done()
	return nil
}

func (r *childRunner) Kill(context.Context) error {
	r.child.Kill()
	return nil
}

func (r *childRunner) Stdout() io.ReadCloser           { return r.child.handshakePipe }
func (r *childRunner) Stderr() io.ReadCloser           { return io.NopCloser(strings.NewReader("")) }
func (r *childRunner) Name() string                    { return string(r.child.spec.Role) }
func (r *childRunner) ID() string                      { return strconv.Itoa(r.child.PID()) }
func (r *childRunner) Diagnose(context.Context) string { return "" }

func (r *childRunner) PluginToHost(network, address string) (string, string, error) {
	r.socket = address
	return network, address, nil
}

func (r *childRunner) HostToPlugin(network, address string) (string, string, error) {
	return network, address, nil
}
