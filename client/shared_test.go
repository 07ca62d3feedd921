package client_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

// gatedSpecs returns n jobs that all wait for the gate called "all".
func (s fixture) gatedSpecs(n int) []spec {
	specs := s.specs(n)
	for i := range specs {
		specs[i].Gate = s.path("gate-all")
	}
	return specs
}

func (s fixture) awaitStarts(n int) {
	s.t.Helper()
	testproc.Until(s.t, fmt.Sprint(n, " starts"), func() bool { return len(s.log("")) >= n })
}

func drain[In, Out any](group *client.Group[In, Out]) []client.Result[In, Out] {
	var results []client.Result[In, Out]
	for r, ok := group.Next(); ok; r, ok = group.Next() {
		results = append(results, r)
	}
	slices.SortFunc(results, func(a, b client.Result[In, Out]) int { return a.Index - b.Index })
	return results
}

func TestPerWorkerRunsThatManyAtOnce(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 2})
	group := probe.With(client.Options{PerWorker: 10}).Group(t.Context(), pool)
	must(t, group.Add(s.gatedSpecs(25)...))
	s.awaitStarts(20)
	now := stats(t, pool)
	equal(t, "queued and running", fmt.Sprint(now.Queued, now.Workers[0].Running, now.Workers[1].Running), "5 10 10")
	s.open("all")
	for i, r := range drain(group) {
		if r.Err != nil || r.Slot > 20 || (i < 20 && r.Slot != i+1) {
			t.Errorf("job %d ran in slot %d: %v", i, r.Slot, r.Err)
		}
	}
}

func TestSharedJobsNeverJoinAnOrdinaryOneNorStarveIt(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 1})
	shared := probeAgain.With(client.Options{PerWorker: 5})
	first := shared.Submit(t.Context(), pool, s.gated("first"))
	s.started("first")
	ordinary := probe.Submit(t.Context(), pool, s.gated("ordinary"))
	later := shared.Submit(t.Context(), pool, s.spec("later", ""))
	equal(t, "queued beside the shared job", stats(t, pool).Queued, 2)
	s.open("first")
	value(t, first)
	s.started("ordinary")
	equal(t, "queued beside the ordinary job", stats(t, pool).Queued, 1)
	s.open("ordinary")
	value(t, ordinary)
	value(t, later)
}

func TestWorkerWithAStuckSharedJobIsReplacedAndKilledLast(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 1, Grace: 10 * time.Millisecond})
	shared := probe.With(client.Options{PerWorker: 5})
	bystander := shared.Submit(t.Context(), pool, s.gated("bystander"))
	stuck := shared.With(client.Options{Timeout: 50 * time.Millisecond}).Submit(t.Context(), pool, s.spec("stuck", "hang"))
	ended(t, failure(t, stuck), client.StatusTimeout, "timed out")
	awaitWorkers(t, pool, 2)
	if value(t, shared.Submit(t.Context(), pool, spec{})).PID == s.started("stuck") {
		t.Error("the worker with a stuck job took a new one")
	}
	s.open("bystander")
	equal(t, "the bystander job's worker", value(t, bystander).PID, s.started("stuck"))
	testproc.AwaitDeath(t, s.started("stuck"))
}

func TestDeathOfASharedWorker(t *testing.T) {
	t.Parallel()
	for _, idempotent := range []bool{false, true} {
		s, pool := newFixture(t), start(t, client.Config{Workers: 1})
		group := probe.With(client.Options{PerWorker: 16, Idempotent: idempotent}).Group(t.Context(), pool)
		specs := s.gatedSpecs(16)
		specs[5] = s.gated("culprit")
		specs[5].Fault = "kill"
		must(t, group.Add(specs...))
		s.awaitStarts(16)
		s.open("culprit")
		testproc.AwaitDeath(t, s.started("culprit"))
		s.open("all")
		for i, r := range drain(group) {
			if want := !idempotent || i == 5; (r.Status() == client.StatusCrashed) != want || r.Attempts > 5 {
				t.Errorf("idempotent %v: job %d ended %v after %d starts", idempotent, i, r.Status(), r.Attempts)
			}
		}
		if !idempotent {
			s.noneTwice(16)
		}
	}
}

