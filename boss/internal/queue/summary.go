package queue

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// Summary counts the jobs. A shared backend keeps no counts by label, so for one of those
// it reads the latest jobs.
func (s *Service) Summary(ctx context.Context) (*pb.Summary, error) {
	summary, err := s.backend.Summary(ctx)
	if _, shared := s.backend.(SharedBackend); err != nil || !shared {
		return summary, err
	}
	return summary, s.countLabels(ctx, summary)
}

// countLabels reads the latest jobs first. A status must be quick, so beyond a few
// thousand it goes on only for a moment, and says where it stopped.
func (s *Service) countLabels(ctx context.Context, summary *pb.Summary) error {
	const leastJobs, longest = 2000, 40 * time.Millisecond
	began, jobs := time.Now(), 0
	err := s.backend.Scan(ctx, Query{IDs: span.Set{span.All}, Descending: true}, func(page Page) error {
		for _, r := range slices.Backward(page.Runs) {
			addProgress(summary, r)
			jobs += int(r.Count)
		}
		if len(page.Runs) == 0 || jobs < leastJobs || page.Runs[0].Id == 1 || time.Since(began) < longest {
			return nil
		}
		summary.LabelsFrom = page.Runs[0].Id
		return errEnough
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

func addProgress(summary *pb.Summary, r *pb.Run) {
	label := r.Spec.Label
	at := slices.IndexFunc(summary.Labels, func(p *pb.Progress) bool { return string(p.Label) == string(label) })
	if at < 0 {
		if len(label) == 0 || len(summary.Labels) == LabelsShown {
			return
		}
		at = len(summary.Labels)
		summary.Labels = append(summary.Labels, &pb.Progress{Label: label})
	}
	var counts Counts
	counts.Add(r)
	counts.AddTo(summary.Labels[at])
}
