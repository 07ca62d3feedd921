package daemontest

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

// file enqueues one job of Act.
func (f *fixture) file(t *testing.T, filing client.Filing, job Script) client.JobID {
	t.Helper()
	ids, err := Act.Enqueue(t.Context(), f.pool, filing, job)
	Must(t, err)
	return ids[0]
}

func (f *fixture) record(t *testing.T, id client.JobID) client.Record {
	t.Helper()
	return Find(t, f.pool, client.Query{IDs: list(id), Values: true})[0]
}

func list(ids ...client.JobID) []client.JobID { return ids }

func byID(ids ...client.JobID) client.Selection { return client.Selection{IDs: ids} }

// changes returns a function that checks the answer of a control.
func changes(t *testing.T, want ...client.JobID) func(client.Change, error) {
	return func(change client.Change, err error) {
		t.Helper()
		Must(t, err)
		Equal(t, "changed jobs", change.Changed, fmt.Sprint(want))
	}
}

func dependencies(t *testing.T, f *fixture) {
	good := f.file(t, client.Filing{}, f.jobs.Gated("good"))
	f.jobs.AwaitStarts(1)
	bad := f.file(t, client.Filing{After: list(good)}, f.jobs.Faulty("bad", "fail"))
	skipped := f.file(t, client.Filing{After: list(good, bad)}, f.jobs.Job("skipped"))
	indirect := f.file(t, client.Filing{After: list(skipped)}, f.jobs.Job("indirect"))
	anyway := f.file(t, client.Filing{AfterEnd: list(indirect)}, f.jobs.Job("anyway"))
	blocked := f.record(t, skipped)
	Equal(t, "a blocked job", []any{blocked.State, blocked.Awaited}, fmt.Sprint([]any{client.Blocked, list(good, bad)}))
	Equal(t, "a job on the worker that they do not hold", Outcomes(t, f.pool, Enqueue(t, f.pool, Double, 1)...), "ok/1")
	f.jobs.Open()
	Equal(t, "outcomes", Outcomes(t, f.pool, good, bad, skipped, indirect, anyway), "ok/1 failed/1 skipped/0 skipped/0 ok/1")
	err := f.record(t, skipped).Err
	Refused(t, err, fmt.Sprint("job ", bad))
	Equal(t, "the cause matches", errors.Is(err, client.ErrDependency), "true")

	late := f.file(t, client.Filing{After: list(good)}, f.jobs.Job("late"))
	tooLate := f.file(t, client.Filing{After: list(bad)}, f.jobs.Job("tooLate"))
	Equal(t, "after jobs that had ended", Outcomes(t, f.pool, late, tooLate), "ok/1 skipped/0")
	Equal(t, "starts", f.jobs.Starts(), "[good bad anyway late]")
}

func graphOfTasks(t *testing.T, f *fixture) {
	var g client.Graph
	first, err1 := Act.AddTo(&g, f.jobs.Job("first"), client.Placement{NotBefore: time.Now().Add(50 * time.Millisecond)})
	second, err2 := Double.AddTo(&g, 21, client.Placement{After: []client.Node{first}, Label: "own"})
	_, err3 := Act.With(client.Options{Priority: 9}).AddTo(&g, f.jobs.Job("last"), client.Placement{After: []client.Node{second}})
	Must(t, errors.Join(err1, err2, err3))
	_, err := Act.AddTo(&g, Script{}, client.Placement{After: []client.Node{3}})
	Refused(t, err, "not in the graph")

	filing := client.Filing{Key: "graph", Label: "shared"}
	receipt, err := f.pool.EnqueueGraph(t.Context(), filing, &g)
	Must(t, err)
	Equal(t, "outcomes", Outcomes(t, f.pool, receipt.IDs...), "ok/1 ok/1 ok/1")
	Equal(t, "starts", f.jobs.Starts(), "[first last]")
	doubled := f.record(t, receipt.IDs[second])
	Equal(t, "the second job", []any{doubled.Label, Double.Result(doubled).Out}, "[own 42]")
	again, err := f.pool.EnqueueGraph(t.Context(), filing, &g)
	Equal(t, "a repeat", []any{again, err}, fmt.Sprint([]any{client.Receipt{IDs: receipt.IDs, Existing: true}, nil}))

	_, err = client.Remote[int, int]("missing").AddTo(&g, 1, client.Placement{})
	Must(t, err)
	_, err = f.pool.EnqueueGraph(t.Context(), client.Filing{}, &g)
	Refused(t, err, "missing")
	Equal(t, "jobs after a refusal", len(Find(t, f.pool, client.Query{})), "3")
}

