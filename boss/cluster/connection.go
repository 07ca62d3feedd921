package cluster

import (
	"context"
	"log/slog"
	"strings"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
)

// A connection is one boss's way to the streams of a queue. It does not change once it is open.
type connection struct {
	options    Options
	subjects   subjects
	bossID     uint64
	background *background

	client    *stream.Client
	jobs, ids *stream.Stream
}

// dial makes one try to reach the servers. The connection has no streams yet.
func dial(o Options, log func(slog.Level, string, string), reconnected func()) (*connection, error) {
	secure, err := o.check()
	if err != nil {
		return nil, err
	}
	client, err := stream.Connect(stream.Config{
		URL: o.URL, TLS: secure, Creds: o.Creds, Cert: o.Cert, Key: o.Key, CA: o.CA, User: o.User, Password: o.Password,
		RequestTimeout: o.requestTimeout(), RetryLimit: o.retryLimit(), Log: log, Reconnected: reconnected,
	})
	if err != nil {
		return nil, err
	}
	return &connection{options: o, subjects: subjectsFor(o.Name), bossID: newBossID(), background: newBackground(log), client: client}, nil
}

// workQueue returns the work queue of a name, as all bosses share it.
func (c *connection) workQueue(name string) *stream.WorkQueue {
	return c.jobs.WorkQueue(strings.ReplaceAll(name, ".", "_"), c.subjects.work(name), c.options.Lease/3)
}

// deleteSoon makes one try to remove a record that would otherwise expire.
func (c *connection) deleteSoon(seq uint64) {
	c.background.start(func() {
		ctx, cancel := context.WithTimeout(c.background.ctx, c.options.retryLimit())
		defer cancel()
		_ = c.jobs.Delete(ctx, seq)
	})
}

// close ends all background work, and then the connections.
func (c *connection) close() {
	c.background.stop()
	c.client.Close()
}
