package cluster

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"testing"
	"testing/iotest"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	durable "github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
	. "github.com/bossworker/bossworker/test/daemontest" //nolint:revive // see main_test.go
)

// These tests hold the queue itself, to stop between two of its steps.

// idle is a boss that wants no jobs.
type idle struct{ durable.Holder }

func (idle) Log(slog.Level, string, string) {}

func openIdle(t *testing.T, options Options) *queue {
	_, settings := options.Queue()
	opened, err := open(settings, idle{})
	Must(t, err)
	q := opened.(*queue)
	t.Cleanup(q.disconnect)
	Must(t, q.beat(t.Context()))
	return q
}

func submission(sizes ...uint32) *pb.EnqueueRequest {
	return &pb.EnqueueRequest{
		Spec:   &pb.Spec{Steps: []*pb.Step{{Task: "task"}}},
		Inputs: &pb.Values{Sizes: sizes, Data: make([]byte, span.Size(sizes))},
	}
}

func put(t *testing.T, q *queue, request *pb.EnqueueRequest) span.Span {
	t.Helper()
	response, err := q.Put(t.Context(), request)
	Must(t, err)
	return fromWire(response.Ids)
}

func count(t *testing.T, q *queue, stream jetstream.Stream, filter string) (records uint64) {
	t.Helper()
	info, _, err := q.survey(t.Context(), stream, filter)
	Must(t, err)
	for _, n := range info.State.Subjects {
		records += n
	}
	return records
}

func objectsOf(t *testing.T, q *queue) uint64 {
	return count(t, q, q.objects.stream, q.objects.subject("M", "*"))
}

// backlog returns the jobs that are found, those that are counted as queued, and the tickets.
func backlog(t *testing.T, q *queue) []uint64 {
	t.Helper()
	var found uint64
	Must(t, q.Find(t.Context(), &pb.FindRequest{Unfinished: true}, func(some *pb.FindResponse) error {
		found += idsOf(some.Runs).Len()
		return nil
	}))
	summary, err := q.Summary(t.Context())
	Must(t, err)
	return []uint64{found, summary.Queued, count(t, q, q.stream, q.prefix+ticketKind+".>")}
}

// loosely stores a submission as a boss would that is about to die.
func loosely(t *testing.T, q *queue, request *pb.EnqueueRequest) *part {
	t.Helper()
	p, err := q.prepare(t.Context(), request)
	Must(t, err)
	p.subject = q.loosePart(fromWire(p.Submission))
	p.seq, err = q.sendLoose(t.Context(), p)
	Must(t, err)
	return p
}

func TestADeadBossesLoosePartsAreFoundCancelledAndQueued(t *testing.T) {
	t.Parallel()
	options := NewQueue(t)
	dead, other := openIdle(t, options), openIdle(t, options)
	loosely(t, dead, submission(1, 1))
	loosely(t, dead, submission(1, 1, 1))
	dead.disconnect()
	Equal(t, "at first", backlog(t, other), "[5 0 0]")
	Must(t, other.Cancel(t.Context(), span.Set{one(2)}, pb.Cause_CAUSE_CANCEL))
	Equal(t, "after a cancel", backlog(t, other), "[4 1 1]")
	Must(t, other.Join(0, 0))
	Until(t, "the others", func() bool { return fmt.Sprint(backlog(t, other)) == "[4 4 2]" })
}

func TestALoosePartWithoutAnAnswerIsQueuedOnce(t *testing.T) {
	t.Parallel()
	options := NewQueue(t)
	q, other, ctx := openIdle(t, options), openIdle(t, options), t.Context()

	arrived := loosely(t, q, submission(1))
	arrived.seq = 0
	Must(t, q.makeSure(ctx, arrived))
	Equal(t, "it had arrived", backlog(t, q), "[1 1 1]")

	admitted := loosely(t, q, submission(1))
	Must(t, other.admit(ctx, doubtTime, admitted))
	admitted.seq = 0
	Must(t, q.makeSure(ctx, admitted))
	Equal(t, "another boss had admitted it", backlog(t, q), "[2 2 2]")

	late, err := q.prepare(ctx, submission(1))
	Must(t, err)
	late.subject = q.loosePart(fromWire(late.Submission))
	Must(t, q.makeSure(ctx, late))
	_, err = q.sendLoose(ctx, late)
	Refused(t, err, "wrong last sequence")
	Equal(t, "it came late", backlog(t, q), "[3 3 3]")
}

