package store_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/reflection/grpc_reflection_v1"

	"github.com/bossworker/bossworker/client"
	. "github.com/bossworker/bossworker/test/daemontest" //nolint:revive // these tests are written in its words
	"github.com/bossworker/bossworker/test/testproc"
)

func killBoss(t *testing.T, pool *client.Pool) {
	t.Helper()
	Must(t, syscall.Kill(Status(t, pool).PID, syscall.SIGKILL))
	<-pool.Done()
}

func TestWhatAKillMeansForEachJob(t *testing.T) {
	t.Parallel()
	s, h := NewTracker(t), newFixture(t, 4)
	h.OneByOne = []string{"daemontest.act"}
	pool := h.serve()
	ids := Enqueue(t, pool, Act, Script{Name: "finished", Say: "kept"})
	Outcomes(t, pool, ids...)
	for _, options := range []client.Options{{}, {Attempts: 2}, {Idempotent: true}} {
		ids = append(ids, Enqueue(t, pool, Act.With(options), s.Gated("running"))...)
	}
	chain := client.Then(Double, client.Remote[int, int]("wait")).With(client.Options{Attempts: 2})
	ids = append(ids, Enqueue(t, pool, chain, 1)...)
	testproc.Until(t, "four jobs at their last step", func() bool {
		return len(s.Starts()) == 3 && Status(t, pool).Running == 4 && waiting(t, pool, ids[4])
	})
	ids = append(ids, Enqueue(t, pool, Act, s.Job("queued"))...)
	remote := Dial(t, h.Socket)
	attached := Act.Submit(t.Context(), remote, s.Job("attached"))
	killBoss(t, pool)
	_, err := attached.Wait(t.Context())
	Equal(t, "a remote's job crashed", errors.Is(err, client.ErrCrashed), "true")
	_, err = remote.Status(t.Context())
	Equal(t, "its pool is closed", errors.Is(err, client.ErrClosed), "true")

	s.Open()
	pool = h.serve()
	// The chain has an attempt left, but its first step may not run twice.
	Equal(t, "outcomes", Outcomes(t, pool, ids...), "ok/1 crashed/1 ok/2 ok/2 crashed/1 ok/1")
	Equal(t, "starts", slices.Sorted(slices.Values(s.Starts())), "[queued running running running running running]")
	Refused(t, Find(t, pool, client.Query{IDs: ids[1:2]})[0].Err, "may have run")
	Equal(t, "output from before", outputOf(t, pool, ids[0]), "kept")
	Equal(t, "the next id", Enqueue(t, pool, Double, 1), fmt.Sprint([]client.JobID{ids[5] + 1}))
}

var _ = client.Define("wait", func(ctx context.Context, n int) (int, error) {
	fmt.Fprint(client.Job(ctx).Stdout, "waiting")
	<-ctx.Done()
	return n, ctx.Err()
})

func waiting(t *testing.T, pool *client.Pool, id client.JobID) bool {
	return outputOf(t, pool, id) == "waiting"
}

func outputOf(t *testing.T, pool *client.Pool, id client.JobID) string {
	t.Helper()
	var text strings.Builder
	Find(t, pool, client.Query{IDs: []client.JobID{id}, OnOutput: func(p client.Piece) { text.Write(p.Data) }})
	return text.String()
}

func TestIdempotentJobThatOutlivesEveryBossIsGivenUp(t *testing.T) {
	t.Parallel()
	s, h := NewTracker(t), newFixture(t, 1)
	pool := h.serve()
	ids := Enqueue(t, pool, Act.With(client.Options{Idempotent: true}), s.Gated("a"))
	for n := range 4 {
		s.AwaitStarts(n + 1)
		killBoss(t, pool)
		pool = h.serve()
	}
	Equal(t, "outcome", Outcomes(t, pool, ids...), "crashed/4")
}

func TestJobsTakenBackFromASlowWorkerAreNotInDoubt(t *testing.T) {
	t.Parallel()
	s, h := NewTracker(t), newFixture(t, 1)
	pool := h.serve()
	scripts := make([]Script, 3000)
	scripts[2000] = s.Gated("slow")
	ids := Enqueue(t, pool, Act, scripts...)
	s.AwaitStarts(1)
	testproc.Until(t, "the others to go back", func() bool {
		status := Status(t, pool)
		return status.Running == 1 && status.Queued == 999
	})
	killBoss(t, pool)
	pool = h.serve()
	Outcomes(t, pool, ids...)
	Equal(t, "results", Status(t, pool).Kept, "map[ok:2999 crashed:1]")
}

