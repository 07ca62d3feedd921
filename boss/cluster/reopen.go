package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// The tombstone of a result batch tells a scan that its jobs may have moved, so it must
// outlast the time between two of the scan's requests.
const resultTombstoneTTL = time.Minute

// A resultEditor takes jobs out of their result batches, to retry or to remove them.
// It goes in the order of their ids, so a job is unfinished again no later than those
// that wait for it. It has no state of its own.
type resultEditor struct {
	conn      *connection
	space     *space
	index     *index
	inputs    *inputStore
	results   *resultStore
	editor    *editor
	writer    *writer
	collector *collector
}

// A removal is the jobs that leave some result batches in one transaction.
type removal struct {
	batches []*resultBatch
	ids     map[*resultBatch]span.Set
}

// remove deletes results, and returns those that it did. With a retry, it stores their
// jobs' next generation in the same transaction.
func (d *resultEditor) remove(ctx context.Context, ids span.Set, retry *queue.Retry) (done span.Set, err error) {
	const maxBytes = 4 << 20
	for maxBatches := 128; ; {
		next, bytes := removal{ids: map[*resultBatch]span.Set{}}, 0
		flush := func() error {
			if err := d.commit(ctx, next, retry); err != nil {
				return err
			}
			for _, ids := range next.ids {
				done = append(done, ids...)
			}
			next, bytes = removal{ids: map[*resultBatch]span.Set{}}, 0
			return nil
		}
		err = d.index.walk(ctx, ids, walkOptions{results: true}, func(jobs []located) error {
			for _, job := range jobs {
				b := job.results
				if b == nil {
					continue
				}
				theirs, known := next.ids[b]
				if !known && (len(next.batches) == maxBatches || bytes > maxBytes) {
					if err := flush(); err != nil {
						return err
					}
				}
				if !known {
					next.batches = append(next.batches, b)
					bytes += b.size()
				}
				theirs.Add(span.Of(job.run))
				next.ids[b] = theirs
			}
			return nil
		})
		if err == nil {
			err = flush()
		}
		done = span.Collect(done)
		if errors.Is(err, stream.ErrTooLarge) && maxBatches > 1 {
			maxBatches /= 2
		} else if !errors.Is(err, stream.ErrConflict) {
			return done, err
		}
		ids = ids.Minus(done)
	}
}

func (d *resultEditor) commit(ctx context.Context, r removal, retry *queue.Retry) error {
	if len(r.batches) == 0 {
		return nil
	}
	var t transaction
	keys := map[string]span.Span{}
	for _, b := range r.batches {
		if retry != nil {
			if err := d.reopen(ctx, &t, b, r.ids[b], *retry, keys); err != nil {
				return err
			}
		}
		if err := d.takeOut(ctx, &t, b, r.ids[b]); err != nil {
			return err
		}
	}
	if err := d.writer.commitSoon(ctx, &t); err != nil {
		return err
	}
	for _, b := range r.batches {
		removed, left := divide(b.data.Runs, r.ids[b])
		d.collector.discardOutput(removed, b.data.Written)
		if len(left) == 0 {
			d.collector.discardResults(b.data)
		}
	}
	return nil
}

// takeOut rewrites a result batch without some jobs. The others expire when they would have.
func (d *resultEditor) takeOut(ctx context.Context, t *transaction, b *resultBatch, ids span.Set) error {
	data, record := b.data, b.record
	if data.Blob == "" && data.Object == "" {
		var err error
		data, err = d.results.whole(ctx, b)
		if err != nil {
			return err
		}
	}
	period := data.PeriodNs
	if period == 0 {
		period = periodEnd(record.Time, record.TTL)
	}
	removed, left := divide(data.Runs, ids)
	t.counts.addResults(data.Spec, removed, period, -1)
	if len(left) == 0 {
		t.delete(record.Subject, record.Seq, min(resultTombstoneTTL, d.conn.options.Keep))
		return nil
	}
	kept := idsOf(left)
	rest := &pb.ResultBatch{
		Spec: data.Spec, Runs: left, Pieces: piecesOf(kept, data.Pieces), Written: entriesOf(kept, data.Written),
		Object: data.Object, Blob: data.Blob, PeriodNs: period, Rewritten: true,
	}
	t.replace(record.Subject, record.Seq, encode(rest), max(time.Until(record.Time.Add(record.TTL)), time.Second))
	return nil
}

// reopen adds the next generation of some jobs to a transaction. Keys are the
// submissions of the keys that it has dealt with.
func (d *resultEditor) reopen(ctx context.Context, t *transaction, b *resultBatch, ids span.Set, retry queue.Retry, keys map[string]span.Span) error {
	whole, err := d.results.whole(ctx, b)
	if err != nil {
		return err
	}
	results, _ := divide(whole.Runs, ids)
	if i := slices.IndexFunc(results, func(r *pb.Run) bool { return r.Inputs == nil }); i >= 0 {
		return fmt.Errorf("job %d cannot run again: its input was not kept, since the queue was full or the input damaged", results[i].Id)
	}
	data := &pb.PendingBatch{Spec: whole.Spec, Submission: toWire(queue.Hull(ids))}
	if len(data.Spec.Key) > 0 {
		submission, err := d.keepKey(ctx, t, data.Spec.Key, keys)
		if err != nil {
			return err
		}
		if submission.And(queue.Hull(ids)).Len() > 0 {
			data.Submission = toWire(submission)
		}
	}
	if data.Spec.HasSecret {
		data.Secret, err = d.inputs.storeValue(ctx, retry.Secret, queue.Hull(ids))
		if err != nil {
			return err
		}
	}
	for _, result := range results {
		jobs, err := d.storeInputs(ctx, data, queue.Reopen(result, retry))
		if err != nil {
			return err
		}
		data.Runs = append(data.Runs, jobs)
	}
	d.editor.insert(t, data)
	return nil
}

// storeInputs needs room only for large inputs, which are stored twice for a moment.
func (d *resultEditor) storeInputs(ctx context.Context, data *pb.PendingBatch, jobs *pb.Run) (*pb.Run, error) {
	if inlineSize(jobs.Inputs) <= maxInlineInputs {
		return jobs, nil
	}
	release, err := d.space.reserve(ctx, inlineSize(jobs.Inputs), resultLevel)
	if err != nil {
		return nil, err
	}
	defer release()
	return d.inputs.store(ctx, data, jobs)
}

// keepKey stops a key from expiring, and returns the submission that has it.
func (d *resultEditor) keepKey(ctx context.Context, t *transaction, key []byte, keys map[string]span.Span) (span.Span, error) {
	subject := d.conn.subjects.key(key)
	if submission, done := keys[subject]; done {
		return submission, nil
	}
	record, err := d.conn.jobs.Last(ctx, subject)
	if record == nil {
		return span.Span{}, err
	}
	submission := new(pb.Span)
	if err := decode(record, submission); err != nil {
		return span.Span{}, err
	}
	t.replace(subject, record.Seq, record.Data, 0)
	keys[subject] = fromWire(submission)
	return keys[subject], nil
}
