package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// An atomic batch costs a server several times what one message does, and a lone
// server stages each in files of its own. So in a rush of small submissions each is
// accepted as one message: a loose part, which is as safe and as easily found as any
// other, but has no ticket and is in no tally.
//
// A loose part is never changed, only admitted: erased, on the usual condition, by
// the batch that counts its jobs and queues them. Any boss may do that. The one that
// wrote it does so a moment later, for many at once, and joins those that are alike.

const (
	// A rush is this many submissions, each within rushGap of the end of the one before.
	rushLength = 8
	rushGap    = 2 * time.Millisecond

	admittingDelay = 5 * time.Millisecond
	// With this many still to admit, submissions take the slow way.
	mostLoose = 1 << 10
	// While the writer of a loose part may not know that it has arrived, or it may
	// still be on its way, its erasure must show. This outlasts both.
	doubtTime = 24 * time.Hour
)

// A rush watches how closely small submissions follow each other.
type rush struct {
	mu           sync.Mutex
	busy, streak int
	ended        time.Time
}

// enter notes a submission, which lasts until leave.
func (r *rush) enter() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.lively() {
		r.streak = 0
	}
	r.busy++
	r.streak++
}

func (r *rush) leave() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.busy--
	r.ended = time.Now()
}

func (r *rush) lively() bool { return r.busy > 0 || time.Since(r.ended) < rushGap }

func (r *rush) on() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.streak > rushLength && r.lively()
}

// mayBeLoose reports whether a submission is small, and needs nothing that goes by
// its ids, since it may be joined with others.
func mayBeLoose(request *pb.EnqueueRequest) bool {
	const mostJobs = 256 // more are worth a batch
	return len(request.Spec.Key) == 0 && !request.Spec.FailFast &&
		len(request.Inputs.Sizes) <= mostJobs && inlineSize(request.Inputs) <= maxInlineInputs
}

// putLoose stores a new part as a loose one.
func (q *queue) putLoose(ctx context.Context, p *part) (err error) {
	p.subject = q.loosePart(fromWire(p.Submission))
	if p.seq, err = q.sendLoose(q.ctx, p); err == nil {
		q.loose.add(p)
	} else if err := q.makeSure(ctx, p); err != nil {
		return fmt.Errorf("%w: %w", errInDoubt, err)
	}
	return nil
}

// sendLoose sends a loose part once, and returns its number in the stream.
func (q *queue) sendLoose(ctx context.Context, p *part) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, q.requestTime())
	defer cancel()
	var c change
	c.create(p.subject, encode(p.Part))
	answer, err := q.publish(ctx, c.writes)
	if err != nil {
		return 0, err
	}
	q.fullness.wrote(c.size())
	return answer.Sequence, nil
}

// makeSure queues the jobs of a loose part that got no answer. Either the part is
// there, or its erasure takes its place and keeps it out.
func (q *queue) makeSure(ctx context.Context, p *part) error {
	for {
		if err := q.admit(ctx, doubtTime, p); !errors.Is(err, errConflict) {
			return err
		}
		m, err := q.last(ctx, q.stream, p.subject)
		if m != nil {
			q.report("cannot queue accepted jobs", q.admitStored(ctx, m)) // watchLoose tries again
			return nil
		}
		if err = cmp.Or(err, sleep(ctx, retryPause)); err != nil {
			return err
		}
	}
}

// admit replaces loose parts, in the order of their ids, with queued ones.
func (q *queue) admit(ctx context.Context, erasureStays time.Duration, parts ...*part) error {
	var c change
	var joint *part
	for _, p := range parts {
		c.eraseFor(p.subject, p.seq, erasureStays)
		c.unfinished += int64(idsOf(p.Runs).Len())
		if joint != nil && q.follows(joint, p) {
			jobs, more := joint.Runs[0], p.Runs[0]
			jobs.Inputs.Sizes, jobs.Inputs.Data = append(jobs.Inputs.Sizes, more.Inputs.Sizes...), append(jobs.Inputs.Data, more.Inputs.Data...)
			jobs.Count += more.Count
			joint.Submission.To = p.Submission.To
			continue
		} else if joint != nil {
			q.enqueue(&c, joint)
		}
		joint = &part{Part: proto.CloneOf(p.Part)}
	}
	q.enqueue(&c, joint)
	return q.commitSoon(ctx, &c)
}

// follows reports whether two new parts could have been one submission. A part
// that is narrow must stay so, for the sake of walk.
func (q *queue) follows(a, b *part) bool {
	first, second := fromWire(a.Submission), fromWire(b.Submission)
	later := &pb.Spec{Steps: b.Spec.Steps, Label: b.Spec.Label, Private: b.Spec.Private, DeadlineNs: b.Spec.DeadlineNs, SubmittedNs: a.Spec.SubmittedNs}
	place := q.place(partKind, span.Span{From: first.From, To: second.To})
	return first.To == second.From && q.place(partKind, first) == place && q.place(partKind, second) == place &&
		inlineSize(a.Runs[0].Inputs)+inlineSize(b.Runs[0].Inputs) <= maxInlineInputs && proto.Equal(a.Spec, later)
}

// admitOwn admits the loose parts that this boss has written.
func (q *queue) admitOwn(parts []*part) {
	const together = 64
	slices.SortFunc(parts, func(a, b *part) int { return cmp.Compare(a.Submission.From, b.Submission.From) })
	groups := slices.Collect(slices.Chunk(parts, together))
	each(len(groups), func(i int) {
		if q.admit(q.ctx, erasureTime, groups[i]...) == nil {
			return
		}
		// Somebody was quicker with one of them. What fails again is left to watchLoose.
		each(len(groups[i]), func(j int) { _ = q.admit(q.ctx, erasureTime, groups[i][j]) })
	})
}

// admitStored admits the loose part in a record, unless somebody has.
func (q *queue) admitStored(ctx context.Context, m *message) error {
	if len(m.Data) == 0 {
		q.noteErased(m)
		return nil
	}
	p, err := partOf(m)
	if err != nil {
		return err
	}
	return q.admit(ctx, doubtTime, p)
}

// watchLoose admits the loose parts of bosses that died: those that are there at
// the start, or in two rounds running.
func (q *queue) watchLoose() {
	var erased map[string]bool // by the subjects of the round before
	q.every(q.Lease/6, func() {
		_, subjects, err := q.survey(q.ctx, q.stream, q.looseParts())
		if err != nil {
			return // an outage is reported by the lease
		}
		now := map[string]bool{}
		subjects = slices.DeleteFunc(subjects, func(subject string) bool {
			done, seen := erased[subject]
			now[subject] = done
			return done || (!seen && erased != nil)
		})
		for some := range slices.Chunk(subjects, 32) {
			empty := make([]bool, len(some))
			each(len(some), func(i int) {
				m, err := q.last(q.ctx, q.stream, some[i])
				if m != nil {
					empty[i], err = len(m.Data) == 0, q.admitStored(q.ctx, m)
				}
				q.report("cannot queue accepted jobs", err)
			})
			for i, subject := range some {
				now[subject] = empty[i]
			}
		}
		erased = now
	})
}
