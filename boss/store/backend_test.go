package store

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

const ok, failed = pb.Status_STATUS_UNSPECIFIED, pb.Status_STATUS_FAILED

func (h *harness) equal(what string, got any, want string) {
	h.t.Helper()
	if text := fmt.Sprint(got); text != want {
		h.t.Fatalf("%s: got %s, want %s", what, text, want)
	}
}

func idsOf(runs []*pb.Run) (ids span.Set) {
	for _, r := range runs {
		ids.Add(span.Of(r))
	}
	return ids
}

// states returns each job's state or status, in order.
func (h *harness) states() (all []string) {
	runs, _ := h.find(new(pb.FindRequest))
	for _, r := range runs {
		_, word, _ := strings.Cut(r.State.String(), "_")
		if r.Outcome != nil {
			_, word, _ = strings.Cut(r.Outcome.Failure.GetStatus().String(), "_")
		}
		all = append(all, strings.ToLower(strings.Replace(word, "UNSPECIFIED", "OK", 1)))
	}
	return all
}

func (h *harness) onDisk(text string) bool {
	files, err := filepath.Glob(filepath.Join(h.options.Dir, privateDir, "*"))
	h.must(err)
	for _, path := range append(files, h.store.file.path()) {
		data, err := os.ReadFile(path)
		h.must(err)
		if bytes.Contains(data, []byte(text)) {
			return true
		}
	}
	return false
}

func TestADueTimeOutlastsARestartAndDelaysNoOtherJob(t *testing.T) {
	t.Parallel()
	h := newHarness(t, Options{})
	h.enqueue(jobs(2))
	leases := h.lease(2)
	h.backOff([]*pb.Run{span.Cut(leases[0], span.One(1))}, time.Hour)
	earliest := time.Now().Add(50 * time.Millisecond)
	h.backOff([]*pb.Run{span.Cut(leases[0], span.One(2))}, 50*time.Millisecond)
	h.restart()
	again := h.awaitLease(2)
	h.equal("leased", idsOf(again), "[{2 3}]")
	h.equal("early", time.Now().Before(earliest), "false")
	h.equal("its attempts and last failure", []any{queue.Charged(again[0]), string(again[0].Schedule.LastFailure.Message)}, "[1 the service is busy]")
	h.enqueue(jobs(1))
	h.equal("leased next", idsOf(h.awaitLease(2)), "[{3 4}]")
	h.equal("states", h.states()[0], "scheduled")
}

func TestWaitingJobsAndOldPrioritiesLeaveMemory(t *testing.T) {
	t.Parallel()
	const count = 3000
	h := newHarness(t, Options{})
	request := jobs(1)
	for priority := range int64(count - 1) {
		own := jobs(1)
		own.Spec.Steps[0].Priority = priority + 1
		request.More = append(request.More, &pb.Section{Spec: own.Spec, Inputs: own.Inputs})
	}
	h.enqueue(request)
	for left := count; left > 0; {
		left -= h.backOff(h.awaitLease(count), time.Hour)
	}
	h.inWriter(func(w *writer) {
		kept := w.ready.entries + len(w.ready.now) + len(w.ready.next) + len(w.cache.leased) + len(w.cache.recent)
		if kept > count/2 {
			t.Errorf("%d scheduled jobs with a priority each keep %d entries in memory", count, kept)
		}
	})
}

func TestCancelledJobsLeaveTheReadyIndex(t *testing.T) {
	t.Parallel()
	h := newHarness(t, Options{})
	request := jobs(1)
	request.More = slices.Repeat([]*pb.Section{{Spec: request.Spec, Inputs: request.Inputs}}, 5000)
	ids := h.enqueue(request)
	h.control(pb.Action_ACTION_CANCEL, span.Set{{From: 2, To: ids.To}})
	h.inWriter(func(w *writer) {
		if w.ready.entries != 1 {
			t.Errorf("one job has %d entries", w.ready.entries)
		}
	})
	h.equal("leased", idsOf(h.lease(9)), "[{1 2}]")
}

