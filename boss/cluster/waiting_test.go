package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
	. "github.com/bossworker/bossworker/test/daemontest" //nolint:revive // see main_test.go
)

// The suite of daemontest has what waiting jobs do on any daemon. These tests have what
// takes several bosses.

func states(t *testing.T, pool *client.Pool, ids ...client.JobID) (all []client.State) {
	t.Helper()
	for _, record := range Find(t, pool, client.Query{IDs: ids}) {
		all = append(all, record.State)
	}
	return all
}

func enqueueWith(t *testing.T, m testBoss, filing client.Filing, jobs ...Script) []client.JobID {
	t.Helper()
	ids, err := Act.Enqueue(t.Context(), m.Pool, filing, jobs...)
	Must(t, err)
	return ids
}

func TestWaitingJobsOutliveTheirBoss(t *testing.T) {
	t.Parallel()
	s, options := NewTracker(t), newQueue(oneServer(t))
	first := join(t, options, workers(1))
	backedOff := Enqueue(t, first.Pool, Act.With(client.Options{Attempts: 2}), s.Faulty("backed-off", "later"))
	until(t, "the back-off", func() bool { return states(t, first.Pool, backedOff...)[0] == client.Scheduled })
	Must(t, first.PauseQueue(t.Context()))
	due := time.Now().Add(time.Second)
	timed := enqueueWith(t, first, client.Filing{NotBefore: due}, s.Job("timed"))
	blocked := enqueueWith(t, first, client.Filing{After: timed}, s.Job("blocked"))
	Must(t, first.daemon.Shutdown(t.Context()))

	second := join(t, options, workers(1))
	Equal(t, "the queue is paused", Status(t, second.Pool).QueuePaused, "true")
	Must(t, second.ResumeQueue(t.Context()))
	Equal(t, "outcomes", Outcomes(t, second.Pool, timed[0], blocked[0]), "ok/1 ok/1")
	Equal(t, "starts", s.Starts(), "[backed-off timed blocked]")
	if start := Find(t, second.Pool, client.Query{IDs: timed})[0].Start; start.Before(due) {
		t.Errorf("the job started %v before its time", due.Sub(start))
	}
	status := Status(t, second.Pool)
	Equal(t, "queued and scheduled", []int{status.Queued, status.Scheduled}, "[1 1]")
}

// secondTry returns its input's length, once it has failed.
var secondTry = client.Define("secondTry", func(ctx context.Context, text string) (int, error) {
	if client.Job(ctx).Attempt == 1 {
		return 0, client.RetryAfter(ErrNoLuck, 300*time.Millisecond)
	}
	return len(text), nil
})

func TestAChainGoesOnAtItsStepAfterABackOff(t *testing.T) {
	t.Parallel()
	options := newQueue(oneServer(t))
	m := join(t, options, workers(2))
	chain := client.Then(repeat, secondTry.With(client.Options{Attempts: 2}))
	sizes := []int{1, 1 << 20}
	for i, id := range Enqueue(t, m.Pool, chain, sizes...) {
		result, err := chain.Await(t.Context(), m.Pool, id)
		Equal(t, "the result", []any{result.Out, result.Attempts, err}, fmt.Sprint([]any{sizes[i], 2, nil}))
	}
}

func TestAPauseFromAnyBossHoldsOnAll(t *testing.T) {
	t.Parallel()
	s, options := NewTracker(t), newQueue(oneServer(t))
	front, a := join(t, options, submitOnly), join(t, options, workers(1))
	join(t, options, workers(1))
	running := Enqueue(t, front.Pool, Act, s.Gated("a"), s.Gated("b"))
	s.AwaitStarts(2)
	queued := Enqueue(t, front.Pool, Act, s.Job("c"), s.Job("d"), s.Job("e"))
	Must(t, front.PauseQueue(t.Context()))
	s.Open()
	Equal(t, "the running jobs", Outcomes(t, a.Pool, running...), "ok/1 ok/1")
	out, err := Double.Submit(t.Context(), front.Pool, 21).Wait(t.Context())
	Equal(t, "a connected client's job", []any{out, err}, "[42 <nil>]")
	Equal(t, "starts while it is paused", len(s.Starts()), "2")

	_, err = a.PauseJobs(t.Context(), client.Selection{IDs: queued[1:2]})
	Must(t, errors.Join(err, a.ResumeQueue(t.Context())))
	Equal(t, "the others", Outcomes(t, front.Pool, queued[0], queued[2]), "ok/1 ok/1")
	Equal(t, "the paused job", states(t, front.Pool, queued[1]), "[paused]")
}

