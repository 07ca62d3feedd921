package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	promotionDelay = 15 * time.Millisecond
	// With this many batches still to promote, submissions take the slow way.
	maxStaged = 1 << 10
	// While the writer of a staged batch may not know that it has arrived, or it may
	// still be on its way, its tombstone must show. This outlasts both.
	stagedTombstoneTTL = 24 * time.Hour
)

// A stager accepts jobs as staged records, which are as safe and as easily found as any
// other, but have no work item and are in no count. There are two reasons to:
//
//   - An atomic batch costs a server several times what one message does. So in a burst
//     of small submissions each is accepted as one message.
//   - A submission may need more records than one atomic batch takes. Its batches are
//     then accepted in bundles.
//
// A staged record is never changed, only promoted: deleted, on the usual condition, by
// the transaction that counts and sorts its jobs. Any boss may do that. The one that
// wrote it does so a moment later, for many at once, and joins those that are alike.
type stager struct {
	conn   *connection
	space  *space
	index  *index
	editor *editor
	writer *writer
	burst  *burst
	// own are the small batches that this boss has staged and not yet promoted.
	own *batcher[*batch]

	// deleted says, of the staged subjects in the latest round of adopt, which had tombstones.
	deleted map[string]bool
}

// mayBeStaged reports whether a submission is small, and needs nothing that goes by its
// ids, since it may be joined with others.
func mayBeStaged(jobs *queue.Submission) bool {
	const maxJobs = 256 // more are worth an atomic batch
	section := jobs.Sections[0]
	return len(jobs.Sections) == 1 && jobs.Count <= maxJobs && len(jobs.Key) == 0 && len(jobs.Secret) == 0 && !section.Spec.FailFast &&
		section.Attributes == nil && inlineSize(section.Inputs) <= maxInlineInputs && jobs.Uniform(jobs.Jobs(1)[0])
}

func (s *stager) wanted() bool { return s.burst.active() && s.own.len() < maxStaged }

// stage accepts a small submission.
func (s *stager) stage(ctx context.Context, data *pb.PendingBatch) (err error) {
	b := &batch{data: data, subject: s.conn.subjects.staged(fromWire(data.Submission))}
	b.seq, err = s.send(b)
	if err == nil {
		s.own.add(b)
		return nil
	}
	if errors.Is(err, stream.ErrTooLarge) {
		return err
	}
	if err := s.resolve(ctx, b); err != nil {
		return fmt.Errorf("%w: %w", errInDoubt, err)
	}
	return nil
}

// send writes a staged batch once, and returns its number in the stream.
func (s *stager) send(b *batch) (uint64, error) {
	ctx, cancel := context.WithTimeout(s.conn.background.ctx, s.conn.options.requestTimeout())
	defer cancel()
	var t transaction
	t.write(stream.Write{Subject: b.subject, Data: encode(b.data), Conditional: true})
	seq, err := s.conn.jobs.Commit(ctx, t.writes)
	s.space.wrote(t.size())
	return seq, err
}

// resolve queues the jobs of a staged batch that got no answer. Either the batch is
// there, or its tombstone takes its place and keeps it out.
func (s *stager) resolve(ctx context.Context, b *batch) error {
	for {
		if err := s.promote(ctx, stagedTombstoneTTL, b); !errors.Is(err, stream.ErrConflict) {
			return err
		}
		record, err := s.conn.jobs.Last(ctx, b.subject)
		if record != nil {
			s.conn.background.report("cannot queue accepted jobs", s.promoteRecord(ctx, record)) // adopt tries again
			return nil
		}
		if err := cmp.Or(err, stream.Sleep(ctx, stream.RetryPause)); err != nil {
			return err
		}
	}
}

// promote replaces staged batches, in the order of their ids and with all that share
// a record, by ready and waiting ones.
func (s *stager) promote(ctx context.Context, tombstoneTTL time.Duration, batches ...*batch) error {
	var t transaction
	var joined []*pb.PendingBatch
	for i, b := range batches {
		bundled := i > 0 && b.subject == batches[i-1].subject
		if last := len(joined) - 1; last >= 0 && !bundled && s.continues(joined[last], b.data) {
			joined[last] = join(joined[last], b.data)
		} else {
			joined = append(joined, b.data)
		}
	}
	for _, data := range joined {
		s.editor.insert(&t, data)
	}
	for _, b := range slices.CompactFunc(slices.Clone(batches), func(a, b *batch) bool { return a.subject == b.subject }) {
		t.delete(b.subject, b.seq, tombstoneTTL)
	}
	return s.writer.commitSoon(ctx, &t)
}

