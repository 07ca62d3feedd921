package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
	. "github.com/bossworker/bossworker/test/daemontest" //nolint:revive // see main_test.go
)

// These tests hold the backend itself, to stop between two of its steps.

// idle is a boss that wants no jobs.
type idle struct{ queue.Consumer }

func (idle) Log(slog.Level, string, string) {}

func openIdle(t *testing.T, options Options) *backend {
	_, settings := options.Queue()
	opened, err := open(settings, idle{})
	Must(t, err)
	b := opened.(*backend)
	b.firstLease = LongLease
	Must(t, b.Join(0, 0))
	Must(t, b.await(t.Context()))
	t.Cleanup(b.node.conn.close)
	return b
}

// openPassive returns a backend that does nothing unasked.
func openPassive(t *testing.T, options Options) *backend {
	_, settings := options.Queue()
	opened, err := open(settings, idle{})
	Must(t, err)
	b := opened.(*backend)
	b.node, err = b.connect(t.Context(), 0)
	Must(t, err)
	close(b.joined)
	t.Cleanup(b.node.conn.close)
	b.node.conn.background.start(b.node.writer.run)
	Must(t, b.node.writer.renew(t.Context()))
	return b
}

func request(sizes ...uint32) *pb.EnqueueRequest {
	return &pb.EnqueueRequest{
		Spec:   &pb.Spec{Steps: []*pb.Step{{Task: "task"}}},
		Inputs: &pb.Values{Sizes: sizes, Data: make([]byte, span.Size(sizes))},
	}
}

func submission(t *testing.T, request *pb.EnqueueRequest) *queue.Submission {
	t.Helper()
	jobs, err := queue.NewSubmission(request, time.Now())
	Must(t, err)
	return jobs
}

func put(t *testing.T, b *backend, request *pb.EnqueueRequest) span.Span {
	t.Helper()
	response, err := b.Put(t.Context(), submission(t, request))
	Must(t, err)
	return fromWire(response.Ids)
}

func update(t *testing.T, b *backend, ids span.Set, event queue.Event) {
	t.Helper()
	_, err := b.Update(t.Context(), ids, event)
	Must(t, err)
}

var cancel = queue.Cancel{Cause: pb.Cause_CAUSE_CANCEL}

// succeed gives jobs the result ok, as a boss would.
func succeed(t *testing.T, b *backend, ids span.Span, outputs *pb.Values) {
	t.Helper()
	update(t, b, span.Set{ids}, queue.End{Run: &pb.Run{Id: ids.From, Count: uint32(ids.Len()), Outcome: &pb.Outcome{Outputs: outputs}}})
}

func subjectsUnder(t *testing.T, b *backend, filter string) []string {
	t.Helper()
	listing, err := b.node.conn.jobs.List(t.Context(), filter)
	Must(t, err)
	return listing.Subjects
}

func countBlobs(t *testing.T, b *backend) int {
	return len(subjectsUnder(t, b, b.node.sweeper.blobs.subject("*.*.*", "0")))
}

// scan returns all jobs with their values.
func scan(t *testing.T, b *backend) (runs []*pb.Run) {
	t.Helper()
	Must(t, b.Scan(t.Context(), queue.Query{IDs: span.Set{span.All}, Detail: queue.Detail{Values: true}}, func(page queue.Page) error {
		runs = append(runs, page.Runs...)
		return nil
	}))
	return runs
}

// backlog returns the unfinished jobs that are found, those that are counted as queued,
// and the work items of ready ones.
func backlog(t *testing.T, b *backend) []uint64 {
	t.Helper()
	found := idsOf(slices.DeleteFunc(scan(t, b), func(r *pb.Run) bool { return r.Outcome != nil })).Len()
	summary, err := b.Summary(t.Context())
	Must(t, err)
	var items, seq uint64
	for {
		record, err := b.node.conn.jobs.Next(t.Context(), b.node.conn.subjects.work("*.*"), seq)
		Must(t, err)
		if record == nil {
			return []uint64{found, summary.Queued, items}
		}
		items, seq = items+1, record.Seq
	}
}

