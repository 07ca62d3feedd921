package cluster_test

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/bossworker/bossworker/client"
	. "github.com/bossworker/bossworker/test/daemontest" //nolint:revive // see main_test.go
)

var sampleFile = flag.String("sample", "", "write streams in the current format to this file, for a later version's tests")

// These are the tasks of testdata/format2, and must not change.
var (
	hangOnce = client.Define("format2.hang", func(ctx context.Context, text string) (string, error) {
		if client.Job(ctx).Attempt == 1 {
			<-ctx.Done()
		}
		return text, ctx.Err()
	})
	tellSecret = client.Define("format2.secret", func(_ context.Context, in map[string]string) (string, error) { return in["secret"], nil })
)

// TestWriteSample wrote testdata/format2/streams.json.gz.
func TestWriteSample(t *testing.T) {
	if *sampleFile == "" {
		t.Skip("run with -sample FILE")
	}
	const century = 100 * 365 * 24 * time.Hour
	options := newQueue(oneServer(t))
	options.Name, options.Keep = "old", century/2
	m := join(t, options, workers(2))
	enqueue := func(task client.Task[string, string], filing client.Filing, inputs ...string) client.Selection {
		ids, err := task.Enqueue(t.Context(), m.Pool, filing, inputs...)
		Must(t, err)
		return client.Selection{IDs: ids}
	}
	must := func(_ any, err error) { Must(t, err) }

	Outcomes(t, m.Pool, enqueue(oldEcho, client.Filing{Key: "ended", Label: "label"}, "one", "retried", "removed", strings.Repeat("r", 1<<20)).IDs...)
	must(m.RetryJobs(t.Context(), client.Selection{IDs: []client.JobID{2}}, nil))
	must(m.RemoveJobs(t.Context(), client.Selection{IDs: []client.JobID{3}}))
	Outcomes(t, m.Pool, 2)
	enqueue(hangOnce, client.Filing{}, "hang")
	running := enqueue(hangOnce.With(client.Options{Idempotent: true}), client.Filing{}, "again")
	until(t, "two marks", func() bool { return Status(t, m.Pool).Running == 2 })
	Must(t, m.PauseQueue(t.Context()))
	enqueue(oldEcho.With(client.Options{Priority: 5}), client.Filing{}, strings.Repeat("i", 400<<10))
	enqueue(oldEcho, client.Filing{After: running.IDs}, "blocked")
	enqueue(oldEcho, client.Filing{NotBefore: time.Now().Add(century)}, "later")
	must(m.PauseJobs(t.Context(), enqueue(oldEcho, client.Filing{}, "paused")))
	must(tellSecret.Enqueue(t.Context(), m.Pool, client.Filing{Secret: map[string]string{"secret": "told"}}, map[string]string{}))
	Must(t, syscall.Kill(m.pid, syscall.SIGKILL))

	js := admin(t, options.URL)
	file, err := os.Create(*sampleFile)
	Must(t, err)
	packed := gzip.NewWriter(file)
	dumps := []streamDump{dump(t, openStream(t, js, options, "ids")), dump(t, openStream(t, js, options, "jobs"))}
	Must(t, errors.Join(json.NewEncoder(packed).Encode(dumps), packed.Close(), file.Close()))
}

func dump(t *testing.T, s jetstream.Stream) streamDump {
	info := s.CachedInfo()
	d := streamDump{Config: info.Config}
	for consumer := range s.ListConsumers(t.Context()).Info() {
		d.Consumers = append(d.Consumers, consumer.Config)
	}
	for seq := info.State.FirstSeq; seq <= info.State.LastSeq; seq++ {
		m, err := s.GetMsg(t.Context(), seq)
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			continue
		}
		Must(t, err)
		if strings.Contains(m.Subject, ".boss.") {
			m.Data = withLease(t, &nats.Msg{Data: m.Data}, time.Second).Data
		}
		d.Messages = append(d.Messages, m)
	}
	return d
}

func TestFormat2OpensWhole(t *testing.T) {
	t.Parallel()
	options, _, _ := restore(t, 2, time.Nanosecond)
	m := join(t, options, workers(1))
	status := Status(t, m.Pool)
	Equal(t, "counts", []any{status.QueuePaused, status.Queued, status.Blocked, status.Scheduled, status.Paused, status.Kept}, "[true 7 1 1 1 map[ok:3]]")
	ids, err := oldEcho.Enqueue(t.Context(), m.Pool, client.Filing{Key: "ended"}, "other")
	Must(t, err)
	Equal(t, "the jobs with the key", ids, "[1 2 3 4]")

	Must(t, m.ResumeQueue(t.Context()))
	Outcomes(t, m.Pool, 5, 6, 7, 8)
	told, err := tellSecret.Await(t.Context(), m.Pool, 11)
	Must(t, err)
	Equal(t, "the secret", told.Out, "told")
	Equal(t, "the jobs", describeAll(t, m.Pool)[:9], fmt.Sprint([]string{
		"1 one(3) ok/1 3 [+]", "2 retried(7) ok/1 7 [+]", "4 rrrrrrrrr(1048576) ok/1 1048576 [+]",
		"5 hang(4) crashed/1 0 []", "6 again(5) ok/2 5 []", "7 iiiiiiiii(409600) ok/1 409600 [+]",
		"8 blocked(7) ok/1 7 [+]", "9 later(5) scheduled 0 []", "10 paused(6) paused 0 []",
	}))
}
