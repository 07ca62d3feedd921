package cluster

import (
	"context"
	"errors"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
)

// attach stores jobs that end with this boss, and follows them. Nobody else reads their
// results and output, so it deletes those as it goes.
func attach(
	ctx context.Context, submitter *submitter, followers *followers, jobs *queue.Submission, stored func(span.Span), visit func(queue.Page) error,
) error {
	conn := submitter.conn
	for _, section := range jobs.Sections {
		section.Spec.Owner, section.Spec.Private = conn.bossID, true
	}
	d, err := submitter.prepare(ctx, jobs)
	if err != nil {
		return err
	}
	f := followers.add(span.Set{d.ids})
	defer followers.remove(f)
	err = submitter.commit(ctx, d, new(transaction), func(ctx context.Context, t *transaction) error {
		// However long it takes, the caller must learn whether the jobs exist.
		submitter.writer.start(ctx, t)
		return submitter.writer.await(conn.background.ctx, t)
	})
	inDoubt := errors.Is(err, errInDoubt)
	if err != nil && !inDoubt {
		return err
	}
	stored(d.ids)
	p := followers.scanner.newPager(queue.Detail{Values: true, Output: true, Live: true}, visit)
	p.output.consume, f.collected = true, map[*resultBatch]bool{}
	return f.run(ctx, p, inDoubt)
}
