package store

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	// A page takes no more records once it has about this many bytes.
	pageSize = 256 << 10
	// A scan's pages double up to that from this size, since many scans want only a few jobs.
	firstPageSize = 8 << 10
	// What a record is taken to cost in memory, besides its bytes in the file.
	recordOverhead = 256
)

// A scanner reads the jobs of one query, a page at a time. It holds no transaction
// between pages, so each page is consistent only in itself.
type scanner struct {
	query queue.Query
	// left are the ids still to be read.
	left span.Set
	// waiting, unless nil, gathers the unfinished jobs, which then stay out of the pages.
	waiting *span.Set

	tx   *bbolt.Tx
	page queue.Page
	size int
}

func (s *store) Scan(ctx context.Context, query queue.Query, visit func(queue.Page) error) error {
	s.catchUp(ctx)
	ids, err := s.candidates(query.IDs, query.Filter)
	if err != nil {
		return err
	}
	return s.scan(ctx, &scanner{query: query, left: slices.Clone(ids)}, visit)
}

func (s *store) scan(ctx context.Context, sc *scanner, visit func(queue.Page) error) error {
	for limit := firstPageSize; len(sc.left) > 0; limit = min(2*limit, pageSize) {
		sc.page, sc.size = queue.Page{Output: s.readOutput}, 0
		err := s.file.view(func(tx *bbolt.Tx) error {
			defer func() { s.file.countRead(tx, sc.size) }()
			return sc.readPage(tx, limit)
		})
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if len(sc.page.Runs)+len(sc.page.Writers) == 0 {
			continue
		}
		slices.SortFunc(sc.page.Runs, func(a, b *pb.Run) int { return cmp.Compare(a.Id, b.Id) })
		slices.Sort(sc.page.Writers)
		if err := visit(sc.page); err != nil {
			return err
		}
	}
	return nil
}

func (sc *scanner) readPage(tx *bbolt.Tx, limit int) error {
	sc.tx = tx
	for len(sc.left) > 0 && sc.size < limit {
		ids := sc.left[0]
		if sc.query.Descending {
			ids = sc.left[len(sc.left)-1]
		}
		batch, found := sc.nextBatch(ids)
		if !found {
			sc.left.Remove(ids)
			continue
		}
		read, err := sc.readBatch(batch, sc.left.Within(batch))
		if err != nil {
			return err
		}
		// All before the batch is done too.
		if sc.query.Descending {
			read.To = span.All.To
		} else {
			read.From = 0
		}
		sc.left.Remove(read)
	}
	return nil
}

// records yields those of a bucket that have any of ids, in the order of the query.
func (sc *scanner) records(bucket []byte, ids span.Span) iter.Seq2[span.Span, []byte] {
	if sc.query.Descending {
		return overlappingBackward(sc.tx.Bucket(bucket), ids)
	}
	return overlapping(sc.tx.Bucket(bucket), ids)
}

// nextBatch returns the first batch, in the order of the query, that may have matching jobs among ids.
func (sc *scanner) nextBatch(ids span.Span) (span.Span, bool) {
	switch filter := sc.query.Filter; {
	case !filter.AllowsFinished():
		return first(sc.records(pendingBucket, ids))
	case !filter.AllowsUnfinished():
		result, found := first(sc.records(resultsBucket, ids))
		if !found {
			return span.Span{}, false
		}
		ids = result
	}
	return first(sc.records(jobsBucket, ids))
}

// readBatch adds some jobs of a batch to the page. If their results are large it stops
// early. It returns the part of the batch that it has dealt with.
func (sc *scanner) readBatch(batch span.Span, ids span.Set) (span.Span, error) {
	results, read, err := sc.readResults(batch, ids)
	if err != nil {
		return read, err
	}
	unfinished, err := sc.readUnfinished(batch, ids.Within(read))
	if err != nil {
		return read, err
	}
	sc.size += recordOverhead
	runs := append(results, unfinished...)
	if len(runs) == 0 {
		return read, nil
	}
	value := runValue(sc.tx.Bucket(jobsBucket), batch)
	jobs, err := parseRun(value, sc.query.Detail.Values)
	if err != nil {
		return read, err
	}
	sc.size += len(value)
	for _, r := range runs {
		sc.size += recordOverhead
		sc.page.Runs = append(sc.page.Runs, withJobs(r, jobs))
		if sc.query.Detail.Output {
			sc.page.Writers = append(sc.page.Writers, writers(sc.tx, span.Of(r))...)
		}
	}
	return read, nil
}

func (sc *scanner) readResults(batch span.Span, ids span.Set) (runs []*pb.Run, read span.Span, err error) {
	read = batch
	if !sc.query.Filter.AllowsFinished() {
		return nil, read, nil
	}
	size := 0
	for ended, value := range sc.records(resultsBucket, queue.Hull(ids)) {
		if !ids.Overlaps(ended) {
			continue
		}
		result := new(pb.Run)
		if err := parse(value, result); err != nil {
			return nil, read, err
		}
		if sc.query.Filter.AllowsStatus(result.Outcome.GetFailure().GetStatus()) {
			for _, part := range ids.Within(ended) {
				runs = append(runs, span.Cut(result, part))
			}
		}
		size += len(value)
		if size < pageSize {
			continue
		}
		if sc.query.Descending {
			read.From = ended.From
		} else {
			read.To = ended.To
		}
		break
	}
	sc.size += size
	return runs, read, nil
}

func (sc *scanner) readUnfinished(batch span.Span, ids span.Set) (runs []*pb.Run, err error) {
	value := sc.tx.Bucket(pendingBucket).Get(spanKey(batch))
	if value == nil || !sc.query.Filter.AllowsUnfinished() {
		return nil, nil
	}
	var pending pb.Pending
	if err := parse(value, &pending); err != nil {
		return nil, err
	}
	sc.size += len(value)
	table := queue.Table{Runs: pending.Runs}
	for _, part := range ids {
		for _, r := range table.Within(part) {
			switch {
			case sc.waiting != nil:
				sc.waiting.Add(span.Of(r))
				if sc.query.Detail.Live {
					sc.page.Writers = append(sc.page.Writers, writers(sc.tx, span.Of(r))...)
				}
			case sc.query.Filter.AllowsState(queue.StateOf(r)):
				runs = append(runs, r)
			}
		}
	}
	return runs, nil
}
