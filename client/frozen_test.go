package client_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

func TestSharedJobsLeaveAFrozenWorker(t *testing.T) {
	t.Parallel()
	for _, busy := range []int{0, 2} { // jobs that the workers are running already
		s, pool := newFixture(t), start(t, client.Config{Workers: 2, StartTimeout: time.Hour})
		shared := probe.With(client.Options{PerWorker: 4})
		var earlier []*client.Future[jobReport]
		for _, name := range []string{"a", "b"}[:busy] {
			earlier = append(earlier, shared.Submit(t.Context(), pool, s.gated(name)))
			s.started(name)
		}
		frozen := stats(t, pool).Workers[0].PID
		signal(t, syscall.SIGSTOP, frozen)
		testproc.AwaitStop(t, frozen)
		var later []*client.Future[jobReport]
		for _, p := range s.specs(20) {
			later = append(later, shared.Submit(t.Context(), pool, p))
		}
		for _, f := range later {
			equal(t, "ran in the frozen worker", value(t, f).PID == frozen, false)
		}
		signal(t, syscall.SIGCONT, frozen)
		s.open("a", "b")
		for _, f := range earlier {
			value(t, f)
		}
		s.noneTwice(20 + busy)
	}
}