func TestJobsThatWakeLateTakeTurnsWithOthers(t *testing.T) {
	t.Parallel()
	h := newHarness(t, Options{})
	first, second := jobs(100), jobs(100)
	second.Source = 2
	asleep := h.enqueue(first)
	h.control(pb.Action_ACTION_PAUSE, span.Set{asleep})
	h.enqueue(second)
	h.finish(h.lease(50), ok)
	h.control(pb.Action_ACTION_RESUME, span.Set{asleep})
	var served span.Set
	for range 4 {
		served = served.Or(idsOf(h.lease(1)))
	}
	h.equal("served", served, "[{1 3} {151 153}]")
}

func TestAnExpiredDependencyStrandsNobody(t *testing.T) {
	t.Parallel()
	h := newHarness(t, Options{})
	both := jobs(1)
	both.After = span.Set{h.enqueue(jobs(1))}.Or(span.Set{h.enqueue(jobs(1))}).Wire()
	h.enqueue(both)
	h.finish(h.lease(1), ok)
	h.must(h.store.expire(t.Context(), time.Now().Add(time.Hour)))
	h.restart()
	h.finish(h.lease(2), failed)
	h.equal("states", h.states(), "[failed skipped]")
	h.equal("retried", h.control(pb.Action_ACTION_RETRY, span.Set{span.One(2)}), "[{2 4}]")
	h.must(h.store.expire(t.Context(), time.Now().Add(time.Hour)))
	h.equal("states after the retry", h.states(), "[ready blocked]")
	h.finish(h.lease(2), ok)
	h.equal("leased last", idsOf(h.lease(2)), "[{3 4}]")
}

func TestAFailureSkipsAWholeChainAndARetryRevivesIt(t *testing.T) {
	t.Parallel()
	h := newHarness(t, Options{})
	chain := h.enqueue(chainOf(3 * batchRuns))
	h.finish(h.lease(9), failed)
	last, _ := h.find(&pb.FindRequest{Newest: 1})
	h.equal("the last", string(last[0].Outcome.GetFailure().GetMessage()), fmt.Sprintf("job %d was not ok", chain.To-2))
	h.equal("retried", h.control(pb.Action_ACTION_RETRY, span.Set{span.One(1)}), fmt.Sprint(span.Set{chain}))
	for id := chain.From; id < chain.To; id++ {
		leases := h.awaitLease(9)
		h.equal("leased", idsOf(leases), fmt.Sprint(span.Set{span.One(id)}))
		h.finish(leases, ok)
	}
}

func TestASecretReachesItsJobsAndLeavesTheDiskWithTheLast(t *testing.T) {
	t.Parallel()
	h := newHarness(t, Options{})
	request := jobs(2)
	request.Secret = []byte("\x81\xa1k\xa7hunter2")
	h.enqueue(request)
	h.restart()
	leases := h.lease(1)
	h.equal("the input", string(leases[0].Inputs.Data), string(request.Secret))
	found, _ := h.find(&pb.FindRequest{Values: true})
	h.equal("the input as shown", found[0].Inputs.Data, "[128]")
	h.finish(leases, failed)
	h.equal("on disk while a job needs it", h.onDisk("hunter2"), "true")
	h.finish(h.lease(1), ok)
	h.equal("on disk afterwards", h.onDisk("hunter2"), "false")

	retry := &pb.ControlRequest{Filter: &pb.Filter{Statuses: []pb.Status{failed}}, Action: pb.Action_ACTION_RETRY}
	_, err := h.service.Control(t.Context(), retry)
	h.equal("a retry without one", strings.Contains(fmt.Sprint(err), "job 1 cannot run again without a new secret"), "true")
	retry.Secret = []byte("\x81\xa1k\xa3new")
	_, err = h.service.Control(t.Context(), retry)
	h.must(err)
	h.equal("the next input", string(h.lease(2)[0].Inputs.Data), string(retry.Secret))
}

