package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/bossworker/bossworker/boss/cluster"
	"github.com/bossworker/bossworker/test/testnats"
)

const (
	clusterSize = 3
	// Each death of a boss costs a lease. Where none dies, it is one that a busy
	// machine does not make a boss lose.
	shortLease, longLease = 2500 * time.Millisecond, 18 * time.Second
	// What an election, and the requests that were lost in it, may add to a time limit.
	electionSlack = 10 * time.Second
)

// A testCluster is NATS servers and bosses, each boss behind a proxy of its own.
type testCluster struct {
	*service
	storeDir string
	proxies  []*testnats.Proxy
	cutOff   sync.WaitGroup // until every boss is back

	mu      sync.Mutex // held while a server is down, so that a majority stays up
	servers []*testnats.Server
}

// soakCluster soaks three bosses on three servers.
func (s *soak) soakCluster(q quota) (err error) {
	// Jobs take longer here, and most should still get through between two faults.
	s.slack, s.interval = s.slack+electionSlack, s.interval*2
	defer func() { s.slack, s.interval = s.slack-electionSlack, s.interval/2 }()
	c := &testCluster{service: &service{soak: s}, storeDir: filepath.Join(s.dir, "nats")}
	defer c.close()
	if err := c.startServers(); err != nil {
		return err
	}
	c.faults = []fault{{100, c.slowLink}, {50, c.stallLink}, {50, c.freezeServer}, {500, c.crashServer}}
	c.outages = []outage{c.restartDaemon, c.restartDaemon, c.restartDaemon, c.restartDaemon, c.restartServer, c.cutBossOff}
	c.mend = c.cutOff.Wait
	c.storage = c.measureStorage

	c.setLease(longLease)
	if err := c.runUnderLoad(q.part(2, 3)); err != nil {
		return err
	}
	c.setLease(shortLease)
	return c.runWithOutages(q.part(1, 3))
}

func (c *testCluster) startServers() (err error) {
	if err := os.Mkdir(c.storeDir, 0o700); err != nil {
		return err
	}
	c.servers, err = testnats.Configure(c.storeDir, clusterSize, testnats.WithPassword)
	var addresses []string
	for _, server := range c.servers {
		err = errors.Join(err, c.startServer(server))
		addresses = append(addresses, server.Address)
	}
	if err != nil {
		return err
	}
	for range clusterSize {
		proxy, err := testnats.NewProxy(strings.Join(addresses, ","))
		if err != nil {
			return err
		}
		c.proxies = append(c.proxies, proxy)
	}
	return nil
}

func (c *testCluster) startServer(server *testnats.Server) error {
	err := server.Start()
	if err == nil {
		c.helpers.Store(server.PID(), true)
	}
	return err
}

// measureStorage returns the size of the messages in the streams. The servers' files are
// held only to a ceiling, since a server takes minutes to compact deleted messages away.
func (c *testCluster) measureStorage() usage {
	c.requireBelowCeiling("NATS servers", usage{disk: diskUsage(c.storeDir)})
	var bytes uint64
	var err error
	eventually(c.slack, func() bool { // a stream may be between leaders
		bytes, err = streamBytes(c.proxies[0].URL)
		return err == nil
	})
	if err != nil {
		c.broken(incomplete, "measuring the streams: %v", err)
	}
	return usage{disk: int(bytes >> 20)}
}

func streamBytes(url string) (total uint64, err error) {
	conn, err := nats.Connect(url, nats.UserInfo(testnats.User, testnats.Password))
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return 0, err
	}
	streams := js.ListStreams(context.Background())
	for info := range streams.Info() {
		total += info.State.Bytes
	}
	return total, streams.Err()
}

func (c *testCluster) close() {
	for _, proxy := range c.proxies {
		proxy.Close()
	}
	for _, server := range c.servers {
		server.Close()
	}
	c.helpers.Clear()
}

// setLease describes the bosses that the next start is to have.
func (c *testCluster) setLease(lease time.Duration) {
	c.daemons = nil
	for i, proxy := range c.proxies {
		options := cluster.Options{URL: proxy.URL, User: testnats.User, Password: testnats.Password, Lease: lease}
		c.daemons = append(c.daemons, c.newDaemon(i, 3, options))
	}
}

func (c *testCluster) slowLink(ctx context.Context, d random) {
	proxy, megabits := pick(d, c.proxies...), pick[int64](d, 20, 100)
	c.injected.add("link slowed")
	for _, direction := range []*testnats.Direction{&proxy.Up, &proxy.Down} {
		direction.BytesPerSecond.Store(megabits * 1e6 / 8)
		defer direction.BytesPerSecond.Store(0)
	}
	sleep(ctx, d.duration(2*time.Second))
}

// stallLink lets nothing pass in one direction, for much less than a lease.
func (c *testCluster) stallLink(ctx context.Context, d random) {
	proxy := pick(d, c.proxies...)
	c.injected.add("link stalled")
	defer testnats.Cut(pick(d, &proxy.Up, &proxy.Down))()
	sleep(ctx, d.duration(200*time.Millisecond))
}

func (c *testCluster) freezeServer(_ context.Context, d random) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.freeze(hold(ownPID, pick(d, c.servers...).PID()), d.duration(200*time.Millisecond), "server stopped", nil)
}

// crashServer is restartServer as a fault, since the jobs of connected clients must survive it too.
func (c *testCluster) crashServer(_ context.Context, d random) {
	if err := c.restartServer(d); err != nil {
		c.broken(incomplete, "restarting a server: %v", err)
	}
}

func (c *testCluster) restartServer(d random) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	server := pick(d, c.servers...)
	c.injected.add("server killed")
	server.Kill()
	c.helpers.Delete(server.PID())
	return c.startServer(server)
}

// cutBossOff makes a boss lose its lease. What it has sent meanwhile arrives afterwards.
func (c *testCluster) cutBossOff(d random) error {
	proxy := pick(d, c.proxies...)
	c.injected.add("boss cut off")
	c.cutOff.Go(func() {
		defer testnats.Cut(&proxy.Up, &proxy.Down)()
		time.Sleep(shortLease * 5 / 4)
	})
	return nil
}
