package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

func TestEachFaultCostsOnlyItsOwnJob(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 1})
	for _, c := range []struct {
		fault        string
		status       client.Status
		text, report string
	}{
		{"panic", client.StatusFailed, "panic: oh dear", "client_test.inject"},
		{"goexit", client.StatusFailed, "runtime.Goexit", ""},
		{"invalid text", client.StatusFailed, "bad \xff\xfe bytes", ""},
		{"long error", client.StatusFailed, strings.Repeat("x", 100<<10), ""},
		{"exit", client.StatusCrashed, "exit status 0", ""},
		{"fatal", client.StatusCrashed, "exit status 3, after writing: cannot go on", "cannot go on"},
		{"kill", client.StatusCrashed, "signal SIGKILL", ""},
		{"stray panic", client.StatusCrashed, "panic: out of sight", "goroutine"},
		{"overflow", client.StatusCrashed, "fatal error: stack overflow", "stack exceeds"},
		{"segfault", client.StatusCrashed, "unexpected fault address", "client_test.segfault"},
	} {
		warm(t, pool)
		s := newFixture(t)
		out, err := probe.Map(t.Context(), pool, []spec{s.spec("before", ""), s.spec("culprit", c.fault), s.spec("after", "")})
		if e := ended(t, err, c.status, c.text); !strings.Contains(e.Report, c.report) || len(e.Report) > 8<<10 || strings.Count(e.Report, " gp=") > 1 {
			t.Errorf("%s: the report is %s", c.fault, e.Report)
		}
		ended(t, err, c.status, "1 of 3 jobs were not ok\n[1]")
		equal(t, c.fault+" kept the worker", out[0].PID == out[2].PID, c.status == client.StatusFailed)
		s.noneTwice(3)
	}
}

func TestOneBadJobAmongAThousandTinyOnes(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 2, Timeout: time.Second})
	for fault, status := range map[string]client.Status{"exit": client.StatusCrashed, "spin": client.StatusTimeout} {
		s := newFixture(t)
		specs := s.specs(1000)
		specs[700].Fault = fault
		out, err := probe.Map(t.Context(), pool, specs)
		ended(t, err, status, "1 of 1000 jobs were not ok\n[700]")
		for i, b := range out {
			if i != 700 && b.Name != specs[i].Name {
				t.Fatalf("%s: result %d is that of job %q", fault, i, b.Name)
			}
		}
		s.noneTwice(1000)
	}
}

// A lockedBuffer takes a logger's lines.
type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func TestKillOneOfTwoBusyWorkers(t *testing.T) {
	t.Parallel()
	var log lockedBuffer
	s, pool := newFixture(t), start(t, client.Config{Workers: 2, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	victim, other := probe.Submit(t.Context(), pool, s.gated("victim")), probe.Submit(t.Context(), pool, s.gated("other"))
	queued := probe.Submit(t.Context(), pool, s.spec("queued", ""))
	s.started("other")
	signal(t, syscall.SIGKILL, s.started("victim"))
	equal(t, "signal", ended(t, failure(t, victim), client.StatusCrashed, "SIGKILL", client.ErrCrashed).Signal, syscall.SIGKILL)
	value(t, queued)
	s.open("other")
	value(t, other)
	awaitWorkers(t, pool, 2)
	for _, want := range []string{fmt.Sprintf(`msg="worker died" pid=%d`, s.started("victim")), `msg="worker started"`} {
		if !strings.Contains(log.String(), want) {
			t.Errorf("the log lacks %s:\n%s", want, log.String())
		}
	}
}

func TestKillAWorkerWhileALargeJobIsInTransit(t *testing.T) {
	t.Parallel()
	payload := bytes.Repeat([]byte("0123456789abcdef"), 2<<20)
	pool := start(t, client.Config{Workers: 1})
	// The kill lands at ever later moments of the way there and back.
	for delay := time.Duration(0); ; delay = 2*delay + 4*time.Millisecond {
		value(t, square.Submit(t.Context(), pool, 1))
		worker := stats(t, pool).Workers[0].PID
		large, small := echo.Submit(t.Context(), pool, payload), square.Submit(t.Context(), pool, 4)
		select {
		case <-large.Done():
			equal(t, "the payload came back", bytes.Equal(value(t, large), payload), true)
			return
		case <-time.After(delay):
		}
		signal(t, syscall.SIGKILL, worker)
		out, err := result(t, large)
		if !bytes.Equal(out, payload) {
			ended(t, err, client.StatusCrashed, "SIGKILL")
		}
		// The kill may be late enough to hit the second job, but it hits only one.
		if n, smallErr := result(t, small); n != 16 && (err != nil || !errors.Is(smallErr, client.ErrCrashed)) {
			t.Fatalf("the job behind it gave %d, %v", n, smallErr)
		}
		testproc.AwaitDeath(t, worker)
	}
}

func TestNoJobWaitsBehindASlowOne(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 2})
	warm(t, pool)
	specs := s.specs(200)
	specs[20] = s.gated("slow")
	group := probe.Group(t.Context(), pool)
	must(t, group.Add(specs...))
	for range 199 {
		r, _ := group.Next()
		must(t, r.Err)
	}
	s.open("slow")
	r, _ := group.Next()
	equal(t, "last", r.Out.Name, "slow")
	s.noneTwice(200)
}

