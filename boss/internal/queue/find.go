package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// Find sends the jobs that a request selects, each once.
func (s *Service) Find(ctx context.Context, request *pb.FindRequest, send func(*pb.FindResponse) error) error {
	ids, err := s.requested(ctx, request.Ids)
	if err != nil {
		return err
	}
	filter := filterOf(request.Filter)
	if request.Unfinished {
		if !filter.AllowsUnfinished() {
			return nil
		}
		filter.States = slices.DeleteFunc(slices.Clone(Unfinished.States), func(state pb.State) bool { return !filter.AllowsState(state) })
		filter.Statuses = nil
	}
	if request.Newest > 0 || (request.Wait && !filter.Empty()) {
		ids, err = s.choose(ctx, ids, filter, cmp.Or(uint64(request.Newest), math.MaxUint64))
	}
	if err != nil || len(ids) == 0 {
		return err
	}

	detail := Detail{Values: request.Values, Output: request.Output, Live: request.Wait && request.Output && request.Live}
	a := newAnswer(detail, send)
	if request.Wait {
		return s.backend.Follow(ctx, ids, detail, func(page Page) error { return a.sendPage(ctx, page) })
	}
	explainer := explainer{service: s}
	err = s.backend.Scan(ctx, Query{IDs: ids, Filter: filter, Detail: detail}, func(page Page) error {
		page.Runs = explainer.explain(ctx, matching(page.Runs, filter))
		return a.addPage(ctx, page)
	})
	if err != nil {
		return err
	}
	return a.flush()
}

func matching(runs []*pb.Run, filter Filter) []*pb.Run {
	if filter.Empty() {
		return runs
	}
	return slices.DeleteFunc(slices.Clone(runs), func(r *pb.Run) bool { return !filter.Matches(r) })
}

// errEnough ends a scan early.
var errEnough = errors.New("enough")

// choose returns the jobs among ids that match a filter: at most so many, those with
// the highest ids.
func (s *Service) choose(ctx context.Context, ids span.Set, filter Filter, most uint64) (span.Set, error) {
	var chosen []span.Span
	err := s.backend.Scan(ctx, Query{IDs: ids, Filter: filter, Descending: true}, func(page Page) error {
		for _, r := range slices.Backward(matching(page.Runs, filter)) {
			newest := span.Of(r)
			newest.From = newest.To - min(newest.Len(), most)
			chosen = append(chosen, newest)
			most -= newest.Len()
			if most == 0 {
				return errEnough
			}
		}
		return nil
	})
	if err != nil && !errors.Is(err, errEnough) {
		return nil, err
	}
	return span.Collect(chosen), nil
}

// An explainer says why ready jobs wait, if no live boss could ever run them.
type explainer struct {
	service *Service
	asked   bool
	bosses  []*pb.Abilities
}

// explain returns the runs, split where only some of their jobs have an obstacle.
func (e *explainer) explain(ctx context.Context, runs []*pb.Run) (explained []*pb.Run) {
	for _, r := range runs {
		if !Leasable(r) {
			explained = append(explained, r)
			continue
		}
		stuck, obstacle := e.obstacle(ctx, r)
		rest := span.Of(r)
		for _, ids := range stuck {
			if rest.From < ids.From {
				explained = append(explained, span.Cut(r, span.Span{From: rest.From, To: ids.From}))
			}
			waiting := span.Cut(r, ids)
			waiting.Obstacle = []byte(obstacle)
			explained = append(explained, waiting)
			rest.From = ids.To
		}
		if rest.Len() > 0 {
			explained = append(explained, part(r, rest))
		}
	}
	return explained
}

// obstacle returns the jobs of a run that no boss could run, and why.
func (e *explainer) obstacle(ctx context.Context, r *pb.Run) (stuck span.Set, why string) {
	if !e.asked {
		e.asked = true
		e.bosses = e.service.bosses(ctx)
	}
	if len(e.bosses) == 0 {
		return nil, ""
	}
	stuck = span.Set{span.Of(r)}
	for _, abilities := range e.bosses {
		stuck = stuck.Minus(Feasible(r, abilities))
	}
	if len(stuck) == 0 {
		return nil, ""
	}
	if slices.ContainsFunc(e.bosses, func(a *pb.Abilities) bool { return missingTask(r, a) == "" }) {
		return stuck, "no boss has the CPUs, memory and GPUs that it needs"
	}
	if len(r.Spec.Steps) > 1 && len(e.bosses) > 1 {
		return stuck, "no boss has the tasks of all its steps"
	}
	return stuck, fmt.Sprintf("no boss has the task %q", missingTask(r, e.bosses[0]))
}

// bosses returns the abilities of the live bosses that have workers, or none if any
// of those is unknown.
func (s *Service) bosses(ctx context.Context) (all []*pb.Abilities) {
	if _, shared := s.backend.(SharedBackend); !shared {
		if own := s.abilities.Load(); own != nil {
			all = append(all, own)
		}
		return all
	}
	summary, _ := s.backend.Summary(ctx) // without it, jobs are listed with no obstacle
	for _, boss := range summary.GetBosses() {
		if boss.Workers == 0 {
			continue
		}
		if boss.Abilities == nil {
			return nil
		}
		all = append(all, boss.Abilities)
	}
	return all
}
