package cluster

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// followers are the requests that wait for jobs. The server announces each record,
// which tells them what to read. An announcement may be lost, so now and then they
// also look at everything that they still wait for.
type followers struct {
	mu  sync.Mutex
	all map[*follower]struct{}
}

type follower struct {
	ids  span.Span
	wake chan struct{}

	// Under followers.mu.
	news    map[string]struct{} // subjects
	doubted bool
}

func (s *followers) add(ids span.Set) *follower {
	w := &follower{ids: hull(ids), wake: make(chan struct{}, 1), news: map[string]struct{}{}}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.all == nil {
		s.all = map[*follower]struct{}{}
	}
	s.all[w] = struct{}{}
	return w
}

func (s *followers) remove(w *follower) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.all, w)
}

// rouse has every follower look at everything, after news may have been lost.
func (s *followers) rouse() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for w := range s.all {
		w.doubted = true
		poke(w.wake)
	}
}

func (q *queue) heardOfJobs(m *nats.Msg) {
	const mostNews = 64 << 10
	ids, s := spanIn(m.Subject), &q.followers
	subject := q.prefix + strings.TrimPrefix(m.Subject, q.news)
	s.mu.Lock()
	defer s.mu.Unlock()
	for w := range s.all {
		if w.ids.And(ids).Len() == 0 {
			continue
		}
		if len(w.news) < mostNews {
			w.news[subject] = struct{}{}
		} else {
			w.doubted = true
		}
		poke(w.wake)
	}
}

func (s *followers) takeNews(w *follower) (subjects []string, doubted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	subjects, doubted = slices.Collect(maps.Keys(w.news)), w.doubted
	w.news, w.doubted = map[string]struct{}{}, false
	return subjects, doubted
}

// follow sends each of the jobs when it has ended. It outlasts any outage of NATS.
func (f *finder) follow(ctx context.Context, w *follower, left span.Set, lookFirst bool) error {
	q := f.q
	var sendErr error
	send := f.send
	f.send = func(answer *pb.FindResponse) error {
		sendErr = send(answer)
		return sendErr
	}
	round := time.NewTimer(q.Lease / 6)
	defer round.Stop()
	for look := lookFirst; ; {
		subjects, doubted := q.followers.takeNews(w)
		var err error
		if look || doubted {
			began := time.Now()
			err = f.look(ctx, &left)
			round.Reset(max(q.Lease/6, min(20*time.Since(began), time.Minute)))
		} else {
			err = f.read(ctx, subjects, &left)
		}
		if sendErr == nil {
			_ = f.flush() // it sets sendErr
		}
		switch {
		case sendErr != nil:
			return sendErr
		case err != nil && (!passing(err) || errors.Is(err, errDamaged) || errors.Is(err, errUnread)):
			return err
		case len(left) == 0:
			return nil
		}
		select {
		case <-w.wake:
			look = false
		case <-round.C:
			look = true
		case <-ctx.Done():
			return ctx.Err()
		case <-q.ctx.Done():
			return nats.ErrConnectionClosed
		}
	}
}

// read sends what the announced records have about the jobs that are left.
func (f *finder) read(ctx context.Context, subjects []string, left *span.Set) error {
	var endings []string
	for _, subject := range subjects {
		switch ids := spanIn(subject); {
		case len(left.Within(ids)) == 0:
		case strings.HasPrefix(subject, f.q.prefix+endingKind):
			endings = append(endings, subject)
		case f.Output && f.Live:
			if err := f.addOutput(ctx, ids.From, math.MaxUint64); err != nil {
				return err
			}
		}
	}
	slices.SortFunc(endings, func(a, b string) int { return int(spanIn(a).From - spanIn(b).From) })
	return f.q.readAll(ctx, endings, func(m *message) error {
		e, err := endingOf(m)
		if err != nil {
			return err
		}
		runs, _ := divide(e.Runs, *left)
		for _, r := range runs {
			if err := f.addEnded(ctx, found{run: r, ending: e}, left); err != nil {
				return err
			}
		}
		return nil
	})
}

func (f *finder) addEnded(ctx context.Context, job found, left *span.Set) error {
	// A run may be sent in pieces, and an error leave the rest to another try.
	f.added = left.Remove
	if err := f.add(ctx, job); err != nil {
		return err
	}
	left.Remove(span.Of(job.run))
	if e := job.ending; f.consume && len(common(idsOf(e.Runs), *left)) == 0 {
		f.q.erase(e.seq, e.Object)
	}
	return nil
}

// look sends the jobs that have ended, and forgets those that do not exist. It also
// ends those whose holder died before it could stop them, since no boss may have
// room to draw them.
func (f *finder) look(ctx context.Context, left *span.Set) error {
	q := f.q
	f.bosses = roll{q: q}
	var unfinished span.Set
	var parts []*part
	err := q.walk(ctx, *left, walking{endings: true}, func(jobs []found) error {
		for _, job := range jobs {
			if job.ending != nil {
				if err := f.addEnded(ctx, job, left); err != nil {
					return err
				}
				continue
			}
			unfinished.Add(span.Of(job.run))
			p := job.part
			if len(p.Stops) > 0 && !slices.Contains(parts, p) {
				parts = append(parts, p)
			}
			for id, bytes := range p.Written {
				if f.Output && f.Live && span.Of(job.run).And(one(id)).Len() > 0 {
					if err := f.addOutput(ctx, id, bytes); err != nil {
						return err
					}
				}
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	*left = unfinished
	for _, p := range parts {
		remaining, err := f.bosses.leased(ctx, p)
		if err == nil && remaining == 0 {
			_, err = q.endDue(ctx, p, &f.bosses)
		}
		if err != nil && !errors.Is(err, errConflict) {
			return err
		}
	}
	return nil
}