func TestOnlyLoosePartsThatAreAlikeAreJoined(t *testing.T) {
	t.Parallel()
	q := openIdle(t, NewQueue(t))
	var parts []*part
	for i, change := range []func(*pb.EnqueueRequest){
		func(*pb.EnqueueRequest) {},
		func(r *pb.EnqueueRequest) { r.Spec.SubmittedNs++ }, // joined
		func(r *pb.EnqueueRequest) { r.Spec.Label = []byte("label") },
		func(r *pb.EnqueueRequest) { r.Spec.Private = true },
		func(r *pb.EnqueueRequest) { r.Spec.Steps[0].Attempts = 2 },
		func(r *pb.EnqueueRequest) { r.Inputs = submission(maxInlineInputs - 1).Inputs },
		func(*pb.EnqueueRequest) {},
		func(*pb.EnqueueRequest) {}, // admitted by somebody else
	} {
		request := submission(1)
		change(request)
		request.Inputs.Data[0] = byte(i)
		parts = append(parts, loosely(t, q, request))
	}
	Must(t, q.admit(t.Context(), doubtTime, parts[7]))
	q.admitOwn(parts[6:])
	q.admitOwn(parts[:6])
	Equal(t, "backlog", backlog(t, q), "[8 8 7]")
	Must(t, q.Find(t.Context(), &pb.FindRequest{Ids: []*pb.Span{{From: 1, To: 3}}, Values: true}, func(some *pb.FindResponse) error {
		Equal(t, "the joined inputs", some.Runs[0].Inputs.Data, "[0 1]")
		return nil
	}))
}

// To send it again could queue jobs that have run meanwhile.
func TestAWriteIsInDoubtOnceItsTallyIsTakenOver(t *testing.T) {
	t.Parallel()
	options := NewQueue(t)
	q, other := openIdle(t, options), openIdle(t, options)
	away := &writer{q: q, tally: new(pb.Tally)}
	Must(t, away.reload())
	first, sent := away.seq, proto.CloneOf(away.tally)
	Must(t, away.send(new(change), sent))
	settle := func() error {
		return (&writer{q: q, tally: new(pb.Tally), seq: first}).settle(sent.Nonce, errors.New("no answer"))
	}
	Must(t, settle())

	var c change
	c.erase(q.tally(q.id), away.seq)
	Must(t, other.commit(t.Context(), &c))
	Equal(t, "in doubt", errors.Is(settle(), errInDoubt), "true")
}

func TestARecordStaysErasedThoughAKilledServerHasKeptIt(t *testing.T) {
	t.Parallel()
	options := NewQueue(t)
	options.Lease = 2 * time.Second
	q, dead := openIdle(t, options), openIdle(t, options)
	for _, eraser := range []*queue{q, dead} {
		subject := q.newPart(one(1))
		var written, erased change
		written.add(subject, []byte("old"), 0)
		Must(t, q.commit(t.Context(), &written))
		erased.writes[erased.erase(subject, written.first)].Header.Del(jetstream.MsgRollup)
		Must(t, eraser.commit(t.Context(), &erased))
	}
	dead.disconnect()
	Until(t, "nothing to be left", func() bool {
		_, subjects, err := q.survey(t.Context(), q.stream, q.prefix+partKind+".>")
		Must(t, errors.Join(err, q.beat(t.Context()), q.readAll(t.Context(), subjects, func(m *message) error {
			return fmt.Errorf("%s is back", m.Subject)
		})))
		return len(subjects) == 0
	})
}

func TestScatteredCancelsLeavePartsThatFit(t *testing.T) {
	t.Parallel()
	q := openIdle(t, NewQueue(t))
	request := submission(slices.Repeat([]uint32{1}, 3*mostPieces)...)
	var odd span.Set
	for ids := put(t, q, request); ids.Len() > 0; ids.From += 2 {
		odd.Add(one(ids.From))
	}
	Must(t, q.Cancel(t.Context(), odd, pb.Cause_CAUSE_CANCEL))
	Equal(t, "backlog", backlog(t, q), "[6144 6144 2]")
}

