package queue

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A Service checks clients' requests about the queue, and answers them from a
// backend. Its errors carry gRPC codes. It is safe for concurrent use.
type Service struct {
	backend   Backend
	admit     func(*pb.Section) error
	abilities atomic.Pointer[pb.Abilities]
}

// NewService returns the service of a backend. Admit is the boss's own check of each
// section of a submission, such as for tasks that it lacks. Its error is passed on as it is.
func NewService(backend Backend, admit func(*pb.Section) error) *Service {
	return &Service{backend: backend, admit: admit}
}

// SetAbilities tells the service what this boss can run, so that Find can say why a job waits.
func (s *Service) SetAbilities(abilities *pb.Abilities) { s.abilities.Store(abilities) }

// Enqueue stores all of a request's jobs or none.
func (s *Service) Enqueue(ctx context.Context, request *pb.EnqueueRequest) (*pb.EnqueueResponse, error) {
	submission, err := NewSubmission(request, time.Now())
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	if submission.Count == 0 {
		// A client asks in this way whether the task is known.
		return new(pb.EnqueueResponse), s.admit(&pb.Section{Spec: request.Spec})
	}
	for _, section := range submission.Sections {
		section.Spec.Owner = 0
		if err := s.admit(section); err != nil {
			return nil, err
		}
	}
	if err := s.checkExist(ctx, submission.after.Or(submission.afterEnd)); err != nil {
		return nil, err
	}
	return s.backend.Put(ctx, submission)
}

// Attach runs a connected client's jobs through a [SharedBackend]. Once it has called
// stored, it sends their output as it comes, and their results.
func (s *Service) Attach(ctx context.Context, request *pb.EnqueueRequest, stored func(span.Span), send func(*pb.FindResponse) error) error {
	shared, ok := s.backend.(SharedBackend)
	if !ok {
		return errors.New("only a shared queue takes the jobs of connected clients")
	}
	submission, err := NewSubmission(request, time.Now())
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	a := newAnswer(Detail{Values: true, Output: true, Live: true}, send)
	return shared.Attach(ctx, submission, stored, func(page Page) error { return a.sendPage(ctx, page) })
}

// requested returns the set of some spans from a client, or of all ids if there are
// none. It fails if the queue lacks any of the jobs named.
func (s *Service) requested(ctx context.Context, spans []*pb.Span) (span.Set, error) {
	if len(spans) == 0 {
		return span.Set{span.All}, nil
	}
	ids := span.FromWire(spans)
	if len(ids) == 0 {
		return nil, status.Error(codes.InvalidArgument, "the spans of ids are empty")
	}
	return ids, s.checkExist(ctx, ids)
}

func (s *Service) checkExist(ctx context.Context, ids span.Set) error {
	missing, err := missingJobs(ctx, s.backend, ids)
	if err == nil && len(missing) > 0 {
		return status.Errorf(codes.NotFound, "job %d was never submitted, or its result has expired or was removed", missing[0].From)
	}
	return err
}

// missingJobs returns those of ids that a backend does not have.
func missingJobs(ctx context.Context, backend Backend, ids span.Set) (span.Set, error) {
	var found span.Set
	err := eachRun(ctx, backend, Query{IDs: ids}, func(r *pb.Run) { found.Add(span.Of(r)) })
	return ids.Minus(found), err
}

// eachRun visits the jobs that match a query, in order.
func eachRun(ctx context.Context, backend Backend, query Query, visit func(*pb.Run)) error {
	if len(query.IDs) == 0 {
		return nil
	}
	return backend.Scan(ctx, query, func(page Page) error {
		for _, r := range matching(page.Runs, query.Filter) {
			visit(r)
		}
		return nil
	})
}
