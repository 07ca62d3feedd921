// This program wrote streams.json.gz: all that a boss of commit f42f4fa left in NATS
// when it was killed. To write it again, run the program in a checkout of that commit:
//
//	go run write.go streams.json.gz
package main

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/bossworker/bossworker/boss/cluster"
	"github.com/bossworker/bossworker/client"
)

var echo = client.Define("format1.echo", func(ctx context.Context, text string) (string, error) {
	fmt.Fprintf(client.Job(ctx).Stdout, "said %.8s", text)
	switch text {
	case "fail":
		return "", errors.New("no luck")
	case "slow":
		time.Sleep(200 * time.Millisecond) // so that the output gets a record of its own
	case "hang":
		time.Sleep(time.Hour)
	}
	return text, nil
})

var length = client.Define("format1.length", func(_ context.Context, text string) (int, error) { return len(text), nil })

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func main() {
	client.Main()
	ctx, dir := context.Background(), must(os.MkdirTemp("", "format1"))
	defer os.RemoveAll(dir)
	s := must(server.NewServer(&server.Options{Host: "127.0.0.1", Port: -1, JetStream: true, StoreDir: dir, Username: "boss", Password: "secret"}))
	s.Start()
	defer s.Shutdown()
	s.ReadyForConnections(time.Minute)

	options := cluster.Options{URL: s.ClientURL(), Name: "old", User: "boss", Password: "secret", Size: 64 << 20, Lease: 2 * time.Second, Keep: 50 * 365 * 24 * time.Hour}
	daemon := must(client.Serve(client.Daemon{Config: client.Config{Workers: 2}, Socket: dir + "/socket", Queue: options}))
	defer daemon.Close()
	pool := must(client.Dial(dir + "/socket"))

	ended := must(echo.Enqueue(ctx, pool, client.Filing{Key: "ended"}, "one", "slow", "fail"))
	ended = append(ended, must(echo.Enqueue(ctx, pool, client.Filing{}, strings.Repeat("r", 1<<20)))...)
	for _, err := range pool.Find(ctx, client.Query{IDs: ended, Wait: true}) {
		must(0, err)
	}
	must(echo.Enqueue(ctx, pool, client.Filing{}, "hang"))
	must(echo.With(client.Options{Idempotent: true}).Enqueue(ctx, pool, client.Filing{}, "hang"))
	time.Sleep(time.Second)
	queued := must(echo.Enqueue(ctx, pool, client.Filing{Key: "queued"}, "a", "cancelled", "c"))
	must(0, pool.Cancel(ctx, queued[1]))
	must(echo.With(client.Options{Priority: 5}).Enqueue(ctx, pool, client.Filing{}, strings.Repeat("i", 400<<10), strings.Repeat("j", 400<<10)))
	must(client.Then(echo, length).Enqueue(ctx, pool, client.Filing{}, "chain"))
	must(0, syscall.Kill(must(pool.Status(ctx)).PID, syscall.SIGKILL))

	type dump struct {
		Config    jetstream.StreamConfig
		Consumers []jetstream.ConsumerConfig
		Messages  []*jetstream.RawStreamMsg
	}
	var dumps []dump
	js := must(jetstream.New(must(nats.Connect(s.ClientURL(), nats.UserInfo("boss", "secret")))))
	for info := range js.ListStreams(ctx).Info() {
		stream, d := must(js.Stream(ctx, info.Config.Name)), dump{Config: info.Config}
		for consumer := range stream.ListConsumers(ctx).Info() {
			if consumer.Config.Durable != "" {
				d.Consumers = append(d.Consumers, consumer.Config)
			}
		}
		for seq := info.State.FirstSeq; seq <= info.State.LastSeq; seq++ {
			if m, err := stream.GetMsg(ctx, seq); !errors.Is(err, jetstream.ErrMsgNotFound) {
				d.Messages = append(d.Messages, must(m, err))
			}
		}
		dumps = append(dumps, d)
	}
	out := gzip.NewWriter(must(os.Create(os.Args[1])))
	must(0, errors.Join(json.NewEncoder(out).Encode(dumps), out.Close()))
}
