package cluster

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// dependencies tells blocked jobs when those that they wait for have ended.
//
// For each job that a blocked one awaits, either the awaited job's batch names it as a
// dependent, or there is a check of it in a work queue. The transaction that blocks a job
// adds a check, and so does one that ends a job with dependents. A check is acknowledged
// only when the first holds for all that its jobs still await. So no kill strands a job,
// and jobs without dependents pay nothing.
type dependencies struct {
	backend queue.Backend
	index   *index
	editor  *editor
	writer  *writer
	updater *updater
}

func (d *dependencies) handle(ctx context.Context, items []stream.Item) error {
	var all []span.Span
	for _, item := range items {
		check := new(pb.DependencyCheck)
		_ = proto.Unmarshal(item.Data(), check) // a damaged one names no jobs
		if err := d.resolveExpired(ctx, check); err != nil {
			return err
		}
		all = append(all, span.FromWire(check.Ids)...)
	}
	if err := d.check(ctx, span.Collect(all)); err != nil {
		return err
	}
	for _, item := range items {
		item.Ack()
	}
	return nil
}

// resolveExpired passes on the outcomes in a check whose results have gone while it
// waited. Results that exist are better, since their jobs may have been retried.
func (d *dependencies) resolveExpired(ctx context.Context, check *pb.DependencyCheck) error {
	if check.EndedNs == 0 || time.Since(time.Unix(0, check.EndedNs)) < minKeep/2 {
		return nil
	}
	ok, failed := span.FromWire(check.Ok), span.FromWire(check.Failed)
	gone := ok.Or(failed)
	err := d.index.walk(ctx, gone, walkOptions{results: true}, func(jobs []located) error {
		for _, job := range jobs {
			gone.Remove(span.Of(job.run))
		}
		return nil
	})
	if err != nil || len(gone) == 0 {
		return err
	}
	_, err = d.updater.update(ctx, span.FromWire(check.Ids), queue.Resolve{OK: ok.And(gone), Failed: failed.And(gone)})
	return err
}

// check returns when every job that those among ids still await knows of them.
func (d *dependencies) check(ctx context.Context, ids span.Set) error {
	for {
		if err := queue.Unblock(ctx, d.backend, ids); err != nil {
			return err
		}
		waiting, err := d.waiting(ctx, ids)
		if err != nil {
			return err
		}
		ended, err := d.register(ctx, waiting)
		if err != nil || len(ended) == 0 {
			return err
		}
		var again []span.Span
		for awaited, dependents := range waiting {
			if ended.Overlaps(awaited) {
				again = append(again, dependents...)
			}
		}
		ids = span.Collect(again)
	}
}

// waiting returns the blocked jobs among ids, by what they await.
func (d *dependencies) waiting(ctx context.Context, ids span.Set) (map[span.Span]span.Set, error) {
	waiting := map[span.Span]span.Set{}
	err := d.index.walk(ctx, ids, walkOptions{}, func(jobs []located) error {
		for _, job := range jobs {
			for _, awaited := range queue.Awaited(job.run) {
				dependents := waiting[awaited]
				dependents.Add(span.Of(job.run))
				waiting[awaited] = dependents
			}
		}
		return nil
	})
	return waiting, err
}

// register names dependents in the batches of the jobs that they await. It returns those
// of the awaited jobs that are no longer unfinished.
func (d *dependencies) register(ctx context.Context, waiting map[span.Span]span.Set) (span.Set, error) {
	awaited := slices.Collect(maps.Keys(waiting))
	all := span.Collect(awaited)
	var mu sync.Mutex
	var registered []span.Span
	err := d.updater.each(ctx, all, func(b *batch, targets span.Set) (span.Set, error) {
		e, changed := b.edit(), false
		bounds := queue.Hull(targets)
		for _, of := range awaited {
			if of.And(bounds).Len() > 0 && !names(b.data, targets.Within(of), waiting[of]) {
				e.data.Dependents = withDependents(e.data.Dependents, of, waiting[of], len(b.data.Dependents))
				changed = true
			}
		}
		if changed {
			if _, err := d.editor.commit(ctx, e, d.writer.commitSoon); err != nil {
				return nil, err
			}
		}
		mu.Lock()
		defer mu.Unlock()
		registered = append(registered, targets...)
		return nil, nil
	})
	return all.Minus(span.Collect(registered)), err
}

// names reports whether a batch names all the dependents for each of some jobs, which it may change.
func names(data *pb.PendingBatch, jobs, dependents span.Set) bool {
	for _, edge := range data.Dependents {
		of := fromWire(edge.Of)
		if jobs.Overlaps(of) && len(dependents.Minus(span.FromWire(edge.Ids))) == 0 {
			jobs.Remove(of)
		}
	}
	return len(jobs) == 0
}

// withDependents adds to the entry for the same jobs among the first n, or else makes one.
func withDependents(edges []*pb.Dependents, of span.Span, dependents span.Set, n int) []*pb.Dependents {
	i := slices.IndexFunc(edges[:n], func(edge *pb.Dependents) bool { return fromWire(edge.Of) == of })
	if i < 0 {
		return append(edges, &pb.Dependents{Of: toWire(of), Ids: coarse(dependents).Wire()})
	}
	edges[i] = &pb.Dependents{Of: edges[i].Of, Ids: coarse(dependents.Or(span.FromWire(edges[i].Ids))).Wire()}
	return edges
}
