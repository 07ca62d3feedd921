package codec

import (
	"testing"
	"time"
)

type record struct {
	Name   string
	At     time.Time
	Scores []float64
	Labels map[string]string
}

func benchmark[T any](b *testing.B, v T) {
	c, err := For[T]()
	if err != nil {
		b.Fatal(err)
	}
	var e Encoder
	var d Decoder
	data, _ := c.Append(&e, nil, &v)
	b.Run("encode", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			data, _ = c.Append(&e, data[:0], &v)
		}
	})
	b.Run("decode", func(b *testing.B) {
		b.ReportAllocs()
		var zero, got T
		for b.Loop() {
			got = zero
			if err := c.Decode(&d, data, &got); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func BenchmarkTiny(b *testing.B) { benchmark(b, struct{ N int }{123456}) }

func BenchmarkRecord(b *testing.B) {
	benchmark(b, record{"web001.example.com", time.Now(), make([]float64, 20), map[string]string{"rack": "r12", "role": "web"}})
}

func BenchmarkLoose(b *testing.B) {
	benchmark(b, map[string]any{"name": "web001", "size": 1200, "tags": []any{"a", 2.5, true}, "owner": map[string]any{"id": 7}})
}
