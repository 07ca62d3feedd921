package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	// How long storing one submission's inputs may take.
	submitTimeout = 10 * time.Minute
	// All of a submission but its large inputs goes into one atomic batch, which a
	// server holds in memory.
	maxSubmissionState = 64 << 20

	enqueuedCounter = "durable"
	attachedCounter = "owned"
)

// A submitter stores new jobs: all of a submission in one transaction, after the blobs
// that it names. It has no state of its own.
type submitter struct {
	conn      *connection
	space     *space
	index     *index
	inputs    *inputStore
	editor    *editor
	writer    *writer
	stager    *stager
	collector *collector
}

// A draft is a submission that has its ids and its blobs, and room reserved.
type draft struct {
	ids span.Span
	// A small one is batches, and any other is bundles of them.
	batches []*pb.PendingBatch
	bundles bundler
	// blobs are the batches that name all its blobs, without jobs.
	blobs     []*pb.PendingBatch
	unreserve func()
}

func (s *submitter) put(ctx context.Context, jobs *queue.Submission) (*pb.EnqueueResponse, error) {
	small := mayBeStaged(jobs)
	if small {
		s.stager.burst.enter()
		defer s.stager.burst.leave()
	}
	for {
		var keySeq uint64
		if len(jobs.Key) > 0 {
			earlier, seq, err := s.lookUp(ctx, jobs.Key)
			if err != nil {
				return nil, err
			}
			if earlier != nil {
				return &pb.EnqueueResponse{Ids: earlier, Existing: true}, nil
			}
			keySeq = seq
		}
		d, err := s.prepare(ctx, jobs)
		if err != nil {
			return nil, err
		}
		if small && s.stager.wanted() {
			err = s.stager.stage(ctx, d.batches[0])
			d.unreserve()
		} else {
			var t transaction
			if len(jobs.Key) > 0 {
				t.replace(s.conn.subjects.key(jobs.Key), keySeq, encode(toWire(d.ids)), 0)
			}
			err = s.commit(ctx, d, &t, s.writer.commitSoon)
		}
		switch {
		case err == nil:
			return &pb.EnqueueResponse{Ids: toWire(d.ids)}, nil
		case errors.Is(err, errInDoubt), ctx.Err() != nil:
			return nil, fmt.Errorf("NATS has not confirmed the jobs, which may yet be accepted with ids from %d: %s", d.ids.From, err.Error())
		case errors.Is(err, stream.ErrFull):
			return nil, fmt.Errorf("the jobs were refused: %w", err)
		case errors.Is(err, stream.ErrTooLarge):
			return nil, errors.New("the jobs were refused: in a cluster, the dependencies and options of one job may take 1 MiB")
		case !errors.Is(err, stream.ErrConflict): // another submission has taken the key
			return nil, err
		}
	}
}

// lookUp returns the jobs that have a key, if any still exist, and its record's number.
func (s *submitter) lookUp(ctx context.Context, key []byte) (*pb.Span, uint64, error) {
	record, err := s.conn.jobs.Last(ctx, s.conn.subjects.key(key))
	if record == nil {
		return nil, 0, err
	}
	ids := new(pb.Span)
	if err := decode(record, ids); err != nil {
		return nil, 0, err
	}
	exist, err := s.index.exist(ctx, fromWire(ids), true)
	if !exist {
		ids = nil
	}
	return ids, record.Seq, err
}

// prepare numbers a submission's jobs, and stores their large values.
func (s *submitter) prepare(ctx context.Context, jobs *queue.Submission) (*draft, error) {
	bytes := len(jobs.Secret)
	for _, section := range jobs.Sections {
		if err := checkPriority(section.Spec.Steps[0].Priority); err != nil {
			return nil, err
		}
		bytes += inlineSize(section.Inputs) + proto.Size(section.Attributes)
	}
	unreserve, err := s.space.reserve(ctx, bytes, submitLevel)
	if err != nil {
		return nil, err
	}
	d := &draft{unreserve: unreserve}
	if err := s.fill(ctx, d, jobs); err != nil {
		unreserve()
		s.discardBlobs(d)
		return nil, err
	}
	return d, nil
}