// continues reports whether two small submissions could have been one. A batch that is
// narrow must stay so, for the sake of the index.
func (s *stager) continues(a, b *pb.PendingBatch) bool {
	first, second := fromWire(a.Submission), fromWire(b.Submission)
	if first.To != second.From || inlineSize(a.Runs[0].Inputs)+inlineSize(b.Runs[0].Inputs) > maxInlineInputs {
		return false
	}
	block := func(ids span.Span) string { return s.conn.subjects.block(pendingKind, ids) }
	both := block(span.Span{From: first.From, To: second.To})
	later := proto.CloneOf(b.Spec)
	later.SubmittedNs = a.Spec.SubmittedNs
	return block(first) == both && block(second) == both && proto.Equal(a.Spec, later) && proto.Equal(a.Runs[0].Schedule, b.Runs[0].Schedule)
}

func join(a, b *pb.PendingBatch) *pb.PendingBatch {
	jobs, more := span.Copy(a.Runs[0]), b.Runs[0]
	jobs.Count += more.Count
	jobs.Inputs = &pb.Values{Sizes: slices.Concat(jobs.Inputs.Sizes, more.Inputs.Sizes), Data: slices.Concat(jobs.Inputs.Data, more.Inputs.Data)}
	return &pb.PendingBatch{Spec: a.Spec, Submission: toWire(span.Of(jobs)), Runs: []*pb.Run{jobs}}
}

// promoteOwn promotes the small batches that this boss has staged.
func (s *stager) promoteOwn(batches []*batch) {
	const together = 64
	ctx := s.conn.background.ctx
	slices.SortFunc(batches, func(a, b *batch) int { return cmp.Compare(a.data.Submission.From, b.data.Submission.From) })
	groups := slices.Collect(slices.Chunk(batches, together))
	stream.Concurrently(len(groups), func(i int) {
		if s.promote(ctx, tombstoneTTL, groups[i]...) == nil {
			return
		}
		// Somebody was quicker with one of them. What fails again is left to adopt.
		stream.Concurrently(len(groups[i]), func(j int) { _ = s.promote(ctx, tombstoneTTL, groups[i][j]) })
	})
}

// promoteAll promotes the bundles of a submission, in order. What fails is left to adopt.
func (s *stager) promoteAll(subjects []string) {
	for _, subject := range subjects {
		s.conn.background.report("cannot queue accepted jobs", s.promoteStored(s.conn.background.ctx, subject))
	}
}

// promoteStored promotes what is staged under a subject, unless somebody has.
func (s *stager) promoteStored(ctx context.Context, subject string) error {
	record, err := s.conn.jobs.Last(ctx, subject)
	return cmp.Or(err, s.promoteRecord(ctx, record))
}

func (s *stager) promoteRecord(ctx context.Context, record *stream.Record) error {
	if !s.index.holdsData(record) {
		return nil
	}
	batches, err := batchesIn(record)
	if err != nil {
		return err
	}
	return s.promote(ctx, stagedTombstoneTTL, batches...)
}

// adopt promotes what bosses that died have staged: all that is there in its first
// round, and later what is there in two rounds running.
func (s *stager) adopt() {
	background := s.conn.background
	listing, err := s.conn.jobs.List(background.ctx, s.conn.subjects.allStaged())
	if err != nil {
		return // an outage is reported by the lease
	}
	var abandoned []string
	deleted := map[string]bool{}
	for _, subject := range listing.Subjects {
		done, seen := s.deleted[subject]
		deleted[subject] = done
		if !done && (seen || s.deleted == nil) {
			abandoned = append(abandoned, subject)
		}
	}
	s.deleted = deleted
	for subjects := range slices.Chunk(abandoned, 32) {
		empty := make([]bool, len(subjects))
		stream.Concurrently(len(subjects), func(i int) {
			record, err := s.conn.jobs.Last(background.ctx, subjects[i])
			empty[i] = record != nil && len(record.Data) == 0
			background.report("cannot queue accepted jobs", cmp.Or(err, s.promoteRecord(background.ctx, record)))
		})
		for i, subject := range subjects {
			deleted[subject] = empty[i]
		}
	}
}

// A bundler packs batches, in order, into the records of a large submission. Each is
// small enough that one transaction can promote it.
type bundler struct {
	bundles []bundle
	bytes   int
}

type bundle struct {
	ids     span.Span
	batches int
	data    []byte
}

func (b *bundler) add(data *pb.PendingBatch) {
	// A batch becomes at most a ready and a waiting one, with an item, a timer and a check.
	const maxBatches = maxWrites / 6
	// Encoded messages that follow each other are read as one with all their entries.
	entry, ids := encode(&pb.PendingBatch{Bundled: []*pb.PendingBatch{data}}), queue.Hull(idsOf(data.Runs))
	last := len(b.bundles) - 1
	if last < 0 || b.bundles[last].batches == maxBatches || len(b.bundles[last].data)+len(entry) > blobPieceSize {
		b.bundles = append(b.bundles, bundle{ids: ids})
		last++
	}
	current := &b.bundles[last]
	current.ids.To, current.data = ids.To, append(current.data, entry...)
	current.batches++
	b.bytes += len(entry)
}
