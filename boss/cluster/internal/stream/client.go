// Package stream is the cluster's adapter to NATS JetStream, and the only package
// that imports its client. It offers an ordered store of records that are named by
// subjects, with atomic conditional writes, and work queues on top of it.
//
// This is all that the cluster assumes about NATS:
//
//   - An atomic batch is stored whole or not at all, under consecutive sequence
//     numbers, and only if each of its conditions holds. A batch without an answer
//     may have been stored, or may be stored at any later time.
//   - A read from the stream's leader sees every confirmed write, except just after
//     an election. A conclusion from a missing record needs a conditional write.
//   - A work item is delivered at least once, until it is acknowledged. Acks are not
//     tied to a receiver, and any of them may be lost.
//   - Announcements and other plain messages may be lost.
//   - A server drops a client that reads too slowly, so bulk data has a connection
//     of its own and a limit on the bytes in flight (read.go).
//   - A long listing comes in pages that are cut from different moments (list.go).
package stream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// MaxRecord is the most data in one record. It leaves room for headers under the
// smallest max_payload that is accepted.
const MaxRecord = minPayload - 1<<10

const minPayload = 1 << 20

// Version 2.12.0 accepts atomic batches in a stream's configuration, but refuses
// the conditions that the cluster puts on them.
var minVersion = []int{2, 12, 1}

// Config says how to reach the servers.
type Config struct {
	URL                  string
	TLS                  bool
	Creds, Cert, Key, CA string
	User, Password       string

	// RequestTimeout is how long to wait for one answer before asking again.
	RequestTimeout time.Duration
	// RetryLimit is how long to go on asking.
	RetryLimit time.Duration

	Log func(level slog.Level, event, detail string)
	// Reconnected is called when announcements may have been lost.
	Reconnected func()
}

// A Client is two connections. The control connection carries the writes that renew
// a lease, and work items. The bulk connection carries reads, large values and
// announcements, so that losing it for slowness costs no lease.
//
// Its methods may be called from many goroutines. They fail with ErrClosed once the
// client is closed.
type Client struct {
	config        Config
	control, bulk jetstream.JetStream
	reads         readLimiter
	closed        context.Context
	close         context.CancelFunc
}

// Connect makes one try to reach a server, and checks that it is safe to use.
func Connect(config Config) (*Client, error) {
	c := &Client{config: config}
	c.closed, c.close = context.WithCancel(context.Background())
	var err error
	c.control, err = c.connect(
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil {
				config.Log(slog.LevelWarn, "lost the connection to NATS", err.Error())
			}
		}),
		nats.ReconnectHandler(func(conn *nats.Conn) {
			config.Log(slog.LevelInfo, "connected to NATS", conn.ConnectedUrlRedacted())
		}),
	)
	if err != nil {
		return nil, err
	}
	c.bulk, err = c.connect(nats.ReconnectHandler(func(*nats.Conn) { config.Reconnected() }))
	if err != nil {
		c.control.Conn().Close()
		return nil, err
	}
	return c, nil
}

func (c *Client) connect(handlers ...nats.Option) (jetstream.JetStream, error) {
	conn, err := nats.Connect(c.config.URL, append(c.config.options(), handlers...)...)
	if err != nil {
		err = fmt.Errorf("cannot connect to NATS at %s: %w", c.config.URL, err)
		if unreachable(err) {
			return nil, err
		}
		return nil, refusal{err}
	}
	if err := checkServer(conn); err != nil {
		defer conn.Close()
		if !conn.IsConnected() { // the library then reports zero values
			return nil, nats.ErrDisconnected
		}
		return nil, refusal{fmt.Errorf("the NATS server at %s %w", conn.ConnectedUrlRedacted(), err)}
	}
	return jetstream.New(conn)
}

func (config Config) options() []nats.Option {
	wait := config.RequestTimeout
	options := []nats.Option{
		nats.Name("bossworker"),
		nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(wait / 5), nats.ReconnectJitter(wait/5, wait/5), nats.Timeout(wait),
		// A server that has gone silent must be given up for another well within a lease.
		nats.PingInterval(wait), nats.MaxPingsOutstanding(2), nats.FlusherTimeout(4 * wait),
		// What could not be sent must fail now, and not arrive after it was given up.
		nats.ReconnectBufSize(-1),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			config.Log(slog.LevelWarn, "NATS reports an error", err.Error())
		}),
	}
	if config.TLS {
		options = append(options, nats.Secure())
	} else {
		// A server on loopback may name others that are not.
		options = append(options, nats.IgnoreDiscoveredServers())
	}
	if config.CA != "" {
		options = append(options, nats.RootCAs(config.CA))
	}
	if config.Cert != "" {
		options = append(options, nats.ClientCert(config.Cert, config.Key))
	}
	if config.Creds != "" {
		options = append(options, nats.UserCredentials(config.Creds))
	}
	if config.User != "" {
		options = append(options, nats.UserInfo(config.User, config.Password))
	}
	return options
}

func checkServer(conn *nats.Conn) error {
	version := make([]int, 3)
	// What cannot be read stays 0, which is too old.
	_, _ = fmt.Sscanf(conn.ConnectedServerVersion(), "%d.%d.%d", &version[0], &version[1], &version[2])
	switch {
	case !conn.AuthRequired():
		return errors.New("lets anyone in, who could then run jobs on this machine: give it users (for certificates, with verify_and_map)")
	case conn.MaxPayload() < minPayload:
		return errors.New("has a max_payload below the 1MB that bossworker needs")
	case slices.Compare(version, minVersion) < 0:
		return fmt.Errorf("is version %s, and bossworker needs 2.12.1 or later", conn.ConnectedServerVersion())
	}
	return nil
}

// Close ends all requests and both connections.
func (c *Client) Close() {
	c.close()
	c.control.Conn().Close()
	c.bulk.Conn().Close()
}

// Subscribe passes plain messages to receive, one at a time.
func (c *Client) Subscribe(filter string, receive func(subject string, data []byte)) error {
	_, err := c.bulk.Conn().Subscribe(filter, func(m *nats.Msg) { receive(m.Subject, m.Data) })
	return err
}

// Broadcast sends a plain message, which may be lost.
func (c *Client) Broadcast(subject string, data []byte) {
	_ = c.control.Conn().Publish(subject, data) // callers do not rely on it
}
