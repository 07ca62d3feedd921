package process

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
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

// Connect starts the child and connects to it. It has no time limit of its own:
// Kill makes it return. After an error the child is dead, and if that came of its
// own doing, the error is ErrDied and Wait tells how.
func (c *Child) Connect() (*grpc.ClientConn, error) {
	run := &childRunner{child: c}
	defer run.cleanUp()
	conn, err := c.connect(run)
	switch {
	case err == nil:
		return conn, nil
	case c.PID() == 0:
		c.exited(0, Status{})
		return nil, err
	}
	c.killGroup()
	switch status := c.Wait(); {
	case run.dir == "":
		return nil, err
	case status.Signal == syscall.SIGKILL && run.socket != "":
		return nil, fmt.Errorf("connecting to the %s: %w", c.spec.Role, err)
	default:
		return nil, fmt.Errorf("%w: %w", ErrDied, err)
	}
}

// ErrDied means that a child was started, but ended before it could be reached.
var ErrDied = errors.New("the process ended before it could be reached")

func (c *Child) connect(run *childRunner) (_ *grpc.ClientConn, err error) {
	// A boss starts before its directory is made. If we were killed between the two,
	// nobody else could remove that.
	if c.spec.Role == Boss {
		run.handshakePipe, err = c.start(nil)
		if err != nil {
			return nil, err
		}
	}
	run.outer, err = makeSocketDir(c.spec.Pool)
	if err != nil {
		return nil, err
	}
	client := plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:  handshake,
		Plugins:          plugin.PluginSet{string(c.spec.Role): new(service)},
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		GRPCDialOptions:  wire.DialOptions(),
		UnixSocketConfig: &plugin.UnixSocketConfig{TempDir: run.outer},
		SkipHostEnv:      true,
		StartTimeout:     math.MaxInt64,
		Logger:           hclog.NewNullLogger(),
		RunnerFunc: func(_ hclog.Logger, cmd *exec.Cmd, dir string) (runner.Runner, error) {
			run.variables, run.dir = cmd.Env, dir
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
	child         *Child
	variables     []string
	handshakePipe *os.File
	// go-plugin makes a directory inside ours, and the handshake names a socket there.
	outer, dir, socket string
}

func (r *childRunner) Start(context.Context) (err error) {
	if r.handshakePipe == nil {
		r.handshakePipe, err = r.child.start(r.variables)
	}
	if err == nil {
		r.child.sendSettings(r.dir)
	}
	return err
}

func (r *childRunner) cleanUp() {
	if r.handshakePipe != nil {
		_ = r.handshakePipe.Close()
	}
	removeSocketDir(r.socket, r.dir, r.outer)
}

func (r *childRunner) Wait(context.Context) error {
	<-r.child.Done()
	return nil
}

func (r *childRunner) Kill(context.Context) error {
	r.child.Kill()
	return nil
}

func (r *childRunner) Stdout() io.ReadCloser           { return r.handshakePipe }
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