// unsent returns a submission as a batch to stage.
func unsent(t *testing.T, b *backend, request *pb.EnqueueRequest) *batch {
	t.Helper()
	d, err := b.node.submitter.prepare(t.Context(), submission(t, request))
	Must(t, err)
	return &batch{data: d.batches[0], subject: b.node.conn.subjects.staged(d.ids)}
}

// stage stores a submission as a boss would that is about to die.
func stage(t *testing.T, b *backend, request *pb.EnqueueRequest) *batch {
	t.Helper()
	staged := unsent(t, b, request)
	var err error
	staged.seq, err = b.node.stager.send(staged)
	Must(t, err)
	return staged
}

func TestADeadBossesStagedJobsAreFoundCancelledAndQueued(t *testing.T) {
	t.Parallel()
	options := NewQueue(t)
	dead, other := openPassive(t, options), openPassive(t, options)
	stage(t, dead, request(1, 1))
	stage(t, dead, request(1, 1, 1))
	dead.node.conn.close()
	Equal(t, "at first", backlog(t, other), "[5 0 0]")
	update(t, other, span.Set{span.One(2)}, cancel)
	Equal(t, "after a cancel", backlog(t, other), "[4 1 1]")
	openIdle(t, options)
	Until(t, "the others", func() bool { return fmt.Sprint(backlog(t, other)) == "[4 4 2]" })
}

func TestAStagedBatchWithoutAnAnswerIsQueuedOnce(t *testing.T) {
	t.Parallel()
	options := NewQueue(t)
	b, other, ctx := openPassive(t, options), openPassive(t, options), t.Context()
	stager := b.node.stager

	arrived := stage(t, b, request(1))
	arrived.seq = 0
	Must(t, stager.resolve(ctx, arrived))
	Equal(t, "it had arrived", backlog(t, b), "[1 1 1]")

	promoted := stage(t, b, request(1))
	Must(t, other.node.stager.promoteStored(ctx, promoted.subject))
	promoted.seq = 0
	Must(t, stager.resolve(ctx, promoted))
	Equal(t, "another boss had promoted it", backlog(t, b), "[2 2 2]")

	late := unsent(t, b, request(1))
	Must(t, stager.resolve(ctx, late))
	_, err := stager.send(late)
	Equal(t, "the late write", err, stream.ErrConflict.Error())
	Equal(t, "it came late", backlog(t, b), "[3 3 3]")
}

func TestOnlyStagedBatchesThatAreAlikeAreJoined(t *testing.T) {
	t.Parallel()
	b := openPassive(t, NewQueue(t))
	var batches []*batch
	for i, change := range []func(*pb.EnqueueRequest){
		func(*pb.EnqueueRequest) {},
		func(*pb.EnqueueRequest) {}, // joined
		func(r *pb.EnqueueRequest) { r.Spec.Label = []byte("label") },
		func(r *pb.EnqueueRequest) { r.Spec.Private = true },
		func(r *pb.EnqueueRequest) { r.Spec.Steps[0].Attempts = 2 },
		func(r *pb.EnqueueRequest) { r.Inputs = request(maxInlineInputs - 1).Inputs },
		func(*pb.EnqueueRequest) {},
		func(r *pb.EnqueueRequest) { r.NotBeforeNs = time.Now().Add(time.Hour).UnixNano() }, // it gets no item
		func(*pb.EnqueueRequest) {},
		func(*pb.EnqueueRequest) {}, // promoted by somebody else
	} {
		jobs := request(1)
		change(jobs)
		jobs.Inputs.Data[0] = byte(i)
		batches = append(batches, stage(t, b, jobs))
	}
	Must(t, b.node.stager.promoteStored(t.Context(), batches[9].subject))
	b.node.stager.promoteOwn(batches[8:])
	b.node.stager.promoteOwn(batches[:8])
	Equal(t, "backlog", backlog(t, b), "[10 10 8]")
	Equal(t, "the joined inputs", scan(t, b)[0].Inputs.Data, "[0 1]")
}

