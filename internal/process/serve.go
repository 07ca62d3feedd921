package process

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	"github.com/bossworker/bossworker/internal/wire"
)

var handshake = plugin.HandshakeConfig{
	ProtocolVersion:  wire.Version,
	MagicCookieKey:   "BOSSWORKER_PLUGIN",
	MagicCookieValue: "1",
}

// pluginVariables steer go-plugin. They must reach neither a job's commands nor,
// from an application that is itself a plugin, our children.
var pluginVariables = []string{
	handshake.MagicCookieKey, plugin.EnvUnixSocketDir, plugin.EnvUnixSocketGroup,
	"PLUGIN_MIN_PORT", "PLUGIN_MAX_PORT", "PLUGIN_PROTOCOL_VERSIONS", "PLUGIN_CLIENT_CERT", "PLUGIN_MULTIPLEX_GRPC",
}

// pluginEnvironment returns what a server of go-plugin expects from its host.
func pluginEnvironment(socketDir string) []string {
	return []string{
		handshake.MagicCookieKey + "=" + handshake.MagicCookieValue,
		fmt.Sprint("PLUGIN_PROTOCOL_VERSIONS=", wire.Version),
		// A worker of the first release also removes the parent of this path when it
		// exits. With the slash, that is the directory itself.
		plugin.EnvUnixSocketDir + "=" + socketDir + "/",
	}
}

// service is the one plugin that a child serves.
type service struct {
	plugin.NetRPCUnsupportedPlugin
	register func(*grpc.Server)
}

func (s *service) GRPCServer(_ *plugin.GRPCBroker, server *grpc.Server) error {
	s.register(server)
	return nil
}

func (*service) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return conn, nil
}

// Serve starts this child's gRPC server, and tells the parent where it listens.
func Serve(register func(*grpc.Server)) error {
	listening, failed := make(chan *plugin.ReattachConfig), make(chan struct{})
	go plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: handshake,
		Plugins:         plugin.PluginSet{string(role): &service{register: register}},
		GRPCServer: func(options []grpc.ServerOption) *grpc.Server {
			return grpc.NewServer(append(options, wire.ServerOptions()...)...)
		},
		Logger: hclog.New(&hclog.LoggerOptions{Level: hclog.Error, Name: "bossworker"}),
		// Only in this mode does go-plugin leave os.Stdout and os.Stderr alone.
		// They belong to the application, whose init may be printing already.
		Test: &plugin.ServeTestConfig{ReattachConfigCh: listening, CloseCh: failed},
	})
	select {
	case <-failed:
		return fmt.Errorf("cannot listen on a socket in %s; it needs room, and a command in Config.Wrap must leave it writable", filepath.Dir(ownSocketDir()))
	case at := <-listening:
		for _, name := range pluginVariables {
			_ = os.Unsetenv(name)
		}
		pipe := os.NewFile(uintptr(fds.Handshake), "handshake")
		_, err := fmt.Fprintf(pipe, "%d|%d|%s|%s|%s\n", plugin.CoreProtocolVersion, wire.Version, at.Addr.Network(), at.Addr, at.Protocol)
		return errors.Join(err, pipe.Close())
	}
}

// Exit ends a child, first removing the socket that a dead parent could not.
func Exit(err error) {
	if role == Boss {
		RemoveSockets(mark)
	} else if role == Worker {
		// The socket may be appearing at this moment, and then the first try fails.
		for range 3 {
			if os.RemoveAll(ownSocketDir()) == nil {
				break
			}
		}
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "bossworker %s: %v\n", cmp.Or(role, Worker), err)
		os.Exit(2)
	}
	os.Exit(0)
}
