package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A page with values is passed on once it has about this many bytes.
const pageSize = 1 << 20

// A scanner answers requests for jobs as they are now. It has no state of its own.
type scanner struct {
	conn    *connection
	index   *index
	inputs  *inputStore
	results *resultStore
}

func (s *scanner) scan(ctx context.Context, query queue.Query, visit func(queue.Page) error) error {
	left := slices.Clone(query.IDs)
	p := s.newPager(query.Detail, visit)
	p.visited = left.Remove
	how := walkOptions{results: query.Filter.AllowsFinished(), descending: query.Descending}
	for {
		err := s.index.walk(ctx, left, how, func(jobs []located) error {
			for _, job := range jobs {
				if err := p.add(ctx, job); err != nil {
					return err
				}
			}
			return p.flush()
		})
		// While the visitor took its time, jobs may have ended and their inputs gone.
		if !errors.Is(err, stream.ErrConflict) {
			return err
		}
		if err := p.flush(); err != nil {
			return err
		}
	}
}

// A pager makes pages of jobs for one request, and reads the details that it asks for.
type pager struct {
	scanner *scanner
	detail  queue.Detail
	visit   func(queue.Page) error
	// visited is told of jobs once their page has been.
	visited func(span.Span)
	members *memberCache
	output  outputReader

	runs    []*pb.Run
	sources map[uint64]outputSource
	bytes   int
	// The latest result batch whose values were read, and those.
	loadedFrom *resultBatch
	loaded     *pb.ResultBatch
}

func (s *scanner) newPager(detail queue.Detail, visit func(queue.Page) error) *pager {
	return &pager{
		scanner: s, detail: detail, visit: visit, members: s.index.members(),
		output: outputReader{conn: s.conn, cursors: map[uint64]outputCursor{}}, sources: map[uint64]outputSource{},
	}
}

// add puts jobs on the page, after those that it has. It fails with stream.ErrConflict
// if their record has changed, and their values are gone.
func (p *pager) add(ctx context.Context, job located) error {
	if job.pending != nil {
		return p.addPending(ctx, job.run, job.pending)
	}
	b := job.results
	if !p.detail.Values && !p.detail.Output {
		return p.addRun(job.run, b.data.Spec)
	}
	if p.loadedFrom != b {
		loaded, err := p.scanner.results.whole(ctx, b)
		if err != nil {
			return err
		}
		p.loadedFrom, p.loaded = b, loaded
	}
	runs := []*pb.Run{job.run}
	if b.outline {
		runs = (&queue.Table{Runs: p.loaded.Runs}).Within(span.Of(job.run))
	}
	for _, r := range runs {
		p.addSources(r, b.data.Written, p.loaded.Pieces)
		if err := p.addRun(span.Copy(r), b.data.Spec); err != nil {
			return err
		}
	}
	return nil
}

func (p *pager) addPending(ctx context.Context, r *pb.Run, b *batch) error {
	held, err := p.members.heldFor(ctx, b)
	if err != nil {
		return err
	}
	if held == 0 {
		r.Leased, r.Running, r.StartedNs = false, false, 0
	}
	if !p.detail.Values || b.data.Spec.Private {
		p.addSources(r, b.data.Written, nil)
		return p.addRun(r, b.data.Spec)
	}
	for rest := span.Of(r); rest.Len() > 0; {
		ids := rest.And(b.firstChunks(span.Set{rest}, 1))
		filled, err := p.scanner.inputs.fill(ctx, b, []*pb.Run{span.Cut(r, ids)}, nil)
		if err != nil {
			return err
		}
		for _, piece := range filled {
			p.addSources(piece, b.data.Written, nil)
			if err := p.addRun(piece, b.data.Spec); err != nil {
				return err
			}
		}
		rest.From = ids.To
	}
	return nil
}

// addSources notes where the output of a run's jobs is.
func (p *pager) addSources(r *pb.Run, written map[uint64]uint64, last []*pb.Piece) {
	if !p.detail.Output || len(written)+len(last) == 0 {
		return
	}
	ids := span.Of(r)
	for id := ids.From; id < ids.To; id++ {
		if bytes := written[id]; bytes > 0 {
			p.sources[id] = outputSource{generation: r.Generation, written: bytes}
		}
	}
	for _, piece := range piecesOf(span.Set{ids}, last) {
		source := p.sources[piece.Id]
		source.last = append(source.last, piece)
		p.sources[piece.Id] = source
		p.bytes += len(piece.Data)
	}
}

// addRun takes over a run.
func (p *pager) addRun(r *pb.Run, spec *pb.Spec) error {
	if p.detail.Values {
		p.bytes += len(r.Inputs.GetData()) + len(r.Outcome.GetOutputs().GetData()) + proto.Size(r.Outcome.GetFailure())
	}
	r.Spec = spec
	p.runs = append(p.runs, r)
	if p.bytes < pageSize {
		return nil
	}
	return p.flush()
}

func (p *pager) flush() error {
	if len(p.runs)+len(p.sources) == 0 {
		return nil
	}
	runs, sources := p.runs, p.sources
	p.runs, p.sources, p.bytes = nil, map[uint64]outputSource{}, 0
	// The reader goes on from where it was, so it needs no offset.
	output := func(ctx context.Context, id, _ uint64, visit func(*pb.Piece) error) error {
		return p.output.read(ctx, id, sources[id], visit)
	}
	if err := p.visit(queue.Page{Runs: runs, Writers: slices.Sorted(maps.Keys(sources)), Output: output}); err != nil {
		return err
	}
	for _, r := range runs {
		p.output.forget(span.Of(r))
		p.visited(span.Of(r))
	}
	return nil
}