func TestASubmissionOfManySectionsIsWholeBeforeItIsPromoted(t *testing.T) {
	t.Parallel()
	options := NewQueue(t)
	dead, jobs := openPassive(t, options), request(1)
	for range stream.MaxWrites {
		section := request(1)
		jobs.More = append(jobs.More, &pb.Section{Spec: section.Spec, Inputs: section.Inputs})
	}
	d, err := dead.node.submitter.prepare(t.Context(), submission(t, jobs))
	Must(t, err)
	Must(t, dead.node.submitter.commit(t.Context(), d, new(transaction), func(ctx context.Context, txn *transaction) error {
		defer dead.node.conn.close()
		return dead.node.writer.commit(ctx, txn)
	}))
	other := openPassive(t, options)
	Equal(t, "at first", backlog(t, other), "[1001 0 0]")
	other.node.stager.adopt()
	Equal(t, "later", backlog(t, other), "[1001 1001 1001]")
}

// To send it again could queue jobs that have run meanwhile.
func TestAWriteIsInDoubtOnceItsHeartbeatIsTakenOver(t *testing.T) {
	t.Parallel()
	options := NewQueue(t)
	own, other := openPassive(t, options).node.writer, openPassive(t, options).node.writer
	writerAt := func(seq uint64) *writer {
		return &writer{
			jobs: own.jobs, subject: own.subject, options: own.options, background: own.background, leases: own.leases, space: own.space,
			heartbeat: new(pb.BossHeartbeat), seq: seq,
		}
	}
	away := writerAt(0)
	Must(t, away.reload())
	first, sent := away.seq, proto.CloneOf(away.heartbeat)
	Must(t, away.send(new(transaction), sent))
	Must(t, writerAt(first).resolve(sent.Nonce, errors.New("no answer")))

	var takeOver transaction
	takeOver.delete(own.subject, away.seq, time.Hour)
	Must(t, other.commit(t.Context(), &takeOver))
	Equal(t, "the write", writerAt(first).resolve(sent.Nonce, errors.New("no answer")), errInDoubt.Error())
}

func TestARecordStaysDeletedThoughAKilledServerHasKeptIt(t *testing.T) {
	t.Parallel()
	options := NewQueue(t)
	options.Lease = 2 * time.Second
	b, dead := openPassive(t, options), openPassive(t, options)
	n := b.node
	for _, deleter := range []*backend{b, dead} {
		subject := n.conn.subjects.unique(pendingKind, span.One(1))
		var written, deleted transaction
		written.add(subject, []byte("old"), 0)
		Must(t, n.writer.commit(t.Context(), &written))
		deleted.delete(subject, written.firstSeq, tombstoneTTL)
		deleted.writes[0].Replace = false
		Must(t, deleter.node.writer.commit(t.Context(), &deleted))
	}
	dead.node.conn.close()
	Until(t, "nothing to be left", func() bool {
		subjects := subjectsUnder(t, b, n.conn.subjects.all(pendingKind))
		Must(t, n.writer.renew(t.Context()))
		Must(t, n.conn.jobs.ReadAll(t.Context(), subjects, func(record *stream.Record) error {
			if n.index.holdsData(record) {
				return fmt.Errorf("%s is back", record.Subject)
			}
			return nil
		}))
		return len(subjects) == 0
	})
}

func TestScatteredChangesOfAnySizeFitIntoTransactions(t *testing.T) {
	t.Parallel()
	b := openPassive(t, NewQueue(t))
	const jobs = 5 * maxRevisedSpans
	var odd span.Set
	for ids := put(t, b, request(slices.Repeat([]uint32{1}, jobs)...)); ids.Len() > 0; ids.From += 2 {
		odd.Add(span.One(ids.From))
	}
	changed, err := b.Update(t.Context(), odd, queue.Prioritize{Priority: 1})
	Must(t, err)
	Equal(t, "the jobs changed", changed.Len(), fmt.Sprint(jobs/2))
	Equal(t, "the jobs found and counted", backlog(t, b)[:2], fmt.Sprint([]int{jobs, jobs}))
}

