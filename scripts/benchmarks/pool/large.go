package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/client"
)

const mib = 1 << 20

var (
	echoBytes = client.Define("bytes", func(_ context.Context, b []byte) ([]byte, error) { return b, nil })
	echoBlob  = client.Define("blob", func(_ context.Context, b *client.Blob) (*client.Blob, error) { return b, nil })

	// These two read all of their input, and return little.
	countBytes = client.Define("count bytes", func(_ context.Context, b []byte) (int, error) { return zeros(b), nil })
	countBlob  = client.Define("count blob", func(_ context.Context, b *client.Blob) (int, error) { return zeros(b.Bytes()), nil })
)

func init() {
	works["1m"] = func(p *client.Pool) float64 { return echoes(p, mib, 1500, 8) }
	works["64m"] = func(p *client.Pool) float64 { return echoes(p, 64*mib, 24, 2) }
	works["64m-blob"] = blobEchoes
	works["one-way"] = func(p *client.Pool) float64 { return timesHuge(p, func() { oneWay(p) }) }
	works["one-way-blob"] = func(p *client.Pool) float64 { return timesHuge(p, func() { oneWayBlob(p) }) }
	works["dialed"] = func(*client.Pool) float64 { return throughDaemon(submitHuge) }
	works["enqueued"] = func(*client.Pool) float64 { return throughDaemon(enqueueHuge) }
	works["beside"] = func(p *client.Pool) float64 { return tailBeside(p, p) }
	works["beside-another"] = func(p *client.Pool) float64 {
		other := start(workers)
		defer other.Close()
		return tailBeside(p, other)
	}
}

func zeros(b []byte) int { return bytes.Count(b, []byte{0}) }

func randomBytes(size int) []byte {
	value := make([]byte, size)
	rand.Read(value)
	return value
}

// inFlight keeps some jobs under way from one goroutine, and returns their rate.
func inFlight[Out any](jobs, most int, submit func() *client.Future[Out], right func(Out) bool) float64 {
	var futures []*client.Future[Out]
	start := time.Now()
	for n := range jobs {
		futures = append(futures, submit())
		for len(futures) == most || (n == jobs-1 && len(futures) > 0) {
			out, err := futures[0].Wait(ctx)
			check(err == nil && right(out), err)
			futures = slices.Delete(futures, 0, 1)
		}
	}
	return rate(jobs, start)
}

func echoes(p *client.Pool, size, jobs, most int) float64 {
	value := randomBytes(size)
	submit := func() *client.Future[[]byte] { return echoBytes.Submit(ctx, p, value) }
	return inFlight(jobs, most, submit, func(out []byte) bool { return bytes.Equal(out, value) })
}

func blobEchoes(p *client.Pool) float64 {
	value := randomBytes(64 * mib)
	submit := func() *client.Future[*client.Blob] {
		blob, err := client.NewBlob(len(value))
		check(err == nil, err)
		copy(blob.Bytes(), value)
		future := echoBlob.Submit(ctx, p, blob)
		check(blob.Close() == nil, nil)
		return future
	}
	right := func(out *client.Blob) bool { return bytes.Equal(out.Bytes(), value) && out.Close() == nil }
	// Nearly all the work is the application's own, so each job in flight has a goroutine.
	const goroutines, each = 2, 32
	start := time.Now()
	var wg sync.WaitGroup
	for range goroutines {
		wg.Go(func() { inFlight(each, 1, submit, right) })
	}
	wg.Wait()
	return rate(goroutines*each, start)
}

const huge = 256 * mib

// timesHuge returns the peak memory of all processes during some work, in units of huge.
func timesHuge(p *client.Pool, work func()) float64 {
	return sampledPeak(processes(p), work) / huge
}

func oneWay(p *client.Pool) {
	value := randomBytes(huge)
	n, err := countBytes.Submit(ctx, p, value).Wait(ctx)
	check(err == nil && n == zeros(value), err)
}

func oneWayBlob(p *client.Pool) {
	blob, err := client.NewBlob(huge)
	check(err == nil, err)
	rand.Read(blob.Bytes())
	n, err := countBlob.Submit(ctx, p, blob).Wait(ctx)
	check(err == nil && n == zeros(blob.Bytes()), err)
}

// throughDaemon echoes a huge value on the daemon in $SOCKET, whose workers are this program.
func throughDaemon(echo func(*client.Pool, []byte) ([]byte, error)) float64 {
	p, err := client.Dial(os.Getenv("SOCKET"))
	check(err == nil, err)
	defer p.Close()
	return timesHuge(p, func() {
		value := randomBytes(huge)
		out, err := echo(p, value)
		check(err == nil && bytes.Equal(out, value), err)
	})
}

func submitHuge(p *client.Pool, value []byte) ([]byte, error) {
	return echoBytes.Submit(ctx, p, value).Wait(ctx)
}

func enqueueHuge(p *client.Pool, value []byte) ([]byte, error) {
	ids, err := echoBytes.Enqueue(ctx, p, client.Filing{}, value)
	check(err == nil, err)
	result, err := echoBytes.Await(ctx, p, ids[0])
	return result.Out, errors.Join(err, result.Err)
}

// tailBeside returns the 99th percentile of tiny jobs' round trips, in milliseconds,
// while jobs of 100 MiB run one after another. The tiny ones come a millisecond apart.
func tailBeside(small, large *client.Pool) float64 {
	value := randomBytes(100 * mib)
	var done atomic.Bool
	var wg sync.WaitGroup
	wg.Go(func() {
		for !done.Load() {
			out, err := echoBytes.Submit(ctx, large, value).Wait(ctx)
			check(err == nil && len(out) == len(value), err)
		}
	})
	times := make([]time.Duration, 1000)
	for n := range times {
		time.Sleep(time.Millisecond)
		times[n] = roundTrip(small, n)
	}
	done.Store(true)
	wg.Wait()
	slices.Sort(times)
	return 1e3 * times[len(times)*99/100].Seconds()
}