func notBefore(t *testing.T, f *fixture) {
	soon, distant := time.Now().Add(200*time.Millisecond), time.Now().Add(time.Hour)
	waiting := f.file(t, client.Filing{NotBefore: distant}, f.jobs.Job("distant"))
	r, err := Act.Await(limited(t), f.pool, f.file(t, client.Filing{NotBefore: soon}, f.jobs.Job("soon")))
	Must(t, err)
	if r.Start.Before(soon.Add(-time.Millisecond)) {
		t.Errorf("the job started %v early", soon.Sub(r.Start))
	}
	record := f.record(t, waiting)
	Equal(t, "the distant job", []any{record.State, record.NotBefore.Equal(distant)}, "[scheduled true]")
	Equal(t, "starts", f.jobs.Starts(), "[soon]")
}

func pauseAndPrioritize(t *testing.T, f *fixture) {
	ctx := t.Context()
	ids := Enqueue(t, f.pool, Act, f.jobs.Gated("running"), f.jobs.Job("paused"), f.jobs.Job("plain"), f.jobs.Job("urgent"))
	f.jobs.AwaitStarts(1)
	Must(t, f.pool.PauseQueue(ctx))
	changes(t)(f.pool.PauseJobs(ctx, client.Selection{}))
	changes(t, ids[1])(f.pool.PauseJobs(ctx, byID(ids[1])))
	changes(t, ids[3])(f.pool.PrioritizeJobs(ctx, byID(ids[3]), 5))
	f.jobs.Open()
	Equal(t, "the running job", Outcomes(t, f.pool, ids[0]), "ok/1")
	testproc.Until(t, "the counts", func() bool {
		status := Status(t, f.pool)
		return fmt.Sprint(status.QueuePaused, status.Queued, status.Paused) == "true 3 1"
	})
	Equal(t, "starts while the queue is paused", f.jobs.Starts(), "[running]")
	Equal(t, "priority", f.record(t, ids[3]).Priority, "5")
	Must(t, f.pool.ResumeQueue(ctx))
	Outcomes(t, f.pool, ids[2:]...)
	changes(t, ids[1])(f.pool.ResumeJobs(ctx, client.Selection{All: true}))
	Outcomes(t, f.pool, ids[1])
	Equal(t, "starts", f.jobs.Starts(), "[running urgent plain paused]")
}

func retryWithANewSecret(t *testing.T, f *fixture) {
	type secret struct{ Fault, Say string }
	bad := f.file(t, client.Filing{Secret: secret{"fail", "old"}}, f.jobs.Job("bad"))
	skipped := f.file(t, client.Filing{After: list(bad)}, f.jobs.Job("skipped"))
	private := f.file(t, client.Filing{Private: true}, Script{})
	Equal(t, "outcomes", Outcomes(t, f.pool, bad, skipped, private), "failed/1 skipped/0 ok/1")
	Equal(t, "the secret in the input that is shown", Act.Result(f.record(t, bad)).In.Say, "")
	_, err := f.pool.RetryJobs(t.Context(), byID(bad), nil)
	Refused(t, err, "secret")
	_, err = f.pool.RetryJobs(t.Context(), byID(bad, private), secret{})
	Refused(t, err, "input")

	failed := client.Selection{Filter: client.Filter{Statuses: []client.Status{client.StatusFailed}}}
	changes(t, bad, skipped)(f.pool.RetryJobs(t.Context(), failed, secret{Say: "new"}))
	Equal(t, "outcomes after the retry", Outcomes(t, f.pool, bad, skipped), "ok/1 ok/1")
	output := ""
	records := Find(t, f.pool, client.Query{IDs: list(bad), OnOutput: func(p client.Piece) { output += string(p.Data) }})
	Equal(t, "retries and output", []any{records[0].Retries, output}, "[1 new]")
	Equal(t, "starts", f.jobs.Starts(), "[bad bad skipped]")
}

