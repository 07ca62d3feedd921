package store

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/attrs"
	"github.com/bossworker/bossworker/internal/clock"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A batch takes no more once it has this many jobs, or bytes of input. Its pending
// record is rewritten at each change, so it also has a limit on jobs that begin unalike.
const (
	batchJobs  = 1024
	batchBytes = 128 << 10
	batchRuns  = 64
)

func (s *store) Put(ctx context.Context, jobs *queue.Submission) (response *pb.EnqueueResponse, err error) {
	s.writer.journal.lastPut.Store(int64(clock.Now()))
	err = s.writer.change(ctx, func(t *txn) (err error) {
		response, err = t.put(jobs)
		return err
	})
	switch {
	case errors.Is(err, errUnconfirmed):
		return nil, fmt.Errorf("the jobs were stored with ids from %d, and will run, but %w", response.Ids.From, err)
	case err != nil:
		return nil, fmt.Errorf("the submission was refused: %w", err)
	}
	return response, nil
}

func (t *txn) put(jobs *queue.Submission) (*pb.EnqueueResponse, error) {
	keys, batches := t.tx.Bucket(keysBucket), t.tx.Bucket(jobsBucket)
	ids := &pb.Span{From: batches.Sequence() + 1}
	ids.To = ids.From + uint64(jobs.Count)
	if len(jobs.Key) > 0 {
		if known := keys.Get(submissionKey(jobs.Key)); known != nil {
			return &pb.EnqueueResponse{Ids: ids, Existing: true}, parse(known, ids)
		}
		if err := put(keys, submissionKey(jobs.Key), ids); err != nil {
			return nil, err
		}
	}
	bytes := len(jobs.Secret)
	for _, section := range jobs.Sections {
		bytes += proto.Size(section)
	}
	if err := t.w.space.takeForJobs(int64(bytes), t.counts.TotalUnfinished()+int64(jobs.Count)); err != nil {
		return nil, err
	}
	secret, err := t.addSecret(jobs.Secret)
	if err != nil {
		return nil, err
	}
	for _, section := range jobs.Jobs(ids.From) {
		if err := t.putSection(jobs, ids.From, section, secret); err != nil {
			return nil, err
		}
	}
	return &pb.EnqueueResponse{Ids: ids}, batches.SetSequence(ids.To - 1)
}

// putSection divides a section of a submission into batches.
func (t *txn) putSection(submission *queue.Submission, first uint64, section *pb.Run, secret uint64) error {
	who := submitter{section.Spec.Steps[0].Priority, submission.Source}
	for rest := section; rest != nil; {
		var chunk *pb.Run
		chunk, rest = split(rest, queue.Fitting(rest.Inputs.Sizes[:min(rest.Count, batchJobs)], 0, batchBytes))
		for runs := submission.Table(first, chunk).Runs; len(runs) > 0; {
			some := runs[:min(len(runs), batchRuns)]
			runs = runs[len(some):]
			jobs := span.Cut(chunk, span.Span{From: some[0].Id, To: span.Of(some[len(some)-1]).To})
			b := &batch{ids: span.Of(jobs), table: queue.Table{Spec: jobs.Spec}, time: t.w.ready.assign(who, uint64(jobs.Count))}
			if err := t.putBatch(b, jobs); err != nil {
				return err
			}
			if err := t.insert(b, some, secret); err != nil {
				return err
			}
		}
	}
	return nil
}

// split returns a run's first n jobs, and the rest if there are any. Unlike span.Cut,
// its time does not grow with the rest.
func split(r *pb.Run, n int) (front, rest *pb.Run) {
	if n == int(r.Count) {
		return r, nil
	}
	front = span.Cut(r, span.Span{From: r.Id, To: r.Id + uint64(n)})
	rest = &pb.Run{
		Id: r.Id + uint64(n), Count: r.Count - uint32(n), Spec: r.Spec,
		Inputs: &pb.Values{Sizes: r.Inputs.Sizes[n:], Data: r.Inputs.Data[len(front.Inputs.Data):]},
	}
	if a := r.Attributes; a != nil {
		keyless := &pb.Attributes{Cpus: a.Cpus, Memory: a.Memory, Gpus: a.Gpus, NotBeforeNs: a.NotBeforeNs}
		rest.Attributes = attrs.Cut(keyless, n, int(r.Count))
		rest.Attributes.KeySizes, rest.Attributes.Keys = a.KeySizes[len(front.Attributes.KeySizes):], a.Keys[len(front.Attributes.Keys):]
	}
	return front, rest
}

// putBatch stores what never changes about a batch's jobs.
func (t *txn) putBatch(b *batch, jobs *pb.Run) error {
	if jobs.Spec.Private {
		if err := t.writePrivate(inputsName(jobs.Id), jobs.Inputs.Data); err != nil {
			return err
		}
		jobs.Inputs = &pb.Values{Sizes: jobs.Inputs.Sizes}
	}
	t.label(b.ids, jobs.Spec).added.Add(b.ids)
	return errors.Join(putRun(t.tx.Bucket(jobsBucket), jobs), t.create(b))
}
