package daemontest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
)

// attachedTests are about jobs that end with their caller.
var attachedTests = map[string]suiteTest{
	"MapKeepsTheOrder":   {workers(2), mapKeepsTheOrder},
	"FailFast":           {workers(2), failFast},
	"Deadline":           {workers(1), deadline},
	"CancelAFuture":      {workers(1), cancelAFuture},
	"OutputBeforeACrash": {workers(1), outputBeforeACrash},
	"MaxQueued":          {client.Config{Workers: 1, MaxQueued: 1}, maxQueued},
	"UnknownTask":        {workers(1), unknownTask},
	"ShutdownFinishes":   {workers(1), shutdownFinishes},
}

func mapKeepsTheOrder(t *testing.T, f *fixture) {
	inputs := make([]int, 3000)
	for i := range inputs {
		inputs[i] = i
	}
	outputs, err := Double.Map(limited(t), f.pool, inputs)
	Must(t, err)
	for i, out := range outputs {
		if out != 2*i {
			t.Fatalf("output %d is %d", i, out)
		}
	}
}

func failFast(t *testing.T, f *fixture) {
	group := Act.With(client.Options{FailFast: true}).Group(limited(t), f.pool)
	Must(t, group.Add(f.jobs.Gated("bystander")))
	f.jobs.AwaitStarts(1)
	Must(t, group.Add(f.jobs.Job("before"), f.jobs.Faulty("culprit", "fail"), f.jobs.Job("after"), f.jobs.Job("after")))
	all := drain(group)
	Equal(t, "outcomes", all, "[cancelled/1 ok/1 failed/1 skipped/0 skipped/0]")
	Equal(t, "the cause", errors.Is(all[0].Err, client.ErrFailFast) && errors.Is(all[4].Err, client.ErrFailFast), "true")
	Equal(t, "starts", f.jobs.Starts(), "[bystander before culprit]")
}

func deadline(t *testing.T, f *fixture) {
	blocker := submit(t, f, Act, f.jobs.Gated("blocker"))
	f.jobs.AwaitStarts(1)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err := Act.Map(ctx, f.pool, []Script{f.jobs.Job("late")})
	Equal(t, "skipped at the deadline", errors.Is(err, client.ErrSkipped) && errors.Is(err, context.DeadlineExceeded), "true")
	f.jobs.Open()
	blocker().allOK(t)
	submit(t, f, Act, f.jobs.Job("next"))().allOK(t)
	Equal(t, "starts", f.jobs.Starts(), "[blocker next]")
}

func cancelAFuture(t *testing.T, f *fixture) {
	running := Act.Submit(t.Context(), f.pool, f.jobs.Gated("running"))
	f.jobs.AwaitStarts(1)
	queued := Act.Submit(t.Context(), f.pool, f.jobs.Job("queued"))
	last := Act.Submit(t.Context(), f.pool, f.jobs.Job("last"))
	queued.Cancel()
	_, err := queued.Wait(limited(t))
	Equal(t, "the queued job", []any{client.StatusOf(err), errors.Is(err, context.Canceled)}, "[skipped true]")
	running.Cancel()
	_, err = running.Wait(limited(t))
	Equal(t, "the running job", []any{client.StatusOf(err), errors.Is(err, context.Canceled)}, "[cancelled true]")
	awaitOK(t, last)
	Equal(t, "starts", f.jobs.Starts(), "[running last]")
}

func outputBeforeACrash(t *testing.T, f *fixture) {
	var stdout, stderr strings.Builder
	task := Act.OnOutput(func(_ Script, o client.Output) {
		if o.Stderr {
			stderr.Write(o.Data)
		} else {
			stdout.Write(o.Data)
		}
	})
	Equal(t, "outcome", submit(t, f, task, Script{Say: strings.Repeat("0123456789", 20), Times: 3000, Stderr: "last words", Fault: "kill"})(), "[crashed/1]")
	Equal(t, "output", []any{stdout.Len(), stderr.String()}, "[600000 last words]")
}

func maxQueued(t *testing.T, f *fixture) {
	running := Act.Submit(t.Context(), f.pool, f.jobs.Gated("running"))
	queued := Act.Submit(t.Context(), f.pool, f.jobs.Job("queued"))
	_, err := Act.Submit(t.Context(), f.pool, f.jobs.Job("refused")).Wait(limited(t))
	Equal(t, "refused as busy", errors.Is(err, client.ErrBusy), "true")
	f.jobs.Open()
	awaitOK(t, running)
	awaitOK(t, queued)
}

func unknownTask(t *testing.T, f *fixture) {
	_, err := client.Then(Double, client.Remote[int, int]("missing")).Map(limited(t), f.pool, []int{1})
	Equal(t, "skipped as unknown", errors.Is(err, client.ErrSkipped) && errors.Is(err, client.ErrUnknownTask), "true")
}

func shutdownFinishes(t *testing.T, f *fixture) {
	wait := submit(t, f, Act, slices.Repeat([]Script{f.jobs.Job("a")}, 20)...)
	Must(t, f.pool.Shutdown(limited(t)))
	Equal(t, "results", len(wait().allOK(t)), "20")
}