func TestGoexitInASharedJob(t *testing.T) {
	t.Parallel()
	_, err := probe.With(client.Options{PerWorker: 3}).Map(t.Context(), start(t, client.Config{Workers: 1}), []spec{{}, {Fault: "goexit"}, {}})
	ended(t, err, client.StatusFailed, "1 of 3 jobs were not ok\n[1] probe: the handler called runtime.Goexit")
}

func TestConcurrencyHoldsAcrossCallsAndBlocksNoOtherTask(t *testing.T) {
	t.Parallel()
	for _, perWorker := range []int{1, 8} {
		s, pool := newFixture(t), start(t, client.Config{Workers: 4})
		limited := probe.With(client.Options{Concurrency: 3, PerWorker: perWorker})
		specs := s.gatedSpecs(10)
		one, other := limited.Group(t.Context(), pool), limited.Group(t.Context(), pool)
		must(t, one.Add(specs[:2]...))
		must(t, other.Add(specs[2:]...))
		s.awaitStarts(3)
		equal(t, "another task", value(t, square.Submit(t.Context(), pool, 3)), 9)
		now := stats(t, pool)
		equal(t, "running and queued", fmt.Sprint(now.Running, now.Queued), "3 7")
		s.open("all")
		equal(t, "results", len(drain(one))+len(drain(other)), 10)
	}
}

func TestRateSpacesStarts(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 2})
	begin := time.Now()
	_, err := probe.With(client.Options{Rate: 50}).Map(t.Context(), pool, s.specs(20))
	must(t, err)
	for i, e := range s.log("") {
		if least := time.Duration(i) * 20 * time.Millisecond; e.at.Sub(begin) < least-3*time.Millisecond {
			t.Errorf("start %d came after %v, before its turn at %v", i, e.at.Sub(begin), least)
		}
	}
}

// toSpec turns a jobReport into the spec for a second step, whose fault is in the name.
var toSpec = client.Define("toSpec", func(_ context.Context, b jobReport) (spec, error) { return spec{Name: b.Name, Fault: b.Name}, nil })

func TestChain(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 2})
	out, err := client.Then(client.Then(square, square), square).Map(t.Context(), pool, upTo(200))
	must(t, err)
	for i, got := range out {
		equal(t, "eighth power", got, i*i*i*i*i*i*i*i)
	}

	chain := client.Then(client.Then(probe, toSpec), probeAgain.With(client.Options{Attempts: 2})).With(client.Options{Attempts: 3})
	results := slices.Collect(chain.InOrder(t.Context(), pool, slices.Values([]spec{{}, {Fault: "fail"}, {Name: "fail"}, {Name: "kill"}})))
	must(t, results[0].Err)
	ended(t, results[1].Err, client.StatusFailed, "probe: no luck (attempt 3)")
	ended(t, results[2].Err, client.StatusFailed, "probeAgain: no luck (attempt 2)")
	equal(t, "step", ended(t, results[3].Err, client.StatusCrashed, "SIGKILL").Task, "probeAgain")
}

func TestLaterStepsGoFirst(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 1})
	// Under a Rate nothing is sent ahead, so the order is exact.
	chain := client.Then(probeAndPassOn, probe).With(client.Options{Rate: 1e9})
	_, err := chain.Map(t.Context(), pool, s.specs(3))
	must(t, err)
	equal(t, "order", s.order(), "0 0 1 1 2 2")
}

var probeAndPassOn = client.Define("probeAndPassOn", func(ctx context.Context, p spec) (spec, error) {
	_, err := runSpec(ctx, p)
	return p, err
})
