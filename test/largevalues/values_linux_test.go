package largevalues

import (
	"bytes"
	"context"
	"errors"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/internal/shm"
	"github.com/bossworker/bossworker/test/testproc"
)

func TestSizesOnBothSidesOfTheThreshold(t *testing.T) {
	var inputs [][]byte
	for _, size := range []int{1, 32<<10 - 4, 32<<10 - 3, 2, 32 << 10, 48 << 10, 64 << 10, 3, mib, mib + 1, 0, 9 * mib} {
		inputs = append(inputs, random(size))
	}
	eachPool(t, client.Config{Workers: 2}, func(t *testing.T, pool *client.Pool) {
		for name, task := range map[string]client.Task[[]byte, []byte]{
			"alone": echo, "chain": client.Then(echo, client.Then(echo, echo)), "shared": echo.With(client.Options{PerWorker: 8}),
		} {
			outputs, err := task.Map(t.Context(), pool, inputs)
			must(t, err)
			for i := range inputs {
				same(t, name, outputs[i], inputs[i])
			}
		}
		if used := shm.InUse(os.Getpid()); used < 9*mib {
			t.Errorf("only %d bytes went through shared memory", used)
		}
		awaitEmptyArena(t)
	})
}

// clearInput overwrites its input, and kills its worker on the first attempt.
var clearInput = client.Define("clearInput", func(ctx context.Context, in []byte) ([]byte, error) {
	out := bytes.Clone(in)
	clear(in)
	switch client.Job(ctx).Attempt {
	case 1:
		return nil, syscall.Kill(os.Getpid(), syscall.SIGKILL)
	case 2:
		return out, errors.New(strings.Repeat("again", 20_000))
	}
	return out, nil
})

func TestRetryGetsTheOriginalInput(t *testing.T) {
	pool, input := start(t, client.Config{Workers: 2}), random(2*mib)
	same(t, "third attempt", run(t, pool, client.Then(echo, clearInput.With(client.Options{Attempts: 3})), input), input)
	out, err := clearInput.With(client.Options{Attempts: 2}).Submit(t.Context(), pool, input).Wait(t.Context())
	same(t, "output beside an error", out, input)
	if err == nil || len(err.Error()) < 100_000 {
		t.Errorf("the long error arrived as %.50v", err)
	}
	awaitEmptyArena(t)
}

type step struct {
	Size  int
	Touch string // a file to make at the start
	Hang  bool
	Boss  syscall.Signal // sent to the boss at the start
}

var produce = client.Define("produce", func(ctx context.Context, s step) ([]byte, error) {
	if s.Boss != 0 {
		_ = syscall.Kill(os.Getppid(), s.Boss)
	}
	if s.Touch != "" {
		_ = os.WriteFile(s.Touch, nil, 0o600)
	}
	if s.Hang {
		<-ctx.Done()
	}
	return random(s.Size), nil
})

// The boss is stopped, so that it has heard nothing of the result when the worker dies.
func TestFinishedResultSurvivesItsWorker(t *testing.T) {
	pool, began := start(t, client.Config{Workers: 1}), t.TempDir()+"/began"
	stats, err := pool.Stats()
	must(t, err)
	worker, _ := testproc.Find(t, stats.Workers[0].PID)
	_, err = produce.Map(t.Context(), pool, make([]step, 200)) // so that jobs are sent ahead
	must(t, err)
	group := produce.Group(t.Context(), pool)
	must(t, group.Add(step{Size: 4 * mib, Boss: syscall.SIGSTOP}, step{Touch: began, Hang: true}))
	defer func() { _ = syscall.Kill(worker.Parent, syscall.SIGCONT) }()
	testproc.Until(t, "the second job", func() bool { _, err := os.Stat(began); return err == nil })
	must(t, syscall.Kill(worker.PID, syscall.SIGKILL))
	testproc.AwaitDeath(t, worker.PID)
	// This would take the result's slot if the worker's death had freed it.
	blobOf(t, make([]byte, 4*mib+5)).Close()
	must(t, syscall.Kill(worker.Parent, syscall.SIGCONT))
	first, _ := group.Next()
	must(t, first.Err)
	same(t, "the finished result", first.Out, random(4*mib))
	if second, _ := group.Next(); !errors.Is(second.Err, client.ErrCrashed) {
		t.Errorf("the second job ended with %v", second.Err)
	}
	awaitEmptyArena(t)
}

// The cancel comes as soon as the result has begun to take shared memory.
func TestCancelDuringTheCopyTakesNoResult(t *testing.T) {
	pool := start(t, client.Config{Workers: 1, Grace: testproc.Limit})
	future := produce.Submit(t.Context(), pool, step{Size: 64 * mib})
	for deadline := time.Now().Add(testproc.Limit); shm.InUse(os.Getpid()) < mib && time.Now().Before(deadline); {
		runtime.Gosched()
	}
	future.Cancel()
	out, err := future.Wait(t.Context())
	must(t, err)
	same(t, "result", out, random(64*mib))
}

func TestValuesThatNobodyReadsAreFreed(t *testing.T) {
	eachPool(t, client.Config{Workers: 1, MaxQueued: 4}, func(t *testing.T, pool *client.Pool) {
		input := random(mib)
		for range 20 { // some are refused, some cancelled, and some never waited for
			echo.Submit(t.Context(), pool, input).Cancel()
			echo.Submit(t.Context(), pool, input)
		}
		testproc.Until(t, "an empty queue", func() bool {
			stats, err := pool.Stats()
			return err == nil && stats.Queued+stats.Running == 0
		})
		for range echo.AsCompleted(t.Context(), pool, slices.Values(slices.Repeat([][]byte{input}, 50))) {
			break
		}
		timeout := produce.With(client.Options{Timeout: 10 * time.Millisecond})
		if _, err := timeout.Submit(t.Context(), pool, step{Size: mib, Hang: true}).Wait(t.Context()); err == nil {
			t.Error("a job outlasted its timeout, and is ok")
		}
		testproc.Until(t, "the return of shared memory", func() bool {
			runtime.GC()
			return shm.InUse(os.Getpid()) < 64<<10
		})
	})
}

func TestResultCanBeReadAfterItsPoolHasEnded(t *testing.T) {
	pool, input := start(t, client.Config{Workers: 1}), random(mib)
	future := echo.Submit(t.Context(), pool, input)
	must(t, pool.Shutdown(t.Context()))
	out, err := future.Wait(t.Context())
	must(t, err)
	same(t, "result", out, input)
	if used := shm.InUse(os.Getpid()); used != 0 {
		t.Errorf("the arena is still open, with %d bytes", used)
	}
}

type texts struct{ A, B, C, D string }

var echoTexts = client.Define("texts", func(_ context.Context, t texts) (texts, error) { return t, nil })

// Only in shared memory would such a result survive its worker.
func TestValueOfManySmallPartsGoesThroughSharedMemory(t *testing.T) {
	pool, part := start(t, client.Config{Workers: 1}), string(random(15_000))
	in := texts{part, part, part, part}
	future := echoTexts.Submit(t.Context(), pool, in)
	<-future.Done()
	if used := shm.InUse(os.Getpid()); used < 60_000 {
		t.Errorf("only %d bytes are in shared memory", used)
	}
	if out, err := future.Wait(t.Context()); err != nil || out != in {
		t.Errorf("the value came back changed (%v)", err)
	}
}
