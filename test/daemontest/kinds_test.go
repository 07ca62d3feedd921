package daemontest

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/bossworker/bossworker/boss/cluster"
	"github.com/bossworker/bossworker/boss/store"
	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

func TestMain(m *testing.M) {
	client.Main()
	// The race detector would sleep for a second at each exit of each process.
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0")
	// Most tests wait, so more than one for each CPU can run.
	_ = flag.Set("test.parallel", "4")
	m.Run()
}

// TestPools runs the suite on every kind of pool. Where there is a queue, each
// option is tested on attached jobs and on enqueued ones.
//
// Enqueued jobs reach the same service from Serve as from Dial. So outside CI, each test
// of them runs on two of the four kinds, which between them have both queues and both calls.
func TestPools(t *testing.T) {
	t.Parallel()
	everyPair := os.Getenv("CI") != ""
	t.Run("Start", func(t *testing.T) {
		t.Parallel()
		open := func(t *testing.T, config client.Config) *fixture {
			pool, err := client.Start(config)
			Must(t, err)
			t.Cleanup(func() { _ = pool.Close() })
			return &fixture{pool: pool}
		}
		runAll(t, optionTests, open)
		runAll(t, attachedTests, open)
	})
	for _, kind := range []struct {
		name     string
		newQueue func(*testing.T) client.Queue
		dial     bool
		// queueTests says that it has daemonTests outside CI, instead of the enqueued optionTests.
		queueTests bool
	}{
		{"Serve", newStore, false, false},
		{"Dial", newStore, true, true},
		{"ClusterServe", startNATS(t), false, true},
		{"ClusterDial", startNATS(t), true, false},
	} {
		open := func(t *testing.T, config client.Config) *fixture {
			f := serve(t, kind.newQueue(t), config)
			if kind.dial {
				f.pool = Dial(t, f.socket)
			}
			return f
		}
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			runAll(t, optionTests, open)
			runAll(t, attachedTests, open)
			if kind.queueTests || everyPair {
				runAll(t, daemonTests, open)
			}
			if kind.queueTests && !everyPair {
				return
			}
			t.Run("Enqueued", func(t *testing.T) {
				t.Parallel()
				runAll(t, optionTests, func(t *testing.T, config client.Config) *fixture {
					f := open(t, config)
					f.enqueue = true
					return f
				})
			})
		})
	}
}

// forEachQueue runs a test that starts daemons of its own, on a new queue of each kind.
func forEachQueue(t *testing.T, test func(*testing.T, client.Queue)) {
	t.Parallel()
	for name, newQueue := range map[string]func(*testing.T) client.Queue{"Store": newStore, "Cluster": startNATS(t)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newQueue(t))
		})
	}
}

// serve returns a fixture whose pool is the one from Serve.
func serve(t *testing.T, queue client.Queue, config client.Config) *fixture {
	t.Helper()
	socket := Socket(t)
	pool, err := client.Serve(client.Daemon{Config: config, Socket: socket, Queue: queue})
	Must(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	return &fixture{pool: pool, socket: socket}
}

func newStore(t *testing.T) client.Queue { return store.Options{Dir: t.TempDir()} }

// startNATS starts a server, and returns a function that makes queues on it.
func startNATS(t *testing.T) func(*testing.T) client.Queue {
	const user, password = "boss", "secret"
	nats, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, Username: user, Password: password, NoSigs: true,
		JetStream: true, StoreDir: t.TempDir(), JetStreamMaxStore: 1 << 40,
	})
	Must(t, err)
	nats.Start()
	t.Cleanup(nats.WaitForShutdown)
	t.Cleanup(nats.Shutdown)
	if !nats.ReadyForConnections(testproc.Limit) {
		t.Fatal("the NATS server has not started")
	}
	var queues atomic.Int32
	return func(*testing.T) client.Queue {
		name := fmt.Sprint("q", queues.Add(1))
		return cluster.Options{URL: nats.ClientURL(), Name: name, User: user, Password: password, Size: 512 << 20}
	}
}

// submit starts jobs in the fixture's way. Wait returns their results in order.
func submit[In, Out any](t *testing.T, f *fixture, task client.Task[In, Out], inputs ...In) (wait func() results[In, Out]) {
	t.Helper()
	if f.enqueue {
		ids := Enqueue(t, f.pool, task, inputs...)
		return func() results[In, Out] {
			all := make(results[In, Out], len(ids))
			for _, record := range Find(t, f.pool, client.Query{IDs: ids, Wait: true, Values: true}) {
				all[record.ID-ids[0]] = task.Result(record)
			}
			return all
		}
	}
	group := task.Group(limited(t), f.pool)
	Must(t, group.Add(inputs...))
	return func() results[In, Out] { return drain(group) }
}

func drain[In, Out any](group *client.Group[In, Out]) (all results[In, Out]) {
	for r, ok := group.Next(); ok; r, ok = group.Next() {
		all = append(all, r)
	}
	slices.SortFunc(all, func(a, b client.Result[In, Out]) int { return a.Index - b.Index })
	return all
}

// results print as their statuses and attempts, as in "[ok/1 crashed/2]".
type results[In, Out any] []client.Result[In, Out]

func (all results[In, Out]) String() string {
	outcomes := make([]string, len(all))
	for i, r := range all {
		outcomes[i] = fmt.Sprintf("%v/%d", r.Status(), r.Attempts)
	}
	return fmt.Sprint(outcomes)
}

// allOK ends the test unless every job was ok.
func (all results[In, Out]) allOK(t *testing.T) results[In, Out] {
	t.Helper()
	for _, r := range all {
		Must(t, r.Err)
	}
	return all
}

// noneOverlaps checks that the jobs' last attempts ran one at a time.
func (all results[In, Out]) noneOverlaps(t *testing.T) {
	t.Helper()
	slices.SortFunc(all, func(a, b client.Result[In, Out]) int { return a.Start.Compare(b.Start) })
	for i := 1; i < len(all); i++ {
		if overlap := all[i-1].Start.Add(all[i-1].Duration).Sub(all[i].Start); overlap > 0 {
			t.Errorf("two jobs overlapped by %v", overlap)
		}
	}
}