func TestFrozenIdleWorkerLosesItsJobsAndIsReplaced(t *testing.T) {
	t.Parallel()
	for _, workers := range []int{1, 2} {
		s, pool := newFixture(t), start(t, client.Config{Workers: workers, StartTimeout: 2 * time.Second})
		warm(t, pool)
		frozen := stats(t, pool).Workers[0].PID
		signal(t, syscall.SIGSTOP, frozen)
		testproc.AwaitStop(t, frozen)
		_, err := probe.Map(t.Context(), pool, s.specs(50))
		must(t, err)
		s.noneTwice(50)
		// A stop takes a moment, and only a worker that holds a job is found out.
		testproc.Until(t, "the frozen worker's death", func() bool {
			value(t, square.Submit(t.Context(), pool, 1))
			return !testproc.Alive(t, frozen)
		})
	}
}

func TestWildWriteToTheLedgerStartsNothingTwice(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("the ledger is found through /proc")
	}
	s, pool := newFixture(t), start(t, client.Config{Workers: 1, Timeout: 300 * time.Millisecond})
	err := failure(t, probe.Submit(t.Context(), pool, s.spec("wild", "overwrite the ledger")))
	ended(t, err, client.StatusCrashed, "may have run")
	value(t, probe.Submit(t.Context(), pool, s.spec("next", "")))
	s.noneTwice(2)
}

func TestMaxMemory(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 1, MaxMemory: 200 << 20})
	for _, fault := range []string{"leak", "allocate at once"} {
		_, err := probe.Map(t.Context(), pool, []spec{{}, {Fault: fault}, {Sleep: 30 * time.Millisecond}})
		ended(t, err, client.StatusCrashed, "1 of 3 jobs were not ok\n[1]")
		ended(t, err, client.StatusCrashed, "over the MaxMemory of 200 MiB")
	}
}

// readMapped reads every page of a file through a mapping, which it keeps.
var readMapped = client.Define("readMapped", func(_ context.Context, path string) (int, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	pages, err := syscall.Mmap(int(file.Fd()), 0, mappedSize, syscall.PROT_READ, syscall.MAP_SHARED)
	return bytes.Count(pages, []byte{0}), err
})

const mappedSize = 200 << 20

func TestMappedFileDoesNotCountTowardMaxMemory(t *testing.T) {
	t.Parallel()
	needLinux(t)
	s, pool := newFixture(t), start(t, client.Config{Workers: 1, MaxMemory: mappedSize / 4 * 3})
	s.write("model", "")
	must(t, os.Truncate(s.path("model"), mappedSize))
	equal(t, "zeros", value(t, readMapped.Submit(t.Context(), pool, s.path("model"))), mappedSize)
}

func TestRecycling(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 2, MaxJobsPerWorker: 7})
	out, err := probe.Map(t.Context(), pool, make([]spec, 70))
	must(t, err)
	jobs := map[int]int{}
	for _, b := range out {
		jobs[b.PID]++
		if jobs[b.PID] > 7 || b.Slot > 2 {
			t.Fatalf("worker %d in slot %d ran %d jobs", b.PID, b.Slot, jobs[b.PID])
		}
	}
	if len(jobs) > 11 {
		t.Errorf("%d workers were used", len(jobs))
	}
}

