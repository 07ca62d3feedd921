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

func closeTouchesOnlyItsOwnJobs(t *testing.T, socket string, pool *client.Pool, s Stage) {
	leaver := Dial(t, socket)
	stays := Act.Submit(t.Context(), pool, s.Gated("stays"))
	s.AwaitStarts(1)
	running := Act.Submit(t.Context(), leaver, s.Gated("running"))
	s.AwaitStarts(2)
	queued := Act.Submit(t.Context(), leaver, s.Part("queued"))
	Must(t, leaver.Close())
	for _, f := range []*client.Future[string]{running, queued} {
		_, err := f.Wait(t.Context())
		Equal(t, "stopped by Close", errors.Is(err, client.ErrClosed) && !errors.Is(err, client.ErrCrashed), "true")
	}
	// The worker that it had is free again.
	finisher := Dial(t, socket)
	last := Act.Submit(t.Context(), finisher, s.Part("last"))
	Must(t, finisher.Shutdown(t.Context()))
	awaitOK(t, last)
	s.Open()
	awaitOK(t, stays)
	Equal(t, "starts", s.Starts(), "[stays running last]")
}

func endlessGuestHoldsUpNobody(t *testing.T, socket string, pool *client.Pool, _ Stage) {
	greedy, begun := Dial(t, socket), make(chan struct{})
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
	awaitOK(t, Double.Submit(t.Context(), pool, 1))
	Equal(t, "an enqueued job", Fates(t, pool, Enqueue(t, pool, Double, 1)...), "ok/1")
}

func guestThatStopsReading(t *testing.T, socket string, pool *client.Pool, s Stage) {
	release, received := make(chan struct{}), 0
	resume := sync.OnceFunc(func() { close(release) })
	defer resume()
	loud := s.Part("loud")
	loud.Say, loud.Times = strings.Repeat("x", 10_000), 200
	group := Act.OnOutput(func(_ Part, o client.Output) {
		<-release
		received += len(o.Data)
	}).Group(t.Context(), Dial(t, socket))
	Must(t, group.Add(loud, loud, loud))
	s.AwaitStarts(1)
	awaitOK(t, Double.Submit(t.Context(), pool, 1))
	resume()
	for r, ok := group.Next(); ok; r, ok = group.Next() {
		Must(t, r.Err)
	}
	Equal(t, "bytes", received, "6000000")
	testproc.Until(t, "the pool's own size", func() bool { return len(Status(t, pool).Workers) == 1 })
}
