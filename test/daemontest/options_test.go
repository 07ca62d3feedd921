package daemontest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

// optionTests hold for attached jobs and for enqueued ones.
var optionTests = map[string]suiteTest{
	"EachFaultCostsOnlyItsJob":  {client.Config{Workers: 2, Grace: 10 * time.Millisecond}, eachFaultCostsOnlyItsJob},
	"PoolsTimeout":              {client.Config{Workers: 1, Timeout: 50 * time.Millisecond}, poolsTimeout},
	"AttemptsAndBackoff":        {workers(1), attemptsAndBackoff},
	"TimeoutFreesNothingEarly":  {client.Config{Workers: 3, Grace: 150 * time.Millisecond}, timeoutFreesNothingEarly},
	"Priority":                  {workers(1), priority},
	"ConcurrencyAcrossCalls":    {workers(3), concurrencyAcrossCalls},
	"ConcurrencyOfALaterStep":   {workers(3), concurrencyOfALaterStep},
	"ConcurrencyPerKey":         {workers(3), concurrencyPerKey},
	"NeedsOfCPUs":               {workers(2), needsOfCPUs},
	"StallTimeout":              {workers(1), stallTimeout},
	"GraceAndAwaitStop":         {client.Config{Workers: 1, Grace: -1}, graceAndAwaitStop},
	"Rate":                      {workers(2), rate},
	"PerWorker":                 {workers(2), perWorker},
	"IdempotentInASharedWorker": {workers(1), idempotentInASharedWorker},
	"Chain":                     {workers(2), chain},
	"MaxJobsPerWorker":          {client.Config{Workers: 1, MaxJobsPerWorker: 2}, maxJobsPerWorker},
}

var (
	// pass follows a script, and hands the next one on.
	pass = client.Define("daemontest.pass", func(ctx context.Context, scripts [2]Script) (Script, error) {
		_, err := act(ctx, scripts[0])
		return scripts[1], err
	})
	getpid = client.Define("daemontest.getpid", func(context.Context, int) (int, error) { return os.Getpid(), nil })
)

func eachFaultCostsOnlyItsJob(t *testing.T, f *fixture) {
	hung := submit(t, f, Act.With(client.Options{Timeout: 50 * time.Millisecond}), Script{Fault: "hang"})
	all := submit(t, f, Act, f.jobs.Job("a"), f.jobs.Faulty("b", "kill"), f.jobs.Job("c"), f.jobs.Faulty("d", "panic"), f.jobs.Faulty("e", "fail"))()
	Equal(t, "outcomes", all, "[ok/1 crashed/1 ok/1 failed/1 failed/1]")
	Equal(t, "the job that hung", hung(), "[timeout/1]")
	Equal(t, "starts", slices.Sorted(slices.Values(f.jobs.Starts())), "[a b c d e]")
	Refused(t, all[1].Err, "SIGKILL")
	panicked, _ := errors.AsType[*client.JobError](all[3].Err)
	Equal(t, "the panic has its stack", panicked != nil && strings.Contains(panicked.Report, "daemontest.act"), "true")
	Equal(t, "the registered error matches", errors.Is(all[4].Err, ErrNoLuck), "true")
	Equal(t, "the output beside an error", all[4].Out, "e")
}

func poolsTimeout(t *testing.T, f *fixture) {
	lifted := submit(t, f, Act.With(client.Options{Timeout: -1}), f.jobs.Gated("lifted"))
	f.jobs.AwaitStarts(1)
	time.Sleep(100 * time.Millisecond) // twice the pool's timeout
	f.jobs.Open()
	Equal(t, "with the timeout lifted", lifted(), "[ok/1]")
	Refused(t, submit(t, f, Act, Script{Gate: "/no/such/file"})()[0].Err, "timed out after 50ms")
}

func attemptsAndBackoff(t *testing.T, f *fixture) {
	const backoff = 40 * time.Millisecond
	task := Act.With(client.Options{Attempts: 3, Backoff: backoff})
	begin := time.Now()
	all := submit(t, f, task, Script{Fault: "fail"}, Script{Fault: "kill", Until: 2}, Script{Fault: "permanent"})()
	Equal(t, "outcomes", all, "[failed/3 ok/2 failed/1]")
	if waited := all[0].Start.Sub(begin); waited < 3*backoff {
		t.Errorf("the third attempt began after only %v", waited)
	}
}

