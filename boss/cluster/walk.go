package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// found is a run of jobs, with the record that has it: a part, or else an ending.
type found struct {
	run    *pb.Run
	part   *part
	ending *ending
}

// walking is how to walk.
type walking struct {
	endings    bool // are read too
	descending bool
	firstStep  uint64 // how many ids to look at first, if descending; 0 for a block
}

// errEnough ends a walk early, and without an error.
var errEnough = errors.New("enough")

// walk visits the jobs among ids, each once, a block at a time and in order within it.
//
// Bosses move jobs meanwhile, but only one way: from a wide part to another or to
// a narrow one, and from there to an ending. Reading in that order misses none.
func (q *queue) walk(ctx context.Context, ids span.Set, how walking, visit func([]found) error) error {
	ids = ids.Within(span.Span{To: 2 * firstOwnedID})
	wides, err := q.partsUnder(ctx, q.prefix+partKind+"."+wide+".>", ids)
	if err != nil {
		return err
	}
	if ids, err = q.narrow(ctx, ids, wides, how); err != nil {
		return err
	}
	for step := cmp.Or(how.firstStep, blockSize); len(ids) > 0; step = blockSize {
		window := blockOf(ids[0].From)
		if top := hull(ids).To; how.descending {
			window = span.Span{From: max(blockOf(top-1).From, top-min(top, step)), To: top}
		}
		jobs, err := q.block(ctx, ids.Within(window), wides, how.endings)
		if ids.Remove(window); err == nil && len(jobs) > 0 {
			err = visit(jobs)
		}
		if errors.Is(err, errEnough) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}

// narrow returns a copy of ids. It leaves out those that no record is about, if
// listing all records is less work than asking about each block.
func (q *queue) narrow(ctx context.Context, ids span.Set, wides []*part, how walking) (span.Set, error) {
	const recordsPerRequest = 200
	blocks := ids.Len()/blockSize + uint64(len(ids))
	if blocks < 4 || blocks < q.stream.CachedInfo().State.NumSubjects/recordsPerRequest {
		return slices.Clone(ids), nil
	}
	var known []span.Span
	for _, p := range wides {
		known = append(known, idsOf(p.Runs)...)
	}
	kinds := []string{partKind}
	if how.endings {
		kinds = append(kinds, endingKind)
	}
	for _, kind := range kinds {
		_, subjects, err := q.survey(ctx, q.stream, q.prefix+kind+".>")
		if err != nil {
			return nil, err
		}
		for _, subject := range subjects {
			known = append(known, spanIn(subject))
		}
	}
	slices.SortFunc(known, func(a, b span.Span) int { return cmp.Compare(a.From, b.From) })
	var set span.Set
	for _, s := range known {
		set.Add(s)
	}
	return common(ids, set), nil
}

// block returns the jobs among some ids of one block.
func (q *queue) block(ctx context.Context, ids span.Set, wides []*part, endings bool) (jobs []found, err error) {
	add := func(runs []*pb.Run, from found) {
		for _, r := range runs {
			for _, s := range ids.Within(span.Of(r)) {
				from.run = span.Cut(r, s)
				jobs = append(jobs, from)
				ids.Remove(s)
			}
		}
	}
	addParts := func(parts []*part) {
		for _, p := range parts {
			add(p.Runs, found{part: p})
		}
	}
	block := blockOf(ids[0].From)
	if addParts(wides); len(ids) > 0 {
		parts, err := q.partsUnder(ctx, q.place(partKind, block)+">", ids)
		if addParts(parts); err != nil {
			return nil, err
		}
	}
	if endings && len(ids) > 0 {
		var subjects []string
		if subjects, err = q.subjectsAbout(ctx, q.place(endingKind, block)+">", ids); err != nil {
			return nil, err
		}
		size := 0
		err = q.readAll(ctx, subjects, func(m *message) error {
			e, err := endingOf(m)
			if err != nil {
				return err
			}
			if size += len(m.Data); size > 8<<20 {
				e.Ending, e.partial = outline(e.Ending), true
			}
			add(e.Runs, found{ending: e})
			return nil
		})
	}
	slices.SortFunc(jobs, func(a, b found) int { return cmp.Compare(a.run.Id, b.run.Id) })
	return jobs, err
}

// subjectsAbout lists the subjects under a filter that name some of the ids.
func (q *queue) subjectsAbout(ctx context.Context, filter string, ids span.Set) ([]string, error) {
	_, subjects, err := q.survey(ctx, q.stream, filter)
	return slices.DeleteFunc(subjects, func(subject string) bool { return len(ids.Within(spanIn(subject))) == 0 }), err
}

// partsUnder returns the parts under a filter that have some of the ids, the
// latest first. Any other of the ids is not there, and never will be.
func (q *queue) partsUnder(ctx context.Context, filter string, ids span.Set) (parts []*part, err error) {
	ids = slices.Clone(ids)
	// A part may be divided between the listing and the reading.
	for read := map[string]bool{}; len(ids) > 0 && err == nil; {
		var subjects []string
		subjects, err = q.subjectsAbout(ctx, filter, ids)
		if subjects = slices.DeleteFunc(subjects, func(subject string) bool { return read[subject] }); len(subjects) == 0 {
			break
		}
		for _, subject := range subjects {
			read[subject] = true
		}
		err = q.readAll(ctx, subjects, func(m *message) error {
			p, err := partOf(m)
			if err != nil {
				return err
			}
			parts = append(parts, p)
			for _, r := range p.Runs {
				ids.Remove(span.Of(r))
			}
			return nil
		})
	}
	slices.SortFunc(parts, func(a, b *part) int { return cmp.Compare(b.seq, a.seq) })
	return parts, err
}

// exist reports whether any of the jobs is unfinished or, with endings, has a result.
func (q *queue) exist(ctx context.Context, ids span.Span, endings bool) (exist bool, err error) {
	err = q.walk(ctx, span.Set{ids}, walking{endings: endings, descending: true}, func([]found) error {
		exist = true
		return errEnough
	})
	return exist, err
}

// numbered returns the ids that have been given to jobs without an owner.
func (q *queue) numbered(ctx context.Context) (ids span.Set, err error) {
	m, err := q.last(ctx, q.counter, q.counters+"durable")
	if m == nil {
		return nil, err
	}
	var counter struct {
		Value uint64 `json:"val,string"`
	}
	if json.Unmarshal(m.Data, &counter) != nil {
		return nil, damaged(m.Subject)
	}
	ids.Add(span.Span{From: 1, To: counter.Value + 1})
	return ids, nil
}
