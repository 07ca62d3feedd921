package client

import (
	"context"
	"errors"
	"math"
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

// A Selection names the enqueued jobs that a control applies to. Its zero value
// names none. An unknown id is an error, and then nothing is changed.
type Selection struct {
	// IDs, unless empty, are the only jobs to look at.
	IDs    []JobID
	Filter Filter
	// All selects every job, if there are no IDs and no Filter.
	All bool
	// DryRun changes nothing, and reports what would change.
	DryRun bool
}

// A Change says what a control has done. It is durable, and in a cluster it holds
// on every boss.
type Change struct {
	// Unchanged are the selected jobs that the control does not apply to.
	Changed, Unchanged []JobID
}

// Cancel is [Pool.CancelJobs] by id.
func (p *Pool) Cancel(ctx context.Context, ids ...JobID) error {
	if p.queue == nil {
		return ErrNoQueue
	}
	_, err := p.queue.service.Cancel(ctx, &pb.CancelRequest{Ids: spansOf(ids)})
	return queueError(ctx, err)
}

// CancelJobs ends unfinished jobs, and returns once their results are recorded.
func (p *Pool) CancelJobs(ctx context.Context, s Selection) (Change, error) {
	return p.controlJobs(ctx, &s, &pb.ControlRequest{Action: pb.Action_ACTION_CANCEL})
}

// PauseJobs keeps unfinished jobs from starting. An attempt that is running goes on.
func (p *Pool) PauseJobs(ctx context.Context, s Selection) (Change, error) {
	return p.controlJobs(ctx, &s, &pb.ControlRequest{Action: pb.Action_ACTION_PAUSE})
}

// ResumeJobs undoes [Pool.PauseJobs].
func (p *Pool) ResumeJobs(ctx context.Context, s Selection) (Change, error) {
	return p.controlJobs(ctx, &s, &pb.ControlRequest{Action: pb.Action_ACTION_RESUME})
}

// PrioritizeJobs gives unfinished jobs a new priority.
func (p *Pool) PrioritizeJobs(ctx context.Context, s Selection, priority int) (Change, error) {
	return p.controlJobs(ctx, &s, &pb.ControlRequest{Action: pb.Action_ACTION_PRIORITIZE, Priority: int64(priority)})
}

// RetryJobs runs finished jobs again, with their ids, inputs and options, together
// with the dependents that were skipped for them. Their results and output are
// deleted. The jobs that had a [Filing].Secret get this one, which may be nil only
// if none had. If any input was private, nothing is retried.
func (p *Pool) RetryJobs(ctx context.Context, s Selection, secret any) (Change, error) {
	encoded, err := encodeSecret(secret)
	if err != nil {
		return Change{}, err
	}
	return p.controlJobs(ctx, &s, &pb.ControlRequest{Action: pb.Action_ACTION_RETRY, Secret: encoded})
}

// RemoveJobs deletes jobs with their output and key. It leaves those that are
// running, and cancels the other unfinished ones first.
func (p *Pool) RemoveJobs(ctx context.Context, s Selection) (Change, error) {
	return p.controlJobs(ctx, &s, &pb.ControlRequest{Action: pb.Action_ACTION_REMOVE})
}

func (p *Pool) controlJobs(ctx context.Context, s *Selection, request *pb.ControlRequest) (Change, error) {
	if p.queue == nil {
		return Change{}, ErrNoQueue
	}
	request.Ids, request.Filter = spansOf(s.IDs), s.Filter.wire()
	request.All, request.DryRun = s.All, s.DryRun
	response, err := p.queue.service.Control(ctx, request)
	change := Change{Changed: idsOf(response.GetChanged(), math.MaxInt), Unchanged: idsOf(response.GetUnchanged(), math.MaxInt)}
	return change, queueError(ctx, err)
}

// PauseQueue keeps all enqueued jobs from starting, on every boss and across restarts.
// Running jobs finish, and submissions are still accepted.
func (p *Pool) PauseQueue(ctx context.Context) error { return p.setPaused(ctx, true) }

// ResumeQueue undoes [Pool.PauseQueue]. Jobs that were paused one by one stay so.
func (p *Pool) ResumeQueue(ctx context.Context) error { return p.setPaused(ctx, false) }

func (p *Pool) setPaused(ctx context.Context, paused bool) error {
	if p.queue == nil {
		return ErrNoQueue
	}
	_, err := p.queue.service.SetPaused(ctx, &pb.SetPausedRequest{Paused: paused})
	return queueError(ctx, err)
}

// ResizeDaemon sets the number of the daemon's workers, until it is restarted. Those
// that are no longer needed finish their running jobs first. In a cluster it changes
// only the boss that the pool is connected to, and that may have 0.
func (p *Pool) ResizeDaemon(ctx context.Context, workers int) error {
	if p.queue == nil {
		return ErrNoQueue
	}
	if err := checkSize(workers); err != nil && (workers != 0 || !p.inCluster) {
		return err
	}
	_, err := p.queue.service.Resize(ctx, &pb.ResizeRequest{Workers: uint32(workers)})
	return queueError(ctx, err)
}

// StopDaemon has the daemon finish its running jobs and exit, and waits for that. Its
// queue is kept. Unless drain is 0, jobs that run for longer than that are killed.
func (p *Pool) StopDaemon(ctx context.Context, drain time.Duration) error {
	if p.queue == nil {
		return ErrNoQueue
	}
	_, err := p.queue.service.Stop(ctx, &pb.StopRequest{DrainNs: int64(drain)})
	err = queueError(ctx, err)
	if err != nil && !errors.Is(err, ErrClosed) { // an idle daemon may be gone before its answer is
		return err
	}
	select {
	case <-p.done:
		return nil
	case <-ctx.Done():
		return contextError(ctx)
	}
}