// holdLock locks a file for as long as its process lives, and fails if another has done so.
var holdLock = client.Define("daemontest.holdLock", func(_ context.Context, path string) (struct{}, error) {
	file, err := syscall.Open(path, syscall.O_CREAT|syscall.O_RDWR|syscall.O_CLOEXEC, 0o600)
	if err == nil {
		err = syscall.Flock(file, syscall.LOCK_EX|syscall.LOCK_NB)
	}
	if err == nil {
		time.Sleep(time.Hour)
	}
	return struct{}{}, client.Permanent(err)
})

func timeoutFreesNothingEarly(t *testing.T, f *fixture) {
	task, dir := holdLock.With(client.Options{Timeout: 20 * time.Millisecond}), t.TempDir()
	retried := task.With(client.Options{Attempts: 2})
	Equal(t, "a job and its retry", submit(t, f, retried, dir+"/retried")(), "[timeout/2]")
	keyed := task.KeyBy(func(path string) string { return path }).With(client.Options{ConcurrencyPerKey: 1})
	Equal(t, "two jobs of one key", submit(t, f, keyed, dir+"/keyed", dir+"/keyed")(), "[timeout/1 timeout/1]")
	limited := task.With(client.Options{Concurrency: 1})
	Equal(t, "two jobs under a limit", submit(t, f, limited, dir+"/limited", dir+"/limited")(), "[timeout/1 timeout/1]")
}

func priority(t *testing.T, f *fixture) {
	const want = "[first 5 0 -1]"
	order := startOrder(t, f, 0)
	// Nothing tells when attached jobs have reached a cluster's servers.
	for pause := 200 * time.Millisecond; order != want && f.pool.InCluster() && !f.enqueue && pause < testproc.Limit; pause *= 4 {
		order = startOrder(t, f, pause)
	}
	Equal(t, "order", order, want)
}

// startOrder submits jobs of rising priority behind one that ends a pause later.
func startOrder(t *testing.T, f *fixture, pause time.Duration) string {
	jobs := NewTracker(t)
	waits := []func() results[Script, string]{submit(t, f, Act, jobs.Gated("first"))}
	jobs.AwaitStarts(1)
	for _, priority := range []int{-1, 0, 5} {
		waits = append(waits, submit(t, f, Act.With(client.Options{Priority: priority}), jobs.Job(fmt.Sprint(priority))))
	}
	_, err := f.pool.Stats() // its answer comes after the boss has the jobs
	Must(t, err)
	time.Sleep(pause)
	jobs.Open()
	for _, wait := range waits {
		wait().allOK(t)
	}
	return fmt.Sprint(jobs.Starts())
}

func concurrencyAcrossCalls(t *testing.T, f *fixture) {
	task, job := Act.With(client.Options{Concurrency: 2}), f.jobs.Gated("limited")
	one, other := submit(t, f, task, job), submit(t, f, task, job, job, job)
	f.jobs.AwaitStarts(2)
	submit(t, f, Double, 1, 2, 3)().allOK(t)
	Equal(t, "starts while another task ran", len(f.jobs.Starts()), "2")
	f.jobs.Open()
	one().allOK(t)
	other().allOK(t)
}

func concurrencyOfALaterStep(t *testing.T, f *fixture) {
	task := client.Then(pass, Act.With(client.Options{Concurrency: 1}))
	wait := submit(t, f, task, slices.Repeat([][2]Script{{f.jobs.Gated("first"), {}}}, 6)...)
	f.jobs.AwaitStarts(3) // the limit does not bind the first step
	f.jobs.Open()
	wait().allOK(t).noneOverlaps(t)
}

func rate(t *testing.T, f *fixture) {
	begin := time.Now()
	all := submit(t, f, Double.With(client.Options{Rate: 50}), make([]int, 8)...)().allOK(t)
	slices.SortFunc(all, func(a, b client.Result[int, int]) int { return a.Start.Compare(b.Start) })
	for i, r := range all {
		if turn := time.Duration(i) * 20 * time.Millisecond; r.Start.Sub(begin) < turn-3*time.Millisecond {
			t.Errorf("start %d came after %v, before its turn at %v", i, r.Start.Sub(begin), turn)
		}
	}
}

