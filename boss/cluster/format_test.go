package cluster_test

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/boss/cluster"
	"github.com/bossworker/bossworker/client"
	pb "github.com/bossworker/bossworker/proto"
	. "github.com/bossworker/bossworker/test/daemontest" //nolint:revive // see main_test.go
)

// These are the tasks of testdata/format1/write.go, whose jobs now all succeed.
var (
	oldEcho = client.Define("format1.echo", func(ctx context.Context, text string) (string, error) {
		_, err := fmt.Fprint(client.Job(ctx).Stdout, "+")
		return text, err
	})
	_ = client.Define("format1.length", func(_ context.Context, text string) (int, error) { return len(text), nil })
)

// A streamDump is all that a server has of one stream.
type streamDump struct {
	Config    jetstream.StreamConfig
	Consumers []jetstream.ConsumerConfig
	Messages  []*jetstream.RawStreamMsg
}

// restore gives a new server the streams that a boss of some format left when it was
// killed. That boss has the given time left of its lease, and its heartbeat is returned.
func restore(t *testing.T, format int, lease time.Duration) (cluster.Options, jetstream.JetStream, *nats.Msg) {
	file, err := os.Open(fmt.Sprintf("testdata/format%d/streams.json.gz", format))
	Must(t, err)
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	Must(t, err)
	var dumps []streamDump
	Must(t, json.NewDecoder(unzipped).Decode(&dumps))

	options := newQueue(oneServer(t))
	options.Name, options.Size, options.Lease = "old", 0, shortLease
	js := admin(t, options.URL)
	var heartbeat *nats.Msg
	for _, dump := range dumps {
		s, err := js.CreateStream(t.Context(), dump.Config)
		Must(t, err)
		for _, consumer := range dump.Consumers {
			_, err := s.CreateConsumer(t.Context(), consumer)
			Must(t, err)
		}
		for _, stored := range dump.Messages {
			m := &nats.Msg{Subject: stored.Subject, Data: stored.Data, Header: nats.Header{}}
			if ttl := stored.Header.Get(jetstream.MsgTTLHeader); ttl != "" {
				m.Header.Set(jetstream.MsgTTLHeader, ttl)
			}
			if dump.Config.AllowMsgCounter {
				m.Header.Set("Nats-Incr", "+"+strings.Trim(string(m.Data), `{"val:}`))
				m.Data = nil
				if transform := dump.Config.SubjectTransform; transform != nil {
					m.Subject = strings.TrimSuffix(transform.Source, ">") + path.Ext(m.Subject)[1:]
				}
			}
			if strings.Contains(m.Subject, ".boss.") {
				heartbeat = withLease(t, m, lease)
				m = heartbeat
			}
			_, err := js.PublishMsg(t.Context(), m)
			Must(t, err)
		}
	}
	return options, js, heartbeat
}

func withLease(t *testing.T, m *nats.Msg, lease time.Duration) *nats.Msg {
	var heartbeat pb.BossHeartbeat
	Must(t, proto.Unmarshal(m.Data, &heartbeat))
	heartbeat.LeaseNs, heartbeat.Member.Host = int64(lease), []byte("old")
	data, err := proto.Marshal(&heartbeat)
	Must(t, err)
	return &nats.Msg{Subject: m.Subject, Data: data, Header: nats.Header{jetstream.MsgRollup: {jetstream.MsgRollupSubject}}}
}

// describeAll returns a line for each job: its input, state or status, and output.
func describeAll(t *testing.T, pool *client.Pool) (lines []string) {
	said := map[client.JobID]string{}
	query := client.Query{Values: true, OnOutput: func(piece client.Piece) { said[piece.ID] += string(piece.Data) }}
	for _, record := range Find(t, pool, query) {
		r, state := oldEcho.Result(record), record.State.String()
		if record.State == client.Ended {
			state = fmt.Sprint(client.StatusOf(record.Err), "/", record.Attempts)
		}
		lines = append(lines, fmt.Sprintf("%d %.9s(%d) %s %d [%s]", record.ID, r.In, len(r.In), state, len(r.Out), said[record.ID]))
	}
	return lines
}

