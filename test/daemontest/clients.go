package daemontest

import (
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

func awaitOK[Out any](t *testing.T, f *client.Future[Out]) {
	t.Helper()
	testproc.Until(t, "a result", func() bool {
		select {
		case <-f.Done():
			return true
		default:
			return false
		}
	})
	_, err := f.Wait(t.Context())
	Must(t, err)
}

func closeTouchesOnlyItsOwnJobs(t *testing.T, f *fixture) {
	leaver := Dial(t, f.socket)
	stays := Act.Submit(t.Context(), f.pool, f.jobs.Gated("stays"))
	f.jobs.AwaitStarts(1)
	running := Act.Submit(t.Context(), leaver, f.jobs.Gated("running"))
	f.jobs.AwaitStarts(2)
	queued := Act.Submit(t.Context(), leaver, f.jobs.Job("queued"))
	Must(t, leaver.Close())
	for _, future := range []*client.Future[string]{running, queued} {
		_, err := future.Wait(t.Context())
		Equal(t, "stopped by Close", errors.Is(err, client.ErrClosed) && !errors.Is(err, client.ErrCrashed), "true")
	}
	// The worker that it had is free again.
	finisher := Dial(t, f.socket)
	last := Act.Submit(t.Context(), finisher, f.jobs.Job("last"))
	Must(t, finisher.Shutdown(t.Context()))
	awaitOK(t, last)
	f.jobs.Open()
	awaitOK(t, stays)
	Equal(t, "starts", f.jobs.Starts(), "[stays running last]")
}

func endlessClientDelaysNobody(t *testing.T, f *fixture) {
	greedy, begun := Dial(t, f.socket), make(chan struct{})
	var wg sync.WaitGroup
	defer wg.Wait()
	defer greedy.Close()
	wg.Go(func() {
		begin := sync.OnceFunc(func() { close(begun) })
		for range Double.AsCompleted(t.Context(), greedy, func(yield func(int) bool) {
			for more := true; more; {
				more = yield(1)
			}
		}) {
			begin()
		}
	})
	<-begun
	awaitOK(t, Double.Submit(t.Context(), f.pool, 1))
	Equal(t, "an enqueued job", Outcomes(t, f.pool, Enqueue(t, f.pool, Double, 1)...), "ok/1")
}

func clientThatStopsReading(t *testing.T, f *fixture) {
	release, received := make(chan struct{}), 0
	resume := sync.OnceFunc(func() { close(release) })
	defer resume()
	loud := f.jobs.Job("loud")
	loud.Say, loud.Times = strings.Repeat("x", 10_000), 200
	group := Act.OnOutput(func(_ Script, o client.Output) {
		<-release
		received += len(o.Data)
	}).Group(t.Context(), Dial(t, f.socket))
	Must(t, group.Add(loud, loud, loud))
	f.jobs.AwaitStarts(1)
	awaitOK(t, Double.Submit(t.Context(), f.pool, 1))
	resume()
	for r, ok := group.Next(); ok; r, ok = group.Next() {
		Must(t, r.Err)
	}
	Equal(t, "bytes", received, "6000000")
	testproc.Until(t, "the pool's own size", func() bool { return len(Status(t, f.pool).Workers) == 1 })
}