func perWorker(t *testing.T, f *fixture) {
	wait := submit(t, f, Act.With(client.Options{PerWorker: 10}), slices.Repeat([]Script{f.jobs.Gated("shared")}, 25)...)
	f.jobs.AwaitStarts(20)
	stats, err := f.pool.Stats()
	Must(t, err)
	Equal(t, "running", stats.Running, "20")
	f.jobs.Open()
	wait().allOK(t)
}

func idempotentInASharedWorker(t *testing.T, f *fixture) {
	jobs := slices.Repeat([]Script{f.jobs.Gated("bystander")}, 4)
	culprit := NewTracker(t)
	jobs[3] = culprit.Gated("culprit")
	jobs[3].Fault = "kill"
	wait := submit(t, f, Act.With(client.Options{PerWorker: 4, Idempotent: true}), jobs...)
	f.jobs.AwaitStarts(3)
	culprit.Open()
	f.jobs.AwaitStarts(4) // one of them again
	f.jobs.Open()
	all := wait()
	all[:3].allOK(t)
	Equal(t, "the culprit", all[3].Status(), "crashed")
}

func chain(t *testing.T, f *fixture) {
	task := client.Then(pass, Act.With(client.Options{Attempts: 2}))
	all := submit(t, f, task, [2]Script{{}, {Name: "out"}}, [2]Script{{Fault: "fail"}, {}}, [2]Script{{}, {Fault: "fail"}})()
	Equal(t, "outcomes", all, "[ok/1 failed/1 failed/2]")
	Equal(t, "output", all[0].Out, "out")
	Refused(t, all[1].Err, "daemontest.pass: no luck")
	Refused(t, all[2].Err, "daemontest.act: no luck")
}

func maxJobsPerWorker(t *testing.T, f *fixture) {
	jobsOf := map[int]int{}
	for _, r := range submit(t, f, getpid, make([]int, 6)...)().allOK(t) {
		jobsOf[r.Out]++
	}
	for pid, jobs := range jobsOf {
		if jobs > 2 {
			t.Errorf("worker %d ran %d jobs", pid, jobs)
		}
	}
}

func concurrencyPerKey(t *testing.T, f *fixture) {
	task := Act.KeyBy(func(s Script) string { return s.Name }).With(client.Options{ConcurrencyPerKey: 1})
	limited := submit(t, f, task, slices.Repeat([]Script{f.jobs.Gated("busy")}, 5)...)
	f.jobs.AwaitStarts(1)
	submit(t, f, task, f.jobs.Job("other"))().allOK(t)
	Equal(t, "starts", f.jobs.Starts(), "[busy other]")
	f.jobs.Open()
	limited().allOK(t)
}

func needsOfCPUs(t *testing.T, f *fixture) {
	task := Double.NeedsBy(func(int) client.Needs { return client.Needs{CPUs: 2} })
	submit(t, f, task, make([]int, 20)...)().allOK(t).noneOverlaps(t)
}

func stallTimeout(t *testing.T, f *fixture) {
	Equal(t, "outcome", submit(t, f, Act.With(client.Options{StallTimeout: 50 * time.Millisecond}), f.jobs.Gated("silent"))(), "[timeout/1]")
}

// slowToStop logs its name some time after its context has ended.
var slowToStop = client.Define("daemontest.slowToStop", func(ctx context.Context, s Script) (int, error) {
	<-ctx.Done()
	time.Sleep(100 * time.Millisecond)
	return 0, s.logStart()
})

func graceAndAwaitStop(t *testing.T, f *fixture) {
	task := slowToStop.With(client.Options{Timeout: 20 * time.Millisecond, Grace: time.Minute, AwaitStop: true})
	Equal(t, "outcome", submit(t, f, task, f.jobs.Job("stopped"))(), "[timeout/1]")
	Equal(t, "what the handler did before the result came", f.jobs.Starts(), "[stopped]")
}