func TestResize(t *testing.T) {
	t.Parallel()
	s, pool := newFixture(t), start(t, client.Config{Workers: 1})
	group := probe.Group(t.Context(), pool)
	must(t, group.Add(s.gated("a"), s.gated("b"), s.gated("c")))
	must(t, pool.Resize(3))
	pids := []int{s.started("a"), s.started("b"), s.started("c")}
	must(t, pool.Resize(1))
	equal(t, "running", stats(t, pool).Running, 3)
	s.open("a", "b", "c")
	for r, ok := group.Next(); ok; r, ok = group.Next() {
		must(t, r.Err)
	}
	testproc.AwaitDeath(t, pids[1:]...)
	equal(t, "workers", fmt.Sprint(stats(t, pool).Workers), fmt.Sprint([]client.WorkerStats{{PID: pids[0], Slot: 1}}))
	if pool.Resize(0) == nil {
		t.Error("a pool was resized to nothing")
	}
}

func TestStartHookRunsOncePerWorkerAndIsNotTimed(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	setup := workerSetup{Greeting: "hello", Log: s.path("log"), Sleep: 600 * time.Millisecond}
	pool := start(t, client.Config{Workers: 1, Timeout: 500 * time.Millisecond, Setup: setup})
	out, err := probe.Map(t.Context(), pool, []spec{{}, {}, {Fault: "kill"}, {}, {}})
	ended(t, err, client.StatusCrashed, "1 of 5")
	for _, i := range []int{0, 1, 3, 4} {
		equal(t, "set-up", fmt.Sprint(out[i].Greeting, out[i].Starts), "hello1")
	}
	equal(t, "starts", s.order(), "start start")
}

func TestStartReturnsTheCause(t *testing.T) {
	t.Parallel()
	for fault, text := range map[string]string{
		"sentinel": "looking: not found", "panic": "panic: oh dear", "fatal": "cannot go on", "goexit": "Goexit", "hang": "StartTimeout of 2s",
	} {
		s := newFixture(t)
		s.write("broken", fault)
		config := client.Config{Workers: 2, Setup: workerSetup{Broken: s.path("broken"), Log: s.path("log")}}
		if fault == "hang" {
			config.StartTimeout = 2 * time.Second
		}
		_, err := tryStart(t, config)
		if err == nil || !strings.Contains(err.Error(), text) || errors.Is(err, errNotFound) != (fault == "sentinel") {
			t.Errorf("%s: Start gave %v", fault, err)
		}
		for _, e := range s.log("start") {
			equal(t, "a worker is left", testproc.Alive(t, e.pid), false)
		}
	}
	for text, config := range map[string]client.Config{
		"from 1 to 4096 workers": {Workers: -1}, "encoding Setup": {Setup: func() {}}, "the Setup is not": {Setup: 5}, "negative": {MaxQueued: -1},
	} {
		if _, err := tryStart(t, config); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("Start gave %v, want %q", err, text)
		}
	}
}

func TestLaterStartsThatFailAreBoundedAndReachTheJobs(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	pool := start(t, client.Config{Workers: 1, Setup: workerSetup{Broken: s.path("broken"), Log: s.path("log")}})
	s.write("broken", "sentinel")
	deadly, waiting := probe.Submit(t.Context(), pool, spec{Fault: "kill"}), probe.Submit(t.Context(), pool, spec{})
	ended(t, failure(t, deadly), client.StatusCrashed, "SIGKILL")
	ended(t, failure(t, waiting), client.StatusSkipped, "no worker can be started: looking", errNotFound)
	log := s.log("start")
	equal(t, "starts", len(log), 1+5)
	if gap := log[5].at.Sub(log[4].at); gap < 400*time.Millisecond {
		t.Errorf("the last start came after only %v", gap)
	}
	must(t, os.Remove(s.path("broken")))
	value(t, probe.Submit(t.Context(), pool, spec{}))
}
