package daemontest

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/bossworker/bossworker/boss/cluster"
	"github.com/bossworker/bossworker/boss/store"
	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/graphsoak"
	"github.com/bossworker/bossworker/test/testproc"
)

func TestControlsOutlastARestart(t *testing.T) {
	forEachQueue(t, func(t *testing.T, queue client.Queue) {
		jobs, f := NewTracker(t), serve(t, queue, workers(1))
		Must(t, f.pool.PauseQueue(t.Context()))
		paused := f.file(t, client.Filing{}, jobs.Job("paused"))
		f.file(t, client.Filing{After: list(paused)}, jobs.Job("blocked"))
		f.file(t, client.Filing{NotBefore: time.Now().Add(time.Hour)}, jobs.Job("scheduled"))
		ready := Enqueue(t, f.pool, Act, jobs.Job("plain"), jobs.Job("urgent"))
		changes(t, paused)(f.pool.PauseJobs(t.Context(), byID(paused)))
		changes(t, ready[1])(f.pool.PrioritizeJobs(t.Context(), byID(ready[1]), 1))
		Must(t, f.pool.Close())

		f = serve(t, queue, workers(1))
		var states []client.State
		for _, r := range Find(t, f.pool, client.Query{}) {
			states = append(states, r.State)
		}
		Equal(t, "states", []any{states, Status(t, f.pool).QueuePaused}, "[[paused blocked scheduled queued queued] true]")
		Must(t, f.pool.ResumeQueue(t.Context()))
		Outcomes(t, f.pool, ready...)
		Equal(t, "starts", jobs.Starts(), "[urgent plain]")
	})
}

func TestAnExpiredResultStrandsNoDependent(t *testing.T) {
	forEachQueue(t, func(t *testing.T, queue client.Queue) {
		const keep = time.Second
		switch options := queue.(type) {
		case store.Options:
			options.Keep = keep
			queue = options
		case cluster.Options:
			options.Keep = keep
			queue = options
		}
		first, second, f := NewTracker(t), NewTracker(t), serve(t, queue, workers(2))
		early, late := f.file(t, client.Filing{}, first.Gated("early")), f.file(t, client.Filing{}, second.Gated("late"))
		f.file(t, client.Filing{After: list(early, late)}, second.Job("dependent"))
		first.Open()
		testproc.Until(t, "the first result to expire", func() bool { return Find(t, f.pool, client.Query{})[0].ID != early })
		second.Open()
		second.AwaitStarts(2)
	})
}

func TestRandomGraphsAndControls(t *testing.T) {
	forEachQueue(t, func(t *testing.T, queue client.Queue) {
		dir, pools := t.TempDir(), []*client.Pool{serve(t, queue, workers(2)).pool}
		if pools[0].InCluster() {
			pools = append(pools, serve(t, queue, workers(2)).pool)
		}
		round := graphsoak.Round{Dir: dir, Random: rand.New(rand.NewPCG(1, 1)), Jobs: 150, Controls: 30}
		round.Pool = func() *client.Pool { return pools[round.Random.IntN(len(pools))] }
		outcomes, err := round.Run(limited(t))
		Must(t, err)
		if outcomes[client.StatusOK] == 0 || outcomes[client.StatusCrashed] > 0 {
			t.Errorf("the jobs ended as %v", outcomes)
		}
	})
}

func TestAChainGoesOnAfterAnOrderlyStop(t *testing.T) {
	forEachQueue(t, func(t *testing.T, queue client.Queue) {
		jobs, f := NewTracker(t), serve(t, queue, workers(1))
		ids := Enqueue(t, f.pool, client.Then(pass, Act), [2]Script{jobs.Gated("first"), jobs.Job("second")})
		jobs.AwaitStarts(1)
		stopped := make(chan error)
		go func() { stopped <- f.pool.Shutdown(t.Context()) }()
		testproc.Until(t, "the drain", func() bool { return Health(t, f.socket) == "NOT_SERVING" })
		jobs.Open()
		Must(t, <-stopped)
		Equal(t, "outcome", Outcomes(t, serve(t, queue, workers(1)).pool, ids...), "ok/1")
		Equal(t, "starts", jobs.Starts(), "[first second]")
	})
}