func TestAPrivateChainKeepsItsCheckpointPrivate(t *testing.T) {
	t.Parallel()
	h := newHarness(t, Options{})
	request := jobs(1)
	request.Spec.Private, request.Spec.Steps = true, append(request.Spec.Steps, &pb.Step{Task: "second", Attempts: 2})
	h.enqueue(request)
	h.lease(1)
	h.record(&queue.Changes{Deferred: []queue.Defer{{ID: 1, Due: time.Now(), Step: 1, Starts: 1, Charged: 1, Input: []byte("halfway")}}})
	h.restart()
	h.must(h.store.removeOrphans(t.Context()))
	leases := h.awaitLease(1)
	h.equal("the step and its input", []any{queue.FirstStep(leases[0]), string(leases[0].Inputs.Data)}, "[1 halfway]")
	h.finish(leases, ok)
	h.equal("on disk afterwards", h.onDisk("halfway"), "false")
}

func TestJobsThatThisBossCannotRunStayQueuedAndSayWhy(t *testing.T) {
	t.Parallel()
	h := newHarness(t, Options{})
	chain, needy := jobs(1), jobs(3)
	chain.Spec.Steps = append(chain.Spec.Steps, &pb.Step{Task: "other"})
	needy.Attributes = &pb.Attributes{Cpus: []uint32{1, 4, 1}}
	h.enqueue(chain)
	h.enqueue(needy)
	leaseWith := func(abilities *pb.Abilities) span.Set {
		h.service.SetAbilities(abilities)
		h.store.Want(queue.Demand{Jobs: 9, Bytes: 99, Tasks: abilities.Tasks, Abilities: abilities})
		h.inWriter(func(*writer) {})
		h.inWriter(func(*writer) {})
		return idsOf(h.takeLeases())
	}
	h.equal("leased", leaseWith(&pb.Abilities{Tasks: []string{"task"}, Cpus: 2}), "[{2 3} {4 5}]")
	found, _ := h.find(new(pb.FindRequest))
	h.equal("obstacles", fmt.Sprintf("%s; %s; %s", found[0].Obstacle, found[1].Obstacle, found[2].Obstacle),
		`no boss has the task "other"; ; no boss has the CPUs, memory and GPUs that it needs`)
	h.equal("leased by a larger boss", leaseWith(&pb.Abilities{Tasks: []string{"task", "other"}, Cpus: 4}), "[{1 2} {3 4}]")
}

func TestALeaseIsBoundedInBytes(t *testing.T) {
	t.Parallel()
	h := newHarness(t, Options{})
	request := jobs(1000)
	request.Secret = append([]byte("\x81\xa1k\xc4\xff"), make([]byte, 255)...)
	h.enqueue(request)
	h.store.Want(queue.Demand{Jobs: 1000, Bytes: 1000, Tasks: []string{"task"}})
	h.inWriter(func(*writer) {})
	h.inWriter(func(*writer) {})
	h.equal("leased", idsOf(h.takeLeases()), "[{1 5}]")
}

func TestAPausedQueueStaysSoOverARestart(t *testing.T) {
	t.Parallel()
	h := newHarness(t, Options{})
	h.enqueue(jobs(2))
	h.lease(1)
	h.must(h.store.SetPaused(t.Context(), true))
	h.inWriter(func(w *writer) { h.equal("batches with leases", len(w.cache.leased), "0") })
	h.restart()
	h.equal("leased, and paused", []any{h.lease(2), h.summary().QueuePaused}, "[[] true]")
	h.must(h.store.SetPaused(t.Context(), false))
	h.equal("leased afterwards", idsOf(h.lease(2)), "[{1 3}]")
}

func (h *harness) write(id uint64, pieces, size int) {
	for range pieces {
		h.record(&queue.Changes{Output: []*pb.Piece{{Id: id, Data: bytes.Repeat([]byte("x"), size)}}})
	}
}

// output returns how many bytes of a job's output are kept, and how many it wrote.
func (h *harness) output(id uint64) (kept, written uint64) {
	_, pieces := h.find(&pb.FindRequest{Ids: span.Set{span.One(id)}.Wire(), Output: true})
	for _, piece := range pieces {
		kept, written = kept+uint64(len(piece.Data)), queue.EndOf(piece)
	}
	return kept, written
}

