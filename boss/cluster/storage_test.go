package cluster_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bossworker/bossworker/boss/cluster"
	"github.com/bossworker/bossworker/client"
	. "github.com/bossworker/bossworker/test/daemontest" //nolint:revive // see main_test.go
)

func awaitEmpty(t *testing.T, options cluster.Options) {
	t.Helper()
	js := admin(t, options.URL)
	jobs := openStream(t, js, options, "jobs")
	until(t, "an empty stream", func() bool { return records(t, jobs) == 0 })
}

func streamsAreSafe(t *testing.T, url string) {
	options := newQueue(url)
	join(t, options, submitOnly)
	js := admin(t, options.URL)
	for kind, want := range map[string]string{"jobs": "DiscardNew", "ids": "DiscardOld"} {
		c := openStream(t, js, options, kind).CachedInfo().Config
		Equal(t, kind, []any{c.Replicas, c.Storage, c.MaxAge, c.Discard}, "[3 File 0s "+want+"]")
	}
}

func TestAStreamThatIsNewerOrUnsafeIsRefused(t *testing.T) {
	t.Parallel()
	options := newQueue(oneServer(t))
	js := admin(t, options.URL)
	Must(t, join(t, options, submitOnly).daemon.Shutdown(t.Context()))
	config := openStream(t, js, options, "jobs").CachedInfo().Config
	refused := func(text string) {
		_, err := js.UpdateStream(t.Context(), config)
		Must(t, err)
		_, err = client.Serve(client.Daemon{Socket: Socket(t), Queue: options})
		Refused(t, err, text)
	}
	config.MaxAge = time.Hour
	refused("could lose jobs")
	config.MaxAge, config.Metadata["bossworker.format"] = 0, "3"
	refused(`has format "3"`)
	_, err := cluster.Migrate(t.Context(), options)
	Refused(t, err, `has format "3"`)
}

func TestEverythingExpires(t *testing.T) {
	t.Parallel()
	options := newQueue(oneServer(t))
	options.Keep, options.Lease = time.Second, shortLease
	front := join(t, options, submitOnly)
	large := Script{Name: strings.Repeat("x", 2<<20), Say: strings.Repeat("y", 1<<20)}
	submit := func() []client.JobID {
		ids, err := Act.Enqueue(t.Context(), front.Pool, client.Filing{Key: "k"}, large, Script{}, large)
		Must(t, err)
		return ids
	}
	ids := submit()
	cancelled, err := Double.Enqueue(t.Context(), front.Pool, client.Filing{Key: "many"}, make([]int, 20_000)...)
	Must(t, errors.Join(err, front.Cancel(t.Context(), cancelled...)))
	until(t, "the cancelled jobs to expire", func() bool { return len(Status(t, front.Pool).Kept) == 0 })
	Equal(t, "queued jobs, which do not expire", len(Find(t, front.Pool, client.Query{Unfinished: true, Values: true})), "3")

	back := join(t, options, workers(1))
	awaitEmpty(t, options)
	Equal(t, "jobs run", Status(t, back.Pool).Ended, "map[ok:3]")
	_, err = Act.Await(t.Context(), front.Pool, ids[0])
	Equal(t, "the job is unknown", errors.Is(err, client.ErrUnknownJob), "true")
	Equal(t, "the key is free", submit()[0] > cancelled[len(cancelled)-1], "true")
}

func TestOnlyTheLastOutputIsKept(t *testing.T) {
	t.Parallel()
	options := newQueue(oneServer(t))
	options.MaxOutput = 1 << 20
	m := join(t, options, workers(1))
	ids := Enqueue(t, m.Pool, Act, Script{Say: strings.Repeat("x", 64<<10), Times: 64, Stderr: "end"})
	Outcomes(t, m.Pool, ids...)
	var kept []byte
	until(t, "old output to go", func() bool {
		kept = nil
		Find(t, m.Pool, client.Query{IDs: ids, OnOutput: func(piece client.Piece) { kept = append(kept, piece.Data...) }})
		return len(kept) < 3<<20
	})
	Equal(t, "enough of the end is kept", len(kept) >= 1<<20 && strings.HasSuffix(string(kept), "xend"), "true")
}

func TestScatteredCancelsInALongSubmission(t *testing.T) {
	t.Parallel()
	options := newQueue(oneServer(t))
	front := join(t, options, submitOnly)
	inputs := make([]int, 10_000)
	for i := range inputs {
		inputs[i] = i
	}
	ids := Enqueue(t, front.Pool, Double, inputs...)
	var cancelled []client.JobID
	for some := range slices.Chunk(ids, 37) {
		cancelled = append(cancelled, some[0])
	}
	Must(t, front.Cancel(t.Context(), cancelled...))
	join(t, options, workers(1))
	join(t, options, workers(1))
	results := Find(t, front.Pool, client.Query{IDs: ids, Wait: true, Values: true})
	for _, record := range results {
		if r := Double.Result(record); ids[r.In] != record.ID || (r.In%37 == 0) != errors.Is(r.Err, client.ErrSkipped) || (r.Err == nil && r.Out != 2*r.In) {
			t.Fatalf("job %d has the result %+v", record.ID, r)
		}
	}
	Equal(t, "results", []any{len(results), Status(t, front.Pool).Kept}, fmt.Sprintf("[10000 map[ok:%d skipped:%d]]", 10_000-len(cancelled), len(cancelled)))
	Equal(t, "the newest", Find(t, front.Pool, client.Query{Newest: 3})[0].ID, fmt.Sprint(ids[len(ids)-3]))
}
