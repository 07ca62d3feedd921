package cluster_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/bossworker/bossworker/boss/cluster"
	"github.com/bossworker/bossworker/client"
	. "github.com/bossworker/bossworker/test/daemontest" //nolint:revive // its helpers are used on most lines
	"github.com/bossworker/bossworker/test/testnats"
	"github.com/bossworker/bossworker/test/testproc"
)

const user, password = testnats.User, testnats.Password

var queues atomic.Int32

func TestMain(m *testing.M) {
	client.Main()
	testnats.Main()
	// The race detector would sleep for a second at each exit of each process.
	check(os.Setenv("GORACE", "atexit_sleep_ms=0"))
	// The servers in this process make much garbage, and keep little.
	debug.SetGCPercent(400)
	// The tests mostly wait for leases and elections, so more than one a CPU can run.
	check(flag.Set("test.parallel", "6"))
	cluster.NewQueue, cluster.Until = func(t *testing.T) cluster.Options { return newQueue(oneServer(t)) }, until
	m.Run()
}

// newQueue returns the options of a queue that no other test uses.
func newQueue(url string) cluster.Options {
	return cluster.Options{URL: url, Name: fmt.Sprint("q", queues.Add(1)), User: user, Password: password, Size: 64 << 20}
}

// A testBoss is a running boss, and a client of it.
type testBoss struct {
	*client.Pool
	daemon *client.Pool
	socket string
	pid    int
	log    *logBuffer
}

// A logBuffer keeps what a boss has logged.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(line)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func join(t *testing.T, options cluster.Options, config client.Config) testBoss {
	t.Helper()
	m := testBoss{socket: Socket(t), log: new(logBuffer)}
	m.daemon = serveAndLog(t, m.socket, options, config, m.log)
	m.Pool = Dial(t, m.socket)
	m.pid = Status(t, m.Pool).PID
	return m
}

// The tests' bosses have a lease that no slow machine can make them lose, whatever
// their options say. One gets shortLease only when its fault is about to come, and
// as an option it makes the others quick to look.
const shortLease = 2 * time.Second

// setLease returns when the boss has told the others.
func (m testBoss) setLease(t *testing.T, js jetstream.JetStream, lease time.Duration) {
	t.Helper()
	subject := cluster.LeaseSubject(m.pid)
	done, err := js.Conn().SubscribeSync(subject + ".done")
	Must(t, err)
	defer func() { _ = done.Unsubscribe() }()
	until(t, "a new lease", func() bool {
		_ = js.Conn().Publish(subject, []byte(lease.String())) // it may be lost, and is then sent again
		answer, err := done.NextMsg(250 * time.Millisecond)
		return err == nil && string(answer.Data) == lease.String()
	})
}

func serve(t *testing.T, socket string, options cluster.Options, config client.Config) {
	t.Helper()
	serveAndLog(t, socket, options, config, io.Discard)
}

func serveAndLog(t *testing.T, socket string, options cluster.Options, config client.Config, log io.Writer) *client.Pool {
	t.Helper()
	config.Logger = slog.New(slog.NewTextHandler(io.MultiWriter(t.Output(), log), nil))
	daemon, err := client.Serve(client.Daemon{Config: config, Socket: socket, Queue: cluster.Adjustable(options)})
	Must(t, err)
	t.Cleanup(func() { _ = daemon.Close() })
	return daemon
}

func workers(n int) client.Config { return client.Config{Workers: n} }

var submitOnly = workers(-1)

// admin is a connection for looking at the streams.
func admin(t *testing.T, url string) jetstream.JetStream {
	t.Helper()
	conn, err := nats.Connect(url, nats.UserInfo(user, password), nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond))
	Must(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(time.Second))
	Must(t, err)
	return js
}

// openStream returns one of a queue's streams: "jobs" or "ids".
func openStream(t *testing.T, js jetstream.JetStream, options cluster.Options, kind string) (s jetstream.Stream) {
	t.Helper()
	name := "bossworker_" + options.Name + "_" + kind
	until(t, "the stream "+name, func() bool {
		var err error
		s, err = js.Stream(context.Background(), name)
		return err == nil && (s.CachedInfo().Cluster == nil || s.CachedInfo().Cluster.Leader != "")
	})
	return s
}

// records counts a stream's messages, apart from the bosses' heartbeats.
func records(t *testing.T, s jetstream.Stream) (n uint64) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	info, err := s.Info(ctx, jetstream.WithSubjectFilter(">"))
	Must(t, err)
	for subject, count := range info.State.Subjects {
		if !strings.Contains(subject, ".boss.") {
			n += count
		}
	}
	return n
}

// until waits for what may take a lease and an election. It asks less often the longer
// that takes, since a status reads many records.
func until(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); time.Sleep(min(10*time.Millisecond+time.Since(began)/4, 250*time.Millisecond)) {
		if time.Since(began) > 2*time.Minute {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func TestOnThreeServers(t *testing.T) {
	t.Parallel()
	url := threeServers(t)
	t.Run("StreamsAreSafe", func(t *testing.T) { streamsAreSafe(t, url) })
	Run(t, func(t *testing.T, config client.Config) string {
		socket := Socket(t)
		serve(t, socket, newQueue(url), config)
		return socket
	})
}

func TestCommands(t *testing.T) {
	t.Parallel()
	path := filepath.Dir(testproc.Binary(t)) + string(filepath.ListSeparator) + os.Getenv("PATH")
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, "PATH="+path, "URL="+oneServer(t), "FRONT="+Socket(t), "BACK="+Socket(t))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"listening": func(_ *testscript.TestScript, _ bool, sockets []string) {
			for _, socket := range sockets {
				until(t, "a daemon", func() bool { _, err := os.Stat(socket); return err == nil })
			}
		}},
	})
}