func TestASlowListOutlastsTheInputsOfItsJobs(t *testing.T) {
	t.Parallel()
	q := openIdle(t, NewQueue(t))
	ids := put(t, q, submission(slices.Repeat([]uint32{chunkSize / 2}, 8)...))
	var listed []string
	Must(t, q.Find(t.Context(), &pb.FindRequest{Values: true}, func(some *pb.FindResponse) error {
		Must(t, q.Cancel(t.Context(), span.Set{ids}, pb.Cause_CAUSE_CANCEL))
		q.leftovers.flush(t.Context())
		for _, r := range some.Runs {
			listed = append(listed, fmt.Sprint(r.Id, r.Outcome != nil))
		}
		return nil
	}))
	Equal(t, "jobs, and whether they had ended", listed, "[1 false 2 true 3 true 4 true 5 true 6 true 7 true 8 true]")
}

func TestABossThatLeavesErasesTheInputsThatItHasFinished(t *testing.T) {
	t.Parallel()
	options := NewQueue(t)
	q := openIdle(t, options)
	Must(t, q.Cancel(t.Context(), span.Set{put(t, q, submission(maxInlineInputs))}, pb.Cause_CAUSE_CANCEL))
	Must(t, q.Close())
	Equal(t, "objects", objectsOf(t, openIdle(t, options)), "0")
}

func TestWhatADeadBossHadHalfStoredIsSwept(t *testing.T) {
	t.Parallel()
	q := openIdle(t, NewQueue(t))
	queued := put(t, q, submission(chunkSize))
	_, err := q.prepare(t.Context(), submission(chunkSize, chunkSize)) // two objects, and no part
	Must(t, err)
	// With its context ended, the library cannot take back what it has sent.
	dying, die := context.WithCancel(t.Context())
	_, err = q.objects.Put(dying, jetstream.ObjectMeta{Name: "half"}, io.MultiReader(bytes.NewReader(make([]byte, chunkSize)), &pacedReader{
		iotest.ErrReader(io.ErrUnexpectedEOF), func() error { defer die(); return q.awaitIntake(dying) }, 1 << 30,
	}))
	Equal(t, "the upload has failed", err != nil, "true")
	stored := func() []uint64 {
		_, subjects, err := q.survey(t.Context(), q.objects.stream, q.objects.subject("C", "*"))
		Must(t, err)
		return []uint64{uint64(len(subjects)), objectsOf(t, q)}
	}
	Must(t, q.sweepObjects(t.Context(), abandoned))
	Equal(t, "objects begun and finished, while the boss may live", stored(), "[4 3]")
	Must(t, q.sweepObjects(t.Context(), 0))
	Equal(t, "later", stored(), "[1 1]")
	info, err := q.describeObject(t.Context(), inputObject(queued, queued))
	Equal(t, "the queued job's input is there", []any{info != nil, err}, "[true <nil>]")
}

func TestWhereObjectsBegin(t *testing.T) {
	t.Parallel()
	q := openIdle(t, NewQueue(t))
	put(t, q, submission(32<<10-1)) // each input counts one more, for its size
	Equal(t, "objects at the limit of inputs", objectsOf(t, q), "0")
	put(t, q, submission(32<<10))
	Equal(t, "above it", objectsOf(t, q), "1")

	for over := range 2 {
		ids := one(uint64(100 + over))
		e := &pb.Ending{Spec: submission().Spec, Runs: []*pb.Run{{Id: ids.From, Count: 1, Outcome: new(pb.Outcome)}}}
		for size := 700 << 10; proto.Size(e) != 768<<10+over; size += 768<<10 + over - proto.Size(e) {
			e.Runs[0].Outcome.Outputs = submission(uint32(size)).Inputs
		}
		var c change
		Must(t, cmp.Or(q.addEnding(t.Context(), &c, e, ids), q.commit(t.Context(), &c)))
		Equal(t, "objects with a result", objectsOf(t, q), fmt.Sprint(1+over))
		whole := false
		Must(t, q.Find(t.Context(), &pb.FindRequest{Ids: []*pb.Span{toWire(ids)}, Values: true}, func(some *pb.FindResponse) error {
			whole = proto.Equal(some.Runs[0].Outcome, e.Runs[0].Outcome)
			return nil
		}))
		Equal(t, "it comes back whole", whole, "true")
	}
}