func TestASlowScanOutlastsTheInputsOfItsJobs(t *testing.T) {
	t.Parallel()
	b := openPassive(t, NewQueue(t))
	ids := put(t, b, request(slices.Repeat([]uint32{pageSize}, 3)...))
	var listed []string
	Must(t, b.Scan(t.Context(), queue.Query{IDs: span.Set{ids}, Detail: queue.Detail{Values: true}}, func(page queue.Page) error {
		update(t, b, span.Set{ids}, cancel)
		b.node.collector.flush(t.Context())
		for _, r := range page.Runs {
			listed = append(listed, fmt.Sprint(r.Id, queue.StateOf(r), len(r.Inputs.Data)>>20))
		}
		return nil
	}))
	Equal(t, "jobs", listed, "[1 STATE_READY 1 2 STATE_DONE 1 3 STATE_DONE 1]")
}

func TestAScanFindsJobsThatAreRetriedMeanwhile(t *testing.T) {
	t.Parallel()
	b := openPassive(t, NewQueue(t))
	ids := span.Set{put(t, b, request(1, 1))}
	done := make(chan error)
	go func() {
		var err error
		for i := 0; i < 30 && err == nil; i++ {
			job := span.Set{span.One(uint64(1 + i%2))}
			_, err = b.Update(t.Context(), ids, cancel)
			if err == nil {
				_, err = b.Retry(t.Context(), job, queue.Retry{})
			}
		}
		done <- err
	}()
	for {
		select {
		case err := <-done:
			Must(t, err)
			return
		default:
			Equal(t, "the jobs found", idsOf(scan(t, b)), fmt.Sprint(ids))
		}
	}
}

func TestABossThatLeavesRemovesTheInputsThatItHasFinished(t *testing.T) {
	t.Parallel()
	options := NewQueue(t)
	b := openIdle(t, options)
	update(t, b, span.Set{put(t, b, request(maxInlineInputs))}, cancel)
	Must(t, b.Close())
	Equal(t, "blobs", countBlobs(t, openPassive(t, options)), "0")
}

func TestWhatADeadBossHadHalfStoredIsSwept(t *testing.T) {
	t.Parallel()
	b := openPassive(t, NewQueue(t))
	put(t, b, request(chunkSize))
	unsent(t, b, request(chunkSize, chunkSize))
	Must(t, b.node.sweeper.sweepInputs(t.Context(), abandonedAge))
	Equal(t, "blobs while the boss may live", countBlobs(t, b), "3")
	Must(t, b.node.sweeper.sweepInputs(t.Context(), 0))
	Equal(t, "later", countBlobs(t, b), "1")
	Equal(t, "the queued job's input", len(scan(t, b)[0].Inputs.Data), fmt.Sprint(chunkSize))
}

func TestValuesOfEverySizeComeBackWhole(t *testing.T) {
	t.Parallel()
	b := openPassive(t, NewQueue(t))
	put(t, b, request(maxInlineInputs-1)) // each input counts one more, for its size
	Equal(t, "blobs at the limit of inputs", countBlobs(t, b), "0")
	put(t, b, request(maxInlineInputs))
	Equal(t, "above it", countBlobs(t, b), "1")

	blobs := b.node.sweeper.blobs
	for _, size := range []int{1, blobPieceSize - 1, blobPieceSize, blobPieceSize + 1, (blobWindow + 1) * blobPieceSize} {
		value, name := make([]byte, size), blobName(resultBlob, randomName(), span.One(1))
		_, _ = rand.Read(value)
		Must(t, blobs.put(t.Context(), name, value, time.Hour))
		got, err := blobs.get(t.Context(), name)
		Must(t, err)
		if !slices.Equal(got, value) {
			t.Errorf("a blob of %d bytes came back changed, with %d", size, len(got))
		}
	}
	for _, size := range []uint32{maxResultRecord - 1<<10, maxResultRecord} {
		job := put(t, b, request(1))
		succeed(t, b, job, request(size).Inputs)
		runs := scan(t, b)
		Equal(t, "the size of a result", len(runs[len(runs)-1].Outcome.Outputs.Data), fmt.Sprint(size))
	}
}

