package store

import (
	"context"
	"crypto/sha256"
	"fmt"
	"syscall"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	// A batch takes no more once it has this many jobs, or bytes of input.
	batchJobs  = 1024
	batchBytes = 128 << 10
	// New jobs are refused while less than this, or an eighth of a small disk,
	// is free. It is left for the marks and results of those accepted.
	reserve = 64 << 20
)

func (s *store) Put(ctx context.Context, request *pb.EnqueueRequest) (response *pb.EnqueueResponse, err error) {
	err = s.change(ctx, s.joint, func(t *txn) (err error) {
		response, err = t.submit(request)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("the submission was refused: %w", err)
	}
	return response, nil
}

func keyOf(spec *pb.Spec) []byte {
	sum := sha256.Sum256(spec.Key)
	return sum[:]
}

func (t *txn) submit(request *pb.EnqueueRequest) (*pb.EnqueueResponse, error) {
	spec, keys, jobs := request.Spec, t.tx.Bucket(keysBucket), t.tx.Bucket(jobsBucket)
	ids := &pb.Span{From: jobs.Sequence() + 1}
	ids.To = ids.From + uint64(len(request.Inputs.Sizes))
	if len(spec.Key) > 0 {
		if known := keys.Get(keyOf(spec)); known != nil {
			return &pb.EnqueueResponse{Ids: ids, Existing: true}, parse(known, ids)
		}
		if err := put(keys, keyOf(spec), ids); err != nil {
			return nil, err
		}
	}
	if err := t.checkRoom(len(request.Inputs.Data) + 4*len(request.Inputs.Sizes)); err != nil {
		return nil, err
	}
	t.dirty = true
	t.totals.Queued += ids.To - ids.From
	turn := t.line.clock(spec.Steps[0].Priority).take(request.Source, ids.To-ids.From)
	sizes, data := request.Inputs.Sizes, request.Inputs.Data
	for id := ids.From; id < ids.To; {
		n, bytes := 0, 0
		for ; n < min(batchJobs, len(sizes)) && (n == 0 || bytes+int(sizes[n]) <= batchBytes); n++ {
			bytes += int(sizes[n])
		}
		batch := &pb.Run{Id: id, Count: uint32(n), Spec: spec, Inputs: &pb.Values{Sizes: sizes[:n], Data: data[:bytes]}}
		if err := t.addBatch(batch, turn+id-ids.From); err != nil {
			return nil, err
		}
		id, sizes, data = id+uint64(n), sizes[n:], data[bytes:]
	}
	return &pb.EnqueueResponse{Ids: ids}, jobs.SetSequence(ids.To - 1)
}

func (t *txn) addBatch(r *pb.Run, turn uint64) error {
	if r.Spec.Private {
		t.undo = append(t.undo, func() { t.removePrivate(r.Id) })
		if err := t.writePrivate(r.Id, r.Inputs.Data); err != nil {
			return err
		}
		r.Inputs.Data = nil
	}
	batch, first := span.Of(r), r.Spec.Steps[0]
	pending := &pb.Pending{Task: first.Task, Priority: first.Priority, Turn: turn, Private: r.Spec.Private, Runs: []*pb.Run{{Id: r.Id, Count: r.Count}}}
	t.pending[batch] = pending
	t.after = append(t.after, func() { t.line.add(pending, batch, batch) })
	return putRun(t.tx.Bucket(jobsBucket), r)
}

func (s *store) checkRoom(bytes int) error {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(s.Dir, &disk); err != nil {
		return fmt.Errorf("the state in %s: %w", s.Dir, err)
	}
	block := uint64(disk.Bsize)
	free := disk.Bavail*block + uint64(s.db.Stats().FreeAlloc)
	if free < min(reserve, disk.Blocks*block/8)+uint64(bytes) && disk.Blocks > 0 {
		return fmt.Errorf("the disk that holds %s is full (%d KiB are left, for the jobs already accepted)", s.Dir, free>>10)
	}
	return nil
}
