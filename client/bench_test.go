package client_test

import (
	"context"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
)

type tiny struct{ N int }

var echoTiny = client.Define("tiny", func(_ context.Context, v tiny) (tiny, error) { return v, nil })

func benchPool(b *testing.B) *client.Pool {
	pool := start(b, client.Config{Workers: 2, Timeout: 10 * time.Second})
	b.ReportAllocs()
	b.Cleanup(func() { b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "jobs/s") })
	b.ResetTimer()
	return pool
}

func BenchmarkMap(b *testing.B) {
	inputs := make([]tiny, b.N)
	for i := range inputs {
		inputs[i].N = i
	}
	outputs, err := echoTiny.Map(b.Context(), benchPool(b), inputs)
	b.StopTimer()
	must(b, err)
	equal(b, "the last output", outputs[b.N-1].N, b.N-1)
}

func BenchmarkAsCompleted(b *testing.B) {
	for r := range echoTiny.AsCompleted(b.Context(), benchPool(b), func(yield func(tiny) bool) {
		for i := 0; i < b.N && yield(tiny{i}); {
			i++
		}
	}) {
		if r.Err != nil || r.Out != r.In {
			b.Fatal(r)
		}
	}
}

func BenchmarkRoundTrip(b *testing.B) {
	pool := benchPool(b)
	for i := range b.N {
		if out, err := echoTiny.Submit(b.Context(), pool, tiny{i}).Wait(b.Context()); err != nil || out.N != i {
			b.Fatal(out, err)
		}
	}
}
