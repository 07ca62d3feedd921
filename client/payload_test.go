package client_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

type node struct {
	Next  *node
	Extra any
}

// makeCycle returns its input, unless that asks to be made impossible to encode.
var makeCycle = client.Define("makeCycle", func(_ context.Context, n *node) (*node, error) {
	switch n.Extra {
	case "cycle":
		n.Next = n
	case "channel":
		n.Extra = make(chan int)
	}
	return n, nil
})

func TestBinaryDataOfEverySize(t *testing.T) {
	t.Parallel()
	var inputs [][]byte
	for _, size := range []int{0, 1, 4 << 10, 32<<10 - 3, 48<<10 - 3, 48 << 10, 64 << 10, 600 << 10, 5 << 20, 7, 20 << 20} {
		data := make([]byte, size)
		rand.Read(data)
		inputs = append(inputs, data, data, data)
	}
	outputs, err := echo.Map(t.Context(), start(t, client.Config{Workers: 2}), inputs)
	must(t, err)
	for i := range inputs {
		equal(t, "the data came back", bytes.Equal(inputs[i], outputs[i]), true)
	}
}

func TestPayloadLimit(t *testing.T) {
	const limit = 256 << 20
	pool := start(t, client.Config{Workers: 1})
	over := make([]byte, limit+1<<20)
	// Under the race detector this takes longer than value would wait.
	back, err := echo.Submit(t.Context(), pool, over[:limit]).Wait(t.Context())
	must(t, err)
	equal(t, "bytes at the limit", len(back), limit)
	ended(t, failure(t, echo.Submit(t.Context(), pool, over)), client.StatusFailed, "encoding the input: value is larger than the limit of 256 MiB")
	ended(t, failure(t, inflate.Submit(t.Context(), pool, len(over))), client.StatusFailed, "encoding the output: value is larger")
}

func TestValueThatCannotBeEncodedFailsOnlyItsJob(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 1})
	cyclic := new(node)
	cyclic.Next = cyclic
	inputs := []*node{{}, cyclic, {Extra: func() {}}, {Extra: "cycle"}, {Extra: "channel"}, {Extra: 5}}
	group := makeCycle.With(client.Options{Attempts: 3}).Group(t.Context(), pool)
	must(t, group.Add(inputs...))
	for _, results := range [][]client.Result[*node, *node]{drain(group), slices.Collect(makeCycle.InOrder(t.Context(), pool, slices.Values(inputs)))} {
		must(t, results[0].Err)
		ended(t, results[1].Err, client.StatusFailed, "value is cyclic")
		ended(t, results[2].Err, client.StatusFailed, "encoding the input: field Extra: func() cannot leave its process")
		equal(t, "attempts", ended(t, results[3].Err, client.StatusFailed, "encoding the output").Attempts, 1)
		ended(t, results[4].Err, client.StatusFailed, "chan int cannot leave")
		equal(t, "the last", results[5].Out.Extra, any(5))
	}
	_, err := makeCycle.Map(t.Context(), pool, inputs)
	ended(t, err, client.StatusFailed, "4 of 6 jobs were not ok\n[1]")
}

// atRest waits until a pool has nothing running, and has stopped taking input.
func atRest(t *testing.T, pool *client.Pool, read *atomic.Int64) {
	t.Helper()
	still, last := 0, int64(-1)
	testproc.Until(t, "the pool to come to rest", func() bool {
		now := stats(t, pool)
		still++
		if now.Running > 0 || read.Load()+int64(now.Queued)<<32 != last {
			still = 0
		}
		last = read.Load() + int64(now.Queued)<<32
		return still >= 5
	})
}

func TestEndlessInputAndASlowReader(t *testing.T) {
	pool := start(t, client.Config{Workers: 2})
	for name, c := range map[string]struct {
		run     func(read *atomic.Int64, pause func())
		maxRead int64
	}{
		"tiny jobs":     {stall(t, pool, square, 1), 34_000},
		"large inputs":  {stall(t, pool, echo, make([]byte, 1<<20)), 80},
		"large outputs": {stall(t, pool, inflate, 1<<20), 34_000},
	} {
		var read atomic.Int64
		c.run(&read, func() {
			atRest(t, pool, &read)
			runtime.GC()
			runtime.GC() // the second empties the pools of buffers
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			if read.Load() > c.maxRead || memory.HeapAlloc > 256<<20 {
				t.Errorf("%s: %d inputs were read, and the heap is %d MiB", name, read.Load(), memory.HeapAlloc>>20)
			}
		})
	}
}

// stall returns a loop over endless input that pauses at its first result, and
// then shows that it can go on.
func stall[In, Out any](t *testing.T, pool *client.Pool, task client.Task[In, Out], in In) func(*atomic.Int64, func()) {
	return func(read *atomic.Int64, pause func()) {
		for r := range task.InOrder(t.Context(), pool, func(yield func(In) bool) {
			for yield(in) {
				read.Add(1)
			}
		}) {
			must(t, r.Err)
			switch r.Index {
			case 0:
				pause()
			case 200:
				return
			}
		}
	}
}