// Bosses claim from a long submission with fewer requests than it takes to find it.
func TestAPauseCatchesUpWithBusyBosses(t *testing.T) {
	t.Parallel()
	options := newQueue(oneServer(t))
	front := join(t, options, submitOnly)
	join(t, options, workers(1))
	join(t, options, workers(1))
	const jobs = 500_000
	ids := Enqueue(t, front.Pool, Double, make([]int, jobs)...)
	Outcomes(t, front.Pool, ids[0])
	_, err := front.PauseJobs(t.Context(), client.Selection{All: true})
	Must(t, err)
	until(t, "the running jobs to end", func() bool {
		status := Status(t, front.Pool)
		return status.Queued == status.Paused
	})
	if paused := Status(t, front.Pool).Paused; paused < jobs/2 {
		t.Errorf("the pause caught only %d jobs", paused)
	}
}

func TestAPriorityCanBeChangedFromAnyBoss(t *testing.T) {
	t.Parallel()
	s, options := NewTracker(t), newQueue(oneServer(t))
	front, other := join(t, options, submitOnly), join(t, options, submitOnly)
	ids := Enqueue(t, front.Pool, Act, s.Job("a"), s.Job("b"), s.Job("c"))
	for i, priority := range []int{-1, 0, 100} {
		_, err := other.PrioritizeJobs(t.Context(), client.Selection{IDs: ids[i : i+1]}, priority)
		Must(t, err)
	}
	_, err := other.PrioritizeJobs(t.Context(), client.Selection{IDs: ids}, 101)
	Refused(t, err, "a priority is from -100 to 100")
	join(t, options, workers(1))
	Outcomes(t, front.Pool, ids...)
	Equal(t, "starts", s.Starts(), "[c b a]")
}

func TestScatteredRetriesAndRemovalsKeepTheOtherResults(t *testing.T) {
	t.Parallel()
	options := newQueue(oneServer(t))
	front := join(t, options, submitOnly)
	join(t, options, workers(1))
	inputs := make([]int, 3000)
	for i := range inputs {
		inputs[i] = i
	}
	ids, err := Double.Enqueue(t.Context(), front.Pool, client.Filing{Key: "key"}, inputs...)
	Must(t, err)
	Find(t, front.Pool, client.Query{Wait: true})
	var retried, removed client.Selection
	for three := range slices.Chunk(ids, 3) {
		retried.IDs, removed.IDs = append(retried.IDs, three[0]), append(removed.IDs, three[1])
	}
	_, err = front.RetryJobs(t.Context(), retried, nil)
	Must(t, err)
	_, err = front.RemoveJobs(t.Context(), removed)
	Must(t, err)
	results := Find(t, front.Pool, client.Query{Wait: true, Values: true})
	for _, record := range results {
		r := Double.Result(record)
		if r.Err != nil || ids[r.In] != record.ID || r.Out != 2*r.In || record.Retries != []int{1, -1, 0}[r.In%3] {
			t.Fatalf("job %d has the result %+v after %d retries", record.ID, r, record.Retries)
		}
	}
	Equal(t, "results", []any{len(results), Status(t, front.Pool).Kept}, "[2000 map[ok:2000]]")
	again, err := Double.Enqueue(t.Context(), front.Pool, client.Filing{Key: "key"}, 0)
	Equal(t, "the jobs with the key", []any{len(again), err}, "[3000 <nil>]")
}

func TestALargeSecretLeavesNothing(t *testing.T) {
	t.Parallel()
	options := newQueue(oneServer(t))
	front := join(t, options, submitOnly)
	name := strings.Repeat("x", 100<<10)
	ids := enqueueWith(t, front, client.Filing{Secret: struct{ Name string }{name}}, Script{}, Script{})
	back := join(t, options, workers(1))
	for _, id := range ids {
		result, err := Act.Await(t.Context(), front.Pool, id)
		Equal(t, "the size of the result", []any{len(result.Out), err}, fmt.Sprint([]any{len(name), nil}))
	}
	_, err := back.RemoveJobs(t.Context(), client.Selection{All: true})
	Must(t, err)
	jobs := openStream(t, admin(t, options.URL), options, "jobs")
	until(t, "an empty stream", func() bool {
		info, err := jobs.Info(t.Context())
		return err == nil && info.State.Bytes < 4<<10
	})
}

func TestOtherBossesSeeAResize(t *testing.T) {
	t.Parallel()
	options := newQueue(oneServer(t))
	options.Lease = shortLease
	m := join(t, options, submitOnly)
	for _, size := range []int{2, 0} {
		Must(t, m.ResizeDaemon(t.Context(), size))
		until(t, "the new size in its heartbeat", func() bool { return Status(t, m.Pool).Bosses[0].Workers == size })
	}
}
