package stream

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func TestAListingSkipsNothingWhileSubjectsGo(t *testing.T) {
	running := must(server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: t.TempDir(), NoSigs: true, Username: "boss", Password: "secret",
	}))(t)
	running.Start()
	defer running.Shutdown()
	running.ReadyForConnections(time.Minute)
	c := must(Connect(Config{
		URL: running.ClientURL(), User: "boss", Password: "secret", RequestTimeout: time.Minute, RetryLimit: time.Minute,
		Log: func(slog.Level, string, string) {}, Reconnected: func() {},
	}))(t)
	defer c.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	must(c.control.CreateStream(ctx, jetstream.StreamConfig{Name: "s", Subjects: []string{"s.>"}, Storage: jetstream.MemoryStorage}))(t)
	s := must(c.Open(ctx, "s"))(t)

	// Those that go come first in the order, and are more than two pages overlap by.
	const going, staying = 3000, server.JSMaxSubjectDetails + 500
	var want []string
	for i := range going + staying {
		subject := fmt.Sprintf("s.going.%06d", i)
		if i >= going {
			subject = fmt.Sprintf("s.staying.%06d", i)
			want = append(want, subject)
		}
		// Now and then it waits for the server, which would drop what is too far ahead.
		if i%5000 == 0 || i == going+staying-1 {
			must(publish(ctx, c.control.Conn(), &nats.Msg{Subject: subject}))(t)
		} else {
			c.Broadcast(subject, nil)
		}
	}
	listing := must(joinPages(func(offset int) (*page, error) {
		p, err := s.page(ctx, "s.>", offset)
		if err == nil && offset == 0 {
			err = s.Purge(ctx, "s.going.>", 0)
		}
		return p, err
	}))(t)
	if got := listing.Subjects[going:]; !slices.Equal(got, want) {
		t.Errorf("got %d of the subjects that stayed, want %d", len(got), len(want))
	}
}
