package daemon

import (
	"context"
	"errors"
	"log/slog"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/bossworker/bossworker/boss/internal/loop"
	"github.com/bossworker/bossworker/boss/internal/session"
	pb "github.com/bossworker/bossworker/proto"
)

var errStopped = status.Error(codes.Unavailable, "the daemon has stopped")

// call has the loop handle an event on behalf of a client's request.
func (d *Daemon) call(ctx context.Context, event loop.Event) error {
	err := d.loop.Call(ctx, event)
	if errors.Is(err, loop.ErrStopped) {
		return errStopped
	}
	return err
}

// A sessionServer serves the pools that dial the daemon's socket.
type sessionServer struct {
	pb.UnimplementedBossServiceServer
	daemon *Daemon
}

// Session serves a remote client, whose jobs end when it leaves.
func (s sessionServer) Session(stream pb.BossService_SessionServer) error {
	d := s.daemon
	client := &remoteClient{daemon: d}
	client.session = session.New(d.loop, client)
	if err := d.call(stream.Context(), clientConnected{client}); err != nil {
		return err
	}
	go func() {
		client.session.Receive(stream)
		<-stream.Context().Done()
		d.loop.Post(clientLost{client})
	}()
	return client.session.Transmit(stream)
}

// A remoteClient is a pool from Dial. It belongs to the loop.
type remoteClient struct {
	daemon  *Daemon
	session *session.Session
	guard   *slowReaderGuard // nil in a cluster, whose queue takes output off the workers
}

// admit decides where the client's jobs run. They end with its connection, so a
// queue that no other boss works on has no need to know of them.
func (c *remoteClient) admit() {
	d := c.daemon
	if d.inCluster {
		c.session.Client.Forwarder = newForwarder(d)
	} else {
		c.guard = newSlowReaderGuard(d, c.session)
		c.session.Client.Sink = c.guard
	}
	d.clients[c] = struct{}{}
	ready := &pb.Ready{
		Workers: uint32(d.loop.Scheduler.Size()), TimeoutNs: d.config.TimeoutNs, MaxQueued: d.config.MaxQueued,
		Cluster: d.inCluster, ExtendedQueue: true,
	}
	c.session.Send(0, func(m *pb.SessionResponse) { m.Ready = ready })
}

// Configure refuses a reload. Only the daemon's owner sets its workers' settings.
func (c *remoteClient) Configure(request *pb.SessionRequest) {
	if request.Reload != nil {
		refusal := &pb.Failure{Message: []byte("only the program that started a daemon can reload it")}
		c.session.Send(0, func(m *pb.SessionResponse) { m.Reloaded = &pb.Reloaded{Failure: refusal} })
	}
}

// Credit lets a job write more.
func (c *remoteClient) Credit(credit *pb.Credit) {
	if c.guard != nil {
		c.guard.credit(credit)
	}
}

// Leave ends the client's jobs and its session.
func (c *remoteClient) Leave(err error) {
	if err != nil {
		c.daemon.log(slog.LevelWarn, "bad request", err.Error())
	}
	c.dismiss()
}

func (c *remoteClient) dismiss() {
	if _, connected := c.daemon.clients[c]; !connected {
		return
	}
	delete(c.daemon.clients, c)
	c.session.Close()
	if c.guard != nil {
		c.guard.close()
	}
	c.session.End()
}