// checkFormat1Sample checks the jobs of the migrated sample, and runs those that are unfinished.
func checkFormat1Sample(t *testing.T, options cluster.Options, js jetstream.JetStream) {
	front := join(t, options, submitOnly)
	finished := []string{
		"1 one(3) ok/1 3 [said one]", "2 slow(4) ok/1 4 [said slow]", "3 fail(4) failed/1 0 [said fail]",
		"4 rrrrrrrrr(1048576) ok/1 1048576 [said rrrrrrrr]",
	}
	compare := func(when string, want ...string) {
		t.Helper()
		got := describeAll(t, front.Pool)
		Equal(t, when, len(got), fmt.Sprint(len(finished)+len(want)))
		for i, line := range append(finished, want...)[:len(got)] {
			Equal(t, when, got[i], line)
		}
	}
	compare("at first",
		"5 hang(4) queued 0 [said hang]", "6 hang(4) queued 0 [said hang]",
		"7 a(1) queued 0 []", "8 cancelled(9) skipped/0 0 []", "9 c(1) queued 0 []",
		"10 iiiiiiiii(409600) queued 0 []", "11 jjjjjjjjj(409600) queued 0 []", "12 chain(5) queued 0 []")
	status := Status(t, front.Pool)
	Equal(t, "counts", []any{status.Queued, status.Kept}, "[7 map[ok:3 failed:1 skipped:1]]")
	for key, want := range map[string]string{"ended": "[1 2 3]", "queued": "[7 8 9]"} {
		ids, err := oldEcho.Enqueue(t.Context(), front.Pool, client.Filing{Key: key}, "other")
		Must(t, err)
		Equal(t, "the jobs with the key "+key, ids, want)
	}

	_, err := front.RetryJobs(t.Context(), client.Selection{IDs: []client.JobID{3, 4}}, nil)
	Must(t, err)
	join(t, options, workers(1))
	Equal(t, "a new job", Enqueue(t, front.Pool, oldEcho, "new"), "[13]")
	Find(t, front.Pool, client.Query{Wait: true})
	finished[2], finished[3] = "3 fail(4) ok/1 4 [+]", "4 rrrrrrrrr(1048576) ok/1 1048576 [+]"
	compare("at the end",
		"5 hang(4) crashed/1 0 [said hang]", "6 hang(4) ok/2 4 [said hang+]",
		"7 a(1) ok/1 1 [+]", "8 cancelled(9) skipped/0 0 []", "9 c(1) ok/1 1 [+]",
		"10 iiiiiiiii(409600) ok/1 409600 [+]", "11 jjjjjjjjj(409600) ok/1 409600 [+]", "12 chain(5) ok/1 0 [+]", "13 new(3) ok/1 3 [+]")
	status = Status(t, front.Pool)
	Equal(t, "counts", []any{status.Queued, status.Kept}, "[0 map[ok:11 crashed:1 skipped:1]]")
	objects, err := js.Stream(t.Context(), "OBJ_bossworker_old")
	Must(t, err)
	until(t, "the objects to go", func() bool { return records(t, objects) == 0 })
}

// Server 2.11 leaves out the settings that it does not know.
func TestAStreamThatFormat1MadeOnAnOlderServerIsRepaired(t *testing.T) {
	t.Parallel()
	options := newQueue(oneServer(t))
	prefix := "bossworker." + options.Name
	_, err := admin(t, options.URL).CreateStream(t.Context(), jetstream.StreamConfig{
		Name: "bossworker_" + options.Name + "_jobs", Subjects: []string{prefix + ".jobs.>"}, Metadata: map[string]string{"bossworker.format": "1"},
		Retention: jetstream.WorkQueuePolicy, Discard: jetstream.DiscardNew, MaxBytes: options.Size, AllowRollup: true, AllowMsgTTL: true,
		RePublish: &jetstream.RePublish{Source: prefix + ".jobs.>", Destination: prefix + ".news.>", HeadersOnly: true},
	})
	Must(t, err)
	_, err = cluster.Migrate(t.Context(), options)
	Must(t, err)
	works(t, options)
}
