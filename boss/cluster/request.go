package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"
)

const retryPause = 50 * time.Millisecond

// The server's error codes for which its client library has no name.
const (
	codeAccountFull  = 10002
	codeNoPeers      = 10005
	codeUnavailable  = 10008
	codeNotLeader    = 10009
	codeServerFull   = 10023
	codeNoStorage    = 10047
	codeNotClustered = 10074
	codeStoreFailed  = 10077
	codeOffline      = 10118
	codeSwamped      = 10167
)

func hasCode(err error, codes ...jetstream.ErrorCode) bool {
	var refusal *jetstream.APIError
	return errors.As(err, &refusal) && slices.Contains(codes, refusal.ErrorCode)
}

// passing reports whether an error says nothing about the request itself.
func passing(err error) bool {
	if refusal := new(jetstream.APIError); errors.As(err, &refusal) {
		return hasCode(err, codeUnavailable, codeOffline, codeNotLeader, codeSwamped, codeNoPeers)
	}
	return !errors.Is(err, nats.ErrMaxPayload) && !errors.Is(err, nats.ErrConnectionClosed)
}

// persist repeats a request that is safe to repeat, for as long as NATS is away or
// has no leader, within reason.
func persist[T any](ctx context.Context, q *queue, request func(context.Context) (T, error)) (T, error) {
	for limit := time.Now().Add(q.patience()); ; {
		attempt, cancel := q.bound(ctx, q.requestTime())
		answer, err := request(attempt)
		cancel()
		if err == nil || !passing(err) {
			return answer, err
		}
		if time.Now().After(limit) || q.ctx.Err() != nil || sleep(ctx, retryPause) != nil {
			if errors.Is(err, nats.ErrReconnectBufExceeded) {
				err = errors.New("no server can be reached")
			}
			return answer, fmt.Errorf("gave up waiting for NATS: %w", err)
		}
	}
}

// A message is a record of the stream. It is empty where one has been erased.
type message = jetstream.RawStreamMsg

// last returns the latest message of a subject, or nil. All reads go to the
// stream's leader: a replica or a consumer may lag, and would deny a job that has
// just been accepted.
func (q *queue) last(ctx context.Context, stream jetstream.Stream, subject string) (*message, error) {
	return present(persist(ctx, q, func(ctx context.Context) (*message, error) {
		return stream.GetLastMsgForSubject(ctx, subject)
	}))
}

// next returns the first message of a subject that comes after seq, or nil.
func (q *queue) next(ctx context.Context, subject string, seq uint64) (*message, error) {
	return present(persist(ctx, q, func(ctx context.Context) (*message, error) {
		return q.stream.GetMsg(ctx, seq+1, jetstream.WithGetMsgSubject(subject))
	}))
}

func present(m *message, err error) (*message, error) {
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	}
	return m, err
}

// readAll visits the records of those subjects that have one, in order.
func (q *queue) readAll(ctx context.Context, subjects []string, visit func(*message) error) error {
	const together = 32
	for some := range slices.Chunk(subjects, together) {
		found, errs := make([]*message, len(some)), make([]error, len(some))
		each(len(some), func(i int) { found[i], errs[i] = q.last(ctx, q.stream, some[i]) })
		for i, m := range found {
			if m != nil && len(m.Data) > 0 {
				errs[i] = visit(m)
			} else if m != nil {
				q.noteErased(m)
			}
			if errs[i] != nil {
				return errs[i]
			}
		}
	}
	return nil
}

// each calls fn with the numbers below n, all at once, and waits for them.
func each(n int, fn func(i int)) {
	var calls sync.WaitGroup
	for i := 1; i < n; i++ {
		calls.Go(func() { fn(i) })
	}
	if n > 0 {
		fn(0)
	}
	calls.Wait()
}

// survey returns a stream's state, with the subjects that match a filter, if one is given.
func (q *queue) survey(ctx context.Context, stream jetstream.Stream, filter string) (*jetstream.StreamInfo, []string, error) {
	info, err := persist(ctx, q, func(ctx context.Context) (*jetstream.StreamInfo, error) {
		info, err := stream.Info(ctx, jetstream.WithSubjectFilter(filter))
		if err == nil && info.Cluster != nil && info.Cluster.Leader == "" {
			err = errors.New("the stream has no leader")
		}
		return info, err
	})
	if err != nil {
		return nil, nil, err
	}
	return info, slices.Collect(maps.Keys(info.State.Subjects)), nil
}

func encode(m proto.Message) []byte {
	data, _ := proto.Marshal(m) // it fails only on a task's name that gRPC has let through already
	return data
}

func decode(m *message, into proto.Message) error {
	if err := proto.Unmarshal(m.Data, into); err != nil {
		return damaged(m.Subject)
	}
	return nil
}

var errDamaged = errors.New("is damaged")

func damaged(subject string) error {
	return fmt.Errorf("the record %s in NATS %w", subject, errDamaged)
}