func TestShutdownFinishesRunningJobsAndKeepsTheQueue(t *testing.T) {
	t.Parallel()
	s, h := NewTracker(t), newFixture(t, 1)
	pool := h.serve()
	remote := Dial(t, h.Socket)
	ids := Enqueue(t, remote, Act, s.Gated("running"), s.Job("queued"))
	s.AwaitStarts(1)
	attached := Act.Submit(t.Context(), remote, s.Job("attached"))

	Equal(t, "health", Health(t, h.Socket), "SERVING")
	Equal(t, "reflection names the queue", strings.Contains(services(t, h.Socket), "bossworker.v1.QueueService"), "true")

	done := make(chan error)
	go func() { done <- pool.Shutdown(t.Context()) }()
	testproc.Until(t, "the daemon to say that it is stopping", func() bool { return Health(t, h.Socket) == "NOT_SERVING" })
	ids = append(ids, Enqueue(t, remote, Act, s.Job("late"))...)
	s.Open()
	Must(t, <-done)
	_, err := attached.Wait(t.Context())
	Equal(t, "a remote's job that had not started", []any{client.StatusOf(err), errors.Is(err, client.ErrClosed)}, "[skipped true]")
	<-remote.Done()
	Refused(t, remote.Err(), "the daemon has stopped")
	Equal(t, "starts", s.Starts(), "[running]")
	Equal(t, "outcomes", Outcomes(t, h.serve(), ids...), "ok/1 ok/1 ok/1")
}

func services(t *testing.T, socket string) string {
	conn := Conn(t, socket)
	defer conn.Close()
	stream, err := grpc_reflection_v1.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context())
	Must(t, err)
	Must(t, stream.Send(&grpc_reflection_v1.ServerReflectionRequest{MessageRequest: new(grpc_reflection_v1.ServerReflectionRequest_ListServices)}))
	response, err := stream.Recv()
	Must(t, errors.Join(err, stream.CloseSend()))
	return response.String()
}

func TestJobsWaitForWorkersThatHaveTheirTask(t *testing.T) {
	t.Parallel()
	h := newFixture(t, -1)
	pool := h.serve()
	stranger, ids := Enqueue(t, pool, client.Remote[int, int]("stranger"), 1), Enqueue(t, pool, Double, 1)
	Must(t, pool.Shutdown(t.Context()))
	h.Workers = 1
	pool = h.serve()
	Equal(t, "the known task's job", Outcomes(t, pool, ids...), "ok/1")
	Equal(t, "the other", Find(t, pool, client.Query{IDs: stranger})[0].State, "queued")
}

func TestResultsExpireWithTheirKeyAndOutput(t *testing.T) {
	t.Parallel()
	s, h := NewTracker(t), newFixture(t, 2)
	h.Keep = 50 * time.Millisecond
	pool := h.serve()
	unfinished := Enqueue(t, pool, Act, s.Gated("stays"))
	submit := func() []client.JobID {
		ids, err := Act.Enqueue(t.Context(), pool, client.Filing{Key: "k"}, slices.Repeat([]Script{{Say: "hello"}}, 1500)...)
		Must(t, err)
		return ids
	}
	ids := submit()
	testproc.Until(t, "the expiry", func() bool { return len(Find(t, pool, client.Query{})) == 1 })
	Equal(t, "what is left", []any{Find(t, pool, client.Query{})[0].ID, Status(t, pool).Kept}, fmt.Sprint("[", unfinished[0], " map[]]"))
	_, err := Act.Await(t.Context(), pool, ids[0])
	Refused(t, err, "expired")
	Equal(t, "the key makes new jobs", submit()[0], fmt.Sprint(ids[1499]+1))
}

var echo = client.Define("echo", func(_ context.Context, text string) (string, error) { return text, nil })

func TestLargeValuesSurviveARestartAndExpire(t *testing.T) {
	t.Parallel()
	h := newFixture(t, 1)
	pool := h.serve()
	inputs := []string{"small", strings.Repeat("a", 1<<20), "between", strings.Repeat("b", 300<<10)}
	ids := Enqueue(t, pool, echo, inputs...)
	Outcomes(t, pool, ids...)
	killBoss(t, pool)

	pool = h.serve()
	for i, record := range Find(t, pool, client.Query{Values: true}) {
		if r := echo.Result(record); r.Err != nil || r.In != inputs[i] || r.Out != inputs[i] {
			t.Errorf("job %d has %d bytes in and %d out: %v", i, len(r.In), len(r.Out), r.Err)
		}
	}
	Equal(t, "kept", Status(t, pool).Kept, "map[ok:4]")
	killBoss(t, pool)

	h.Keep = time.Millisecond
	pool = h.serve()
	testproc.Until(t, "the expiry", func() bool { return len(Find(t, pool, client.Query{})) == 0 })
	Equal(t, "kept", Status(t, pool).Kept, "map[]")
}

func TestOnlyTheLastOutputIsKept(t *testing.T) {
	t.Parallel()
	h := newFixture(t, 1)
	h.MaxOutput = 100_000
	pool := h.serve()
	ids := Enqueue(t, pool, Act, Script{Say: strings.Repeat("x", 1000), Times: 2000, Stderr: "the end"}, Script{Say: "next"})
	Outcomes(t, pool, ids...)
	if text := outputOf(t, pool, ids[0]); len(text) < 100_000 || len(text) > 104_000 || !strings.HasSuffix(text, "xthe end") {
		t.Errorf("%d bytes are kept", len(text))
	}
	Equal(t, "the next job's", outputOf(t, pool, ids[1]), "next")
}
