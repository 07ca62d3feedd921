package wire

import (
	"context"
	"net"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// localSockets are the credentials of a unix socket, which its permissions guard.
// The handshake is gRPC's one way to let both ends adjust their connection.
type localSockets struct {
	credentials.TransportCredentials
}

func socketCredentials() credentials.TransportCredentials {
	return localSockets{insecure.NewCredentials()}
}

func (c localSockets) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return c.TransportCredentials.ClientHandshake(ctx, authority, tune(conn))
}

func (c localSockets) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return c.TransportCredentials.ServerHandshake(tune(conn))
}

func (c localSockets) Clone() credentials.TransportCredentials { return c }

func tune(conn net.Conn) net.Conn {
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return conn
	}
	// The kernel grants what it can. More room means fewer turns for a large payload.
	_ = socket.SetWriteBuffer(2 << 20)
	return newRawSocket(socket)
}
