package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

var errUnread = errors.New("output has expired, after waiting for an hour to be read")

// Attach stores jobs that end with this boss, and follows them.
func (q *queue) Attach(ctx context.Context, request *pb.EnqueueRequest, stored func(span.Span), send func(*pb.FindResponse) error) error {
	request.Spec.Owner, request.Spec.Private = q.id, true
	p, err := q.prepare(ctx, request)
	if err != nil {
		return err
	}
	var c change
	q.enqueue(&c, p)
	ids := fromWire(p.Submission)
	w := q.followers.add(span.Set{ids})
	defer q.followers.remove(w)
	// However long it takes, the caller must learn whether the jobs exist.
	q.start(ctx, &c)
	err = q.await(q.ctx, &c)
	inDoubt := errors.Is(err, errInDoubt)
	if err != nil && !inDoubt {
		return err
	}
	stored(ids)
	f := q.newFinder(&pb.FindRequest{Wait: true, Values: true, Output: true, Live: true}, send)
	f.consume = true
	return f.follow(ctx, w, span.Set{ids}, inDoubt)
}

// erase removes a record that has been read, and its object if it has one. They
// would expire, but could fill the stream before that.
func (q *queue) erase(seq uint64, object string) {
	q.later(func() {
		ctx, cancel := q.bound(q.ctx, time.Minute)
		defer cancel()
		if q.stream.DeleteMsg(ctx, seq) != nil || object == "" {
			return
		}
		if info, _ := q.describeObject(ctx, object); info != nil {
			_ = q.eraseObject(ctx, info)
		}
	})
}
