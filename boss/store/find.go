package store

import (
	"cmp"
	"context"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A response takes no more batches, or pieces, once it has about this many bytes.
const messageSize = 256 << 10

// A finder answers one request. It reads a little at a time, and holds nothing
// while it sends.
type finder struct {
	*store
	request   *pb.FindRequest
	send      func(*pb.FindResponse) error
	bookmarks map[uint64]bookmark
}

func (s *store) Find(ctx context.Context, request *pb.FindRequest, send func(*pb.FindResponse) error) error {
	f := &finder{s, request, send, map[uint64]bookmark{}}
	ids := span.FromWire(request.Ids)
	if len(request.Ids) == 0 {
		ids = span.Set{everything}
	}
	ids, err := s.choose(ids, request.Unfinished, uint64(request.Newest))
	switch {
	case err != nil:
		return err
	case request.Wait:
		return f.await(ctx, ids)
	default:
		return f.sendJobs(ids)
	}
}

// choose returns those of ids that exist, or are unfinished; with newest, only so many.
func (s *store) choose(ids span.Set, unfinished bool, newest uint64) (span.Set, error) {
	var chosen span.Set // backward, until the end
	left := cmp.Or(newest, everything.To)
	add := func(s span.Span) {
		if s.Len() == 0 || left == 0 {
			return
		}
		s.From = s.To - min(s.Len(), left)
		if n := len(chosen); n > 0 && chosen[n-1].From == s.To {
			chosen[n-1].From = s.From
		} else {
			chosen = append(chosen, s)
		}
		left -= s.Len()
	}
	bucket := jobsBucket
	if unfinished {
		bucket = pendingBucket
	}
	err := s.view(func(tx *bbolt.Tx) error {
		var pending pb.Pending
		read := 0
		for _, wanted := range slices.Backward(ids) {
			for batch, value := range overlappingBackward(tx.Bucket(bucket), wanted) {
				if !unfinished {
					add(batch.And(wanted))
				} else if err := parse(value, &pending); err != nil {
					return err
				}
				for _, r := range slices.Backward(pending.Runs) {
					add(span.Of(r).And(wanted))
				}
				if left == 0 {
					return nil
				}
				s.scanned(tx, &read, value)
			}
		}
		return nil
	})
	slices.Reverse(chosen)
	return chosen, err
}

// sendJobs sends jobs as they are now.
func (f *finder) sendJobs(ids span.Set) error {
	for len(ids) > 0 {
		var runs []*pb.Run
		var wrote []uint64
		err := f.view(func(tx *bbolt.Tx) (err error) {
			if runs, err = f.readSome(tx, &ids); f.request.Output {
				for _, r := range runs {
					wrote = append(wrote, writers(tx, span.Of(r))...)
				}
			}
			return err
		})
		if err == nil {
			err = f.interleave(runs, wrote)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// interleave sends runs, with the output of each job that wrote just before that job.
func (f *finder) interleave(runs []*pb.Run, wrote []uint64) error {
	var ready []*pb.Run
	for _, r := range runs {
		for ; len(wrote) > 0 && wrote[0] < span.Of(r).To; wrote = wrote[1:] {
			if id := wrote[0]; id > r.Id {
				ready, r = append(ready, span.Cut(r, span.Span{To: id})), span.Cut(r, span.Span{From: id, To: everything.To})
			}
			if err := f.sendRuns(ready); err != nil {
				return err
			}
			if err := f.sendOutput(wrote[0]); err != nil {
				return err
			}
			delete(f.bookmarks, wrote[0])
			ready = nil
		}
		ready = append(ready, r)
	}
	return f.sendRuns(ready)
}

func (f *finder) sendRuns(runs []*pb.Run) error {
	if len(runs) == 0 {
		return nil
	}
	return f.send(&pb.FindResponse{Runs: runs})
}

// readSome returns the first jobs of a set, and removes them from it.
func (f *finder) readSome(tx *bbolt.Tx, ids *span.Set) (runs []*pb.Run, err error) {
	for size := 0; len(*ids) > 0 && size < messageSize; {
		done := (*ids)[0]
		for whole, value := range overlapping(tx.Bucket(jobsBucket), done) {
			var batch pb.Run
			if err := parse(value, &batch); err != nil {
				return nil, err
			}
			if batch.Spec.Private || !f.request.Values {
				batch.Inputs = nil
			}
			found, reached, bytes, err := f.fates(tx, done.And(whole))
			if err != nil {
				return nil, err
			}
			for _, r := range found {
				r.Spec, r.Inputs = batch.Spec, span.Cut(&batch, span.Of(r)).Inputs
			}
			runs, size, done.To = append(runs, found...), size+len(value)+bytes+len(found)*len(batch.Spec.Label), reached
			break
		}
		ids.Remove(done)
	}
	return runs, nil
}

// fates returns the outcomes and marks of some of a batch's jobs, in order. If
// their results are large it stops early, at the id that it has reached.
func (f *finder) fates(tx *bbolt.Tx, ids span.Span) (runs []*pb.Run, reached uint64, size int, err error) {
	for ended, value := range overlapping(tx.Bucket(resultsBucket), ids) {
		var r pb.Run
		if err := parse(value, &r); err != nil {
			return nil, 0, 0, err
		}
		if !f.request.Values {
			r.Outcome.Outputs = nil
		}
		runs = append(runs, span.Cut(&r, ids))
		if size += len(value); size >= messageSize {
			ids.To = min(ids.To, ended.To)
			break
		}
	}
	for _, value := range overlapping(tx.Bucket(pendingBucket), ids) {
		var pending pb.Pending
		if err := parse(value, &pending); err != nil {
			return nil, 0, 0, err
		}
		runs = append(runs, f.sortOut(within(&pending, ids))...)
	}
	slices.SortFunc(runs, func(a, b *pb.Run) int { return cmp.Compare(a.Id, b.Id) })
	return runs, ids.To, size, nil
}

// sortOut splits unfinished jobs into those that are running and those that are not.
func (s *store) sortOut(marks []*pb.Run) (runs []*pb.Run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range marks {
		for _, ids := range s.running.Gaps(span.Of(r)) {
			runs = append(runs, span.Cut(r, ids))
		}
		r.Running = true
		for _, ids := range s.running.Within(span.Of(r)) {
			runs = append(runs, span.Cut(r, ids))
		}
	}
	return runs
}