func retryAfterADependencyIsGone(t *testing.T, f *fixture) {
	good, bad := f.file(t, client.Filing{}, f.jobs.Gated("good")), f.file(t, client.Filing{}, f.jobs.Faulty("bad", "fail"))
	afterGood := f.file(t, client.Filing{After: list(good), AfterEnd: list(bad)}, f.jobs.Job("afterGood"))
	afterBad := f.file(t, client.Filing{After: list(bad)}, f.jobs.Job("afterBad"))
	f.jobs.Open()
	Equal(t, "outcomes", Outcomes(t, f.pool, afterGood, afterBad), "ok/1 skipped/0")
	changes(t, good, bad)(f.pool.RemoveJobs(t.Context(), byID(good, bad)))
	changes(t, afterGood, afterBad)(f.pool.RetryJobs(t.Context(), client.Selection{All: true}, nil))
	Equal(t, "outcomes after the retry", Outcomes(t, f.pool, afterGood, afterBad), "ok/1 skipped/0")
	Refused(t, f.record(t, afterBad).Err, fmt.Sprintf("the result of job %d is gone", bad))
	Equal(t, "starts", f.jobs.Starts(), "[good bad afterGood afterGood]")
}

func removeByLabel(t *testing.T, f *fixture) {
	ended := f.file(t, client.Filing{Key: "k", Label: "old"}, Script{})
	Outcomes(t, f.pool, ended)
	running := f.file(t, client.Filing{Label: "old"}, f.jobs.Gated("running"))
	f.jobs.AwaitStarts(1)
	queued := f.file(t, client.Filing{Label: "old"}, f.jobs.Job("queued"))
	met := f.file(t, client.Filing{Label: "new", After: list(ended, running)}, f.jobs.Job("met"))
	unmet := f.file(t, client.Filing{Label: "new", After: list(queued)}, f.jobs.Job("unmet"))
	changes(t, ended, queued)(f.pool.RemoveJobs(t.Context(), client.Selection{Filter: client.Filter{Labels: []string{"old"}}}))
	_, err := Act.Await(t.Context(), f.pool, ended)
	Equal(t, "a removed job is unknown", errors.Is(err, client.ErrUnknownJob), "true")
	f.jobs.Open()
	Equal(t, "outcomes", Outcomes(t, f.pool, running, met, unmet), "ok/1 ok/1 skipped/0")
	testproc.Until(t, "the progress of each label", func() bool {
		return fmt.Sprint(Status(t, f.pool).Labels) == "[{new 0 map[ok:1 skipped:1]} {old 0 map[ok:1]}]"
	})
	Equal(t, "the key is free", f.file(t, client.Filing{Key: "k"}, Script{}) > unmet, "true")
}

func resizeAndStop(t *testing.T, f *fixture) {
	job := f.jobs.Gated("a")
	ids := Enqueue(t, f.pool, Act, job, job)
	f.jobs.AwaitStarts(1)
	Must(t, f.pool.Resize(2))
	f.jobs.AwaitStarts(2)
	Must(t, f.pool.ResizeDaemon(t.Context(), 1))
	f.jobs.Open()
	Equal(t, "outcomes", Outcomes(t, f.pool, ids...), "ok/1 ok/1")
	testproc.Until(t, "one worker", func() bool { return len(Status(t, f.pool).Workers) == 1 })
	boss := Status(t, f.pool).PID
	Must(t, f.pool.StopDaemon(limited(t), 0))
	testproc.AwaitDeath(t, boss)
}