func TestWholeOutputIsKeptUntilItsJobIsRemovedAndTheSpaceComesBack(t *testing.T) {
	t.Parallel()
	h := newHarness(t, Options{MaxOutput: 200_000})
	whole := jobs(1)
	whole.Spec.WholeOutput, whole.Spec.Key = true, []byte("key")
	h.enqueue(whole)
	h.enqueue(jobs(2))
	leases := h.lease(2)
	h.write(1, 40, 100_000)
	h.write(2, 5, 100_000)
	h.finish(leases, ok)
	h.equal("all of one job's", fmt.Sprint(h.output(1)), "4000000 4000000")

	h.equal("removed", h.control(pb.Action_ACTION_REMOVE, span.Set{span.One(1)}), "[{1 2}]")
	info, err := os.Stat(h.store.file.path())
	h.must(err)
	if info.Size() > 1<<20 {
		t.Errorf("the file still has %d KiB", info.Size()>>10)
	}
	h.equal("the key's new job", h.enqueue(whole), "{4 5}")
	h.must(os.WriteFile(filepath.Join(h.options.Dir, compactingName), []byte("left by a kill"), 0o600))
	h.restart()
	h.equal("states", h.states(), "[ok ready ready]")
	h.equal("the end of the other's", fmt.Sprint(h.output(2)), "200000 500000")
	h.equal("the unfinished copy", syscall.Access(filepath.Join(h.options.Dir, compactingName), 0), syscall.ENOENT.Error())
}

// failSyncs has the next commits fail as they do when their last sync does.
func (h *harness) failSyncs(times int) {
	h.inWriter(func(w *writer) {
		w.file.commit = func(tx *bbolt.Tx) error {
			err := tx.Commit()
			times--
			if err == nil && times >= 0 {
				return syscall.EIO
			}
			return err
		}
	})
}

func TestTheAnswerIsTrueWhenTheLastSyncFails(t *testing.T) {
	t.Parallel()
	h := newHarness(t, Options{})
	h.failSyncs(1)
	h.equal("after one failure", h.enqueue(jobs(1)), "{1 2}")

	h.failSyncs(2)
	private := jobs(1)
	private.Spec.Private = true
	_, err := h.service.Enqueue(t.Context(), private)
	h.equal("after two", err, "the jobs were stored with ids from 2, and will run, but "+errUnconfirmed.Error()+" (input/output error)")
	leases := h.lease(2)
	h.equal("leased", idsOf(leases), "[{1 3}]")

	h.failSyncs(2)
	changes := &queue.Changes{Output: []*pb.Piece{{Id: 1, Data: []byte("once")}}}
	h.equal("a record fails", h.store.Record(t.Context(), changes) != nil, "true")
	h.record(changes)
	h.finish(leases, ok)
	h.restart()
	h.equal("states", h.states(), "[ok ok]")
	h.equal("output", fmt.Sprint(h.output(1)), "4 4")
}

func TestARefusedSubmissionLeavesNothing(t *testing.T) {
	t.Parallel()
	h := newHarness(t, Options{})
	h.inWriter(func(w *writer) { w.file.commit = func(*bbolt.Tx) error { return syscall.EIO } })
	request := jobs(1)
	request.Secret = []byte("\x81\xa1k\xa7hunter2")
	_, err := h.service.Enqueue(t.Context(), request)
	h.equal("refused", strings.HasPrefix(fmt.Sprint(err), "the submission was refused"), "true")
	h.equal("leased, and the secret", []any{h.lease(1), h.onDisk("hunter2")}, "[[] false]")
	h.restart()
	h.equal("states", h.states(), "[]")
}

func TestTheCountsAreNoOlderThanTheFile(t *testing.T) {
	t.Parallel()
	h := newHarness(t, Options{})
	var early error
	h.inWriter(func(w *writer) {
		w.file.commit = func(tx *bbolt.Tx) error {
			err := tx.Commit()
			ended, cancel := context.WithCancel(t.Context())
			cancel()
			_, early = h.store.Summary(ended)
			return err
		}
	})
	h.enqueue(jobs(1))
	h.equal("a summary between the commit and its counts", early, "context canceled")
	h.equal("queued afterwards", h.summary().Queued, "1")
}