func TestAJobWhoseInputIsLostFails(t *testing.T) {
	t.Parallel()
	options := NewQueue(t)
	options.Lease = 2 * time.Second
	b := openIdle(t, options)
	put(t, b, request(maxInlineInputs))
	Must(t, b.node.sweeper.blobs.remove(t.Context(), "*.*.*"))
	b.Want(queue.Demand{Jobs: 1, Bytes: 1, Tasks: []string{"task"}})
	Must(t, b.Follow(t.Context(), span.Set{span.One(1)}, queue.Detail{}, func(page queue.Page) error {
		Refused(t, errors.New(string(page.Runs[0].Outcome.Failure.GetMessage())), "input cannot be read")
		return nil
	}))
}

func TestADependentLearnsOfAResultThatExpiredWhileNoBossRan(t *testing.T) {
	t.Parallel()
	options := NewQueue(t)
	options.Keep = minKeep
	b := openPassive(t, options)
	first, second := put(t, b, request(1)), request(1)
	second.After = []*pb.Span{toWire(first)}
	put(t, b, second)
	work := b.node.conn.workQueue(checkQueue)
	items, err := work.Take(t.Context(), 1)
	Must(t, err)
	Must(t, b.node.dependencies.handle(t.Context(), items))

	succeed(t, b, first, nil)
	Until(t, "the result to expire", func() bool { return len(scan(t, b)) == 1 })
	openIdle(t, options)
	Until(t, "the dependent to move on", func() bool { return queue.StateOf(scan(t, b)[0]) != pb.State_STATE_BLOCKED })
	Equal(t, "its state", queue.StateOf(scan(t, b)[0]), "STATE_READY")
}

func TestABossThatStopsGivesBackTheItemsThatItWasHandling(t *testing.T) {
	t.Parallel()
	options := NewQueue(t)
	options.Lease = LongLease // so that no item comes again by itself
	first, second := openPassive(t, options).node, openPassive(t, options).node
	var timer transaction
	timer.add(first.conn.subjects.work(timerQueue), []byte("timer"), 0)
	Must(t, first.writer.commit(t.Context(), &timer))

	handling := make(chan struct{})
	first.conn.background.start(func() {
		serve(first.conn, timerQueue, func(ctx context.Context, _ []stream.Item) error {
			close(handling)
			<-ctx.Done()
			return ctx.Err()
		})
	})
	<-handling
	first.leave()
	work := second.conn.workQueue(timerQueue)
	Until(t, "the timer to come again", func() bool {
		items, err := work.Take(t.Context(), 1)
		return err == nil && len(items) == 1
	})
}

func TestJobsThatBackOffLeaveNoWideBatch(t *testing.T) {
	t.Parallel()
	ids := span.Span{From: blockSize - 2, To: blockSize + 3}
	claimed := &batch{data: &pb.PendingBatch{
		Spec: request().Spec, Holder: 2, WorkQueue: "task.0", Runs: []*pb.Run{{Id: ids.From, Count: uint32(ids.Len()), Leased: true}},
	}}
	e := claimed.edit()
	for id := ids.From; id < ids.To; id++ {
		e.apply(span.One(id), queue.Defer{ID: id, Due: time.Now().Add(time.Hour)})
	}
	d := &editor{conn: &connection{subjects: subjectsFor("q")}}
	Equal(t, "what stays", d.place(e), "<nil>")
	var written []string
	for _, write := range e.txn.writes {
		if ids := spanIn(write.Subject); ids.Len() > 0 {
			written = append(written, tokenFromEnd(write.Subject, 2)+":"+spanName(ids))
		} else {
			written = append(written, tokenFromEnd(write.Subject, 0))
		}
	}
	Equal(t, "the records", written, "[timers 0:1022-1024 timers 1:1024-1027]")
}
