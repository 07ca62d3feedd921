package cluster

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// So many batches are changed at a time, which lets their transactions travel together.
const concurrentUpdates = 256

// An updater changes unfinished jobs wherever they are, be they claimed or not. It
// follows those that move meanwhile. It has no state of its own.
type updater struct {
	conn    *connection
	index   *index
	editor  *editor
	writer  *writer
	leases  *leases
	notices *notices
	stager  *stager
}

// update gives an event to jobs, and returns those that it changed.
func (u *updater) update(ctx context.Context, ids span.Set, event queue.Event) (span.Set, error) {
	var mu sync.Mutex
	var changed []span.Span
	var claimed []*batch
	members := u.index.members()
	err := u.each(ctx, ids, func(b *batch, targets span.Set) (span.Set, error) {
		held, err := members.heldFor(ctx, b)
		if err != nil {
			return nil, err
		}
		e, done, rest := b.revise(held > 0, targets, event)
		if e == nil {
			return rest, nil
		}
		next, err := u.editor.commit(ctx, e, u.writer.commitSoon)
		if err != nil {
			return nil, err
		}
		mu.Lock()
		defer mu.Unlock()
		changed = append(changed, done...)
		if next != nil && next.data.Holder != 0 {
			claimed = append(claimed, next)
		}
		return rest, nil
	})
	// The holders hear last, or a cancel would free their workers for jobs that it has yet to reach.
	var held []span.Span
	for _, b := range claimed {
		u.leases.notify(b)
		held = append(held, b.ids()...)
	}
	if len(held) > 0 {
		u.notices.announceChange(span.Collect(held))
	}
	return span.Collect(changed), err
}

// each calls change, concurrently, for every batch that has some of ids, with those.
// Change returns the ones that it has not come to, and is called for them again, as it
// is for all after a conflict.
func (u *updater) each(ctx context.Context, ids span.Set, change func(b *batch, targets span.Set) (span.Set, error)) error {
	for yield := 10 * time.Millisecond; len(ids) > 0; {
		round := updateRound{slots: make(chan struct{}, concurrentUpdates)}
		seen := map[*batch]bool{}
		promoted := map[string]bool{}
		err := u.index.walk(ctx, ids, walkOptions{}, func(jobs []located) error {
			for _, job := range jobs {
				b := job.pending
				if seen[b] {
					continue
				}
				seen[b] = true
				targets := b.ids().And(ids)
				switch {
				case !isStaged(b.subject):
					round.start(targets, func() (span.Set, error) { return change(b, targets) })
				case promoted[b.subject]:
					round.start(targets, func() (span.Set, error) { return targets, nil })
				default:
					promoted[b.subject] = true
					round.start(targets, func() (span.Set, error) { return targets, u.stager.promoteStored(ctx, b.subject) })
				}
			}
			return nil
		})
		round.calls.Wait()
		if err := cmp.Or(err, round.err); err != nil {
			return err
		}
		if len(round.contended) > 0 {
			yield = min(2*yield, maxYield)
			u.notices.askToYield(span.Collect(round.contended), yield)
		}
		ids = span.Collect(append(round.again, round.contended...))
	}
	return nil
}

// An updateRound is one pass over the batches of some jobs.
type updateRound struct {
	slots chan struct{}
	calls sync.WaitGroup

	mu               sync.Mutex
	again, contended []span.Span
	err              error
}

func (r *updateRound) start(targets span.Set, change func() (span.Set, error)) {
	r.slots <- struct{}{}
	r.calls.Go(func() {
		rest, err := change()
		<-r.slots
		r.mu.Lock()
		defer r.mu.Unlock()
		if errors.Is(err, stream.ErrConflict) {
			r.contended = append(r.contended, targets...)
			return
		}
		r.again = append(r.again, rest...)
		r.err = cmp.Or(r.err, err)
	})
}

// awaitRecall returns when none of some paused jobs can start: each is running, or no
// live boss holds it.
func (u *updater) awaitRecall(ctx context.Context, ids span.Set) error {
	for pause := time.Millisecond; len(ids) > 0; pause = min(2*pause, maxYield) {
		var unstarted span.Set
		members := u.index.members()
		err := u.index.walk(ctx, ids, walkOptions{}, func(jobs []located) error {
			for _, job := range jobs {
				if !job.run.Leased || queue.StateOf(job.run) != pb.State_STATE_PAUSED {
					continue
				}
				held, err := members.heldFor(ctx, job.pending)
				if err != nil {
					return err
				}
				if held > 0 {
					unstarted.Add(span.Of(job.run))
				}
			}
			return nil
		})
		if err != nil || len(unstarted) == 0 {
			return err
		}
		if err := stream.Sleep(ctx, pause); err != nil {
			return err
		}
		ids = unstarted
	}
	return nil
}
