package store

import (
	"context"
	"fmt"

	"go.etcd.io/bbolt"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// handOver meets the boss's demand. It writes nothing: after a kill, a job that
// was held is as good as one that was not.
func (s *store) handOver() error {
	// Many places in a row may have been cancelled, and requests are waiting.
	const mostPlaces = 1024
	s.mu.Lock()
	demand := s.demand
	s.mu.Unlock()
	for range mostPlaces {
		front := s.line.front(demand.Tasks)
		if front == nil || s.handed.Jobs >= demand.Jobs || s.handed.Bytes >= demand.Bytes {
			return nil
		}
		first := *front.at(0)
		var batch, run *pb.Run
		err := s.view(func(tx *bbolt.Tx) (err error) {
			batch, run, err = next(tx, first.ids, demand.Jobs-s.handed.Jobs)
			return err
		})
		if run == nil || err != nil {
			if s.line.serve(front, first.ids.To); err == nil {
				continue
			}
			nudge(s.wake)
			return fmt.Errorf("jobs %d to %d: %w", first.ids.From, first.ids.To-1, err)
		}
		ids, clock := span.Of(run), s.line.clock(first.priority)
		s.line.serve(front, ids.To)
		clock.now = max(clock.now, first.turn+ids.To-first.ids.From)
		s.hand(batch, run)
	}
	nudge(s.wake)
	return nil
}

// next returns the marks of the first unfinished jobs among ids, up to most, and
// their batch; or nothing if there are none.
func next(tx *bbolt.Tx, ids span.Span, most uint64) (batch, run *pb.Run, err error) {
	for whole, value := range overlapping(tx.Bucket(pendingBucket), ids) {
		var pending pb.Pending
		if err := parse(value, &pending); err != nil {
			return nil, nil, err
		}
		if runs := within(&pending, ids); len(runs) > 0 {
			runs[0].Count = uint32(min(uint64(runs[0].Count), most))
			batch, err = readBatch(tx, whole)
			return batch, runs[0], err
		}
	}
	return nil, nil, nil
}

func (s *store) hand(batch, run *pb.Run) {
	var err error
	if run.Inputs, err = s.inputs(batch, span.Of(run)); err != nil {
		failure := &pb.Failure{Status: pb.Status_STATUS_FAILED, Message: []byte("the job's input cannot be read: " + err.Error())}
		run.Inputs, run.Outcome = nil, &pb.Outcome{Failure: failure}
		// If this fails too, the next daemon tries again.
		s.closed.Go(func() { _ = s.Record(context.Background(), &queue.Changes{Results: []*pb.Run{run}}) })
		return
	}
	run.Spec = batch.Spec
	s.held.Add(span.Of(run))
	s.handed.Jobs += uint64(run.Count)
	s.handed.Bytes += uint64(len(run.Inputs.Data))
	s.holder.Hold(run)
}
