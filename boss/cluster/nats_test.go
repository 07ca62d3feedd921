package cluster_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/bossworker/bossworker/client"
	. "github.com/bossworker/bossworker/test/daemontest" //nolint:revive // see main_test.go
)

// These tests hold the cluster to what NATS really promises.

func TestReadsOverASlowLinkCostNoLease(t *testing.T) {
	t.Parallel()
	// The server drops a client that is a few of these results behind.
	s, options := NewTracker(t), newQueue(startEmbedded(t, 1, withPassword+"\nmax_pending: 6MB"))
	near := join(t, options, workers(1))
	const results, readers = 4, 6
	ids := Enqueue(t, near.Pool, repeat, slices.Repeat([]int{700_000}, results)...)
	Outcomes(t, near.Pool, ids...)
	Must(t, near.daemon.Shutdown(t.Context()))

	link := newProxy(t, options.URL)
	options.URL = link.URL
	far := join(t, options, workers(1))
	bystander := Enqueue(t, far.Pool, Act, s.Gated("bystander"))
	s.AwaitStarts(1)
	link.Down.BytesPerSecond.Store(100e6 / 8)
	var reading sync.WaitGroup
	for range readers {
		reading.Go(func() {
			bytes := 0
			for record, err := range far.Find(t.Context(), client.Query{IDs: ids, Wait: true, Values: true}) {
				Equal(t, "a reader's error", err, "<nil>")
				bytes += len(repeat.Result(record).Out)
			}
			Equal(t, "the bytes read", bytes, fmt.Sprint(results*700_000))
		})
	}
	reading.Wait()
	s.Open()
	Equal(t, "the bystander", Outcomes(t, far.Pool, bystander...), "ok/1")
	Equal(t, "the boss's complaints of slowness", strings.Count(far.log.String(), "NATS reports")+strings.Count(far.log.String(), "lost the connection"), "0")
}

func TestABossWaitsForNATS(t *testing.T) {
	t.Parallel()
	files, addresses := configure(t, 1, withPassword)
	socket, log := Socket(t), new(logBuffer)
	serveAndLog(t, socket, newQueue(addresses[0]), workers(1), log)
	pool := Dial(t, socket)
	until(t, "the boss to say why it waits", func() bool { return strings.Contains(log.String(), "cannot connect to NATS") })
	runServer(t, files[0])
	Equal(t, "outcome", Outcomes(t, pool, Enqueue(t, pool, Double, 1)...), "ok/1")
}

func TestAnOlderServerIsRefusedBeforeAnythingIsCreated(t *testing.T) {
	t.Parallel()
	options := newQueue(oneServer(t))
	js, link := admin(t, options.URL), newProxy(t, options.URL)
	options.URL = link.URL
	for _, version := range []string{"2.9.25", "2.11.9", "2.12.0"} {
		link.Down.Version.Store(&version)
		_, err := client.Serve(client.Daemon{Config: submitOnly, Socket: Socket(t), Queue: options})
		Refused(t, err, "is version "+version+", and bossworker needs 2.12.1")
	}
	account, err := js.AccountInfo(t.Context())
	Must(t, err)
	Equal(t, "streams", account.Streams, "0")
	link.Down.Version.Store(new("2.12.1"))
	works(t, options)
}

func TestAnAccountWithLimits(t *testing.T) {
	t.Parallel()
	options := newQueue(startEmbedded(t, 1, fmt.Sprintf(`accounts { A {
		jetstream { max_consumers: 1000, max_bytes_required: true, max_file: 70MB, max_streams: 2 }
		users: [{user: %s, password: %s}]
	} }`, user, password)))
	m := join(t, options, workers(1))
	Equal(t, "a job with large values", Outcomes(t, m.Pool, Enqueue(t, m.Pool, Act, Script{Name: strings.Repeat("x", 1<<20)})...), "ok/1")
}

func TestAServerWithTooManyBatchesIsWaitedFor(t *testing.T) {
	t.Parallel()
	options := newQueue(oneServer(t))
	m, conn := join(t, options, workers(1)), admin(t, options.URL).Conn()
	inBatch := func(batch, position int) *nats.Msg {
		return &nats.Msg{
			Subject: "bossworker." + options.Name + ".jobs.key.other",
			Header:  nats.Header{"Nats-Batch-Id": {fmt.Sprint(batch)}, "Nats-Batch-Sequence": {fmt.Sprint(position)}},
		}
	}
	const limit = 50
	for batch := range limit {
		_, err := conn.RequestMsg(inBatch(batch, 1), time.Minute)
		Must(t, err)
	}
	// The boss renews its lease after each refusal.
	heartbeats, err := conn.SubscribeSync("bossworker.*.news.boss.>")
	Must(t, err)
	var ids []client.JobID
	accepted := make(chan error)
	go func() {
		var err error
		ids, err = Double.Enqueue(t.Context(), m.Pool, client.Filing{}, 1)
		accepted <- err
	}()
	for range 6 {
		_, err := heartbeats.NextMsg(time.Minute)
		Must(t, err)
	}
	for batch := range limit {
		Must(t, conn.PublishMsg(inBatch(batch, 3))) // a gap ends a batch
	}
	Must(t, <-accepted)
	Equal(t, "outcome", Outcomes(t, m.Pool, ids...), "ok/1")
}