func (s *submitter) fill(ctx context.Context, d *draft, jobs *queue.Submission) (err error) {
	ctx, cancel := context.WithTimeout(ctx, submitTimeout)
	defer cancel()
	d.ids, err = s.number(ctx, jobs)
	if err != nil {
		return err
	}
	var secret *pb.StoredValue
	if len(jobs.Secret) > 0 {
		secret, err = s.inputs.storeValue(ctx, jobs.Secret, d.ids)
		if err != nil {
			return err
		}
	}
	for _, section := range jobs.Jobs(d.ids.From) {
		data := &pb.PendingBatch{Spec: section.Spec, Submission: toWire(d.ids), Secret: secret}
		d.blobs = append(d.blobs, data)
		section, err = s.inputs.store(ctx, data, section)
		if err != nil {
			return err
		}
		// The state of a million jobs is never in memory at once, except as it is stored.
		pieces := []*pb.Run{section}
		if !jobs.Uniform(section) || section.Attributes != nil {
			pieces = byBlock(section)
		}
		for _, piece := range pieces {
			if err := d.add(subset(data, initialState(jobs, d.ids.From, piece))); err != nil {
				return err
			}
		}
	}
	return nil
}

// initialState returns jobs with their schedules, inputs and attributes.
func initialState(jobs *queue.Submission, first uint64, piece *pb.Run) []*pb.Run {
	runs := jobs.Table(first, piece).Runs
	for i, state := range runs {
		runs[i] = span.Cut(piece, span.Of(state))
		runs[i].Spec, runs[i].Schedule = nil, state.Schedule
	}
	return runs
}

// add takes the draft's next jobs.
func (d *draft) add(data *pb.PendingBatch) error {
	const maxBatches = 64
	d.batches = append(d.batches, split(data)...)
	if len(d.batches) <= maxBatches && len(d.bundles.bundles) == 0 {
		return nil
	}
	for _, data := range d.batches {
		d.bundles.add(data)
	}
	d.batches = nil
	if d.bundles.bytes > maxSubmissionState || len(d.bundles.bundles) >= maxWrites {
		return fmt.Errorf("in a cluster, the times, dependencies and other settings of one submission's jobs may take %d MiB: submit them in parts", maxSubmissionState>>20)
	}
	return nil
}

// commit adds a draft's jobs to a transaction, and stores that through a function of the writer.
func (s *submitter) commit(ctx context.Context, d *draft, t *transaction, commit func(context.Context, *transaction) error) error {
	for _, data := range d.batches {
		s.editor.insert(t, data)
	}
	var staged []string
	for _, bundle := range d.bundles.bundles {
		staged = append(staged, s.conn.subjects.staged(bundle.ids))
		t.replace(staged[len(staged)-1], 0, bundle.data, 0)
	}
	// Room was reserved only for what the request showed.
	if len(staged) > 0 {
		d.unreserve()
		var err error
		d.unreserve, err = s.space.reserve(ctx, t.size(), submitLevel)
		if err != nil {
			s.discardBlobs(d)
			return err
		}
	}
	err := commit(ctx, t)
	d.unreserve()
	if refused(err) {
		s.discardBlobs(d)
	} else if err == nil {
		s.stager.promoteAll(staged)
	}
	return err
}

// discardBlobs removes those of a draft that has certainly not been stored.
func (s *submitter) discardBlobs(d *draft) {
	for _, data := range d.blobs {
		s.collector.afterEnd(data, span.Set{d.ids}, nil, true)
	}
}

// number draws ids from a counter. Those of an answer that is lost stay unused.
func (s *submitter) number(ctx context.Context, jobs *queue.Submission) (span.Span, error) {
	counter, base := enqueuedCounter, uint64(0)
	if jobs.Sections[0].Spec.Owner != 0 {
		counter, base = attachedCounter, firstOwnedID
	}
	last, err := s.conn.ids.Increment(ctx, s.conn.subjects.increments+counter, jobs.Count)
	return span.Span{From: base + last + 1 - uint64(jobs.Count), To: base + last + 1}, err
}
