package boss

import (
	"log/slog"
	"slices"
	"time"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/boss/internal/sched"
	"github.com/bossworker/bossworker/internal/clock"
	"github.com/bossworker/bossworker/internal/span"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	// The most jobs that are marked for one worker, and so the most for each
	// worker that a kill can leave in doubt.
	maxMarked = 512
	// How often an idempotent job starts again after its boss died, beyond Attempts.
	idempotentReruns = 3
)

// A feed is the scheduler's client for the jobs of the queue. Its exported methods
// are the queue's Holder, and the scheduler's Sink.
type feed struct {
	*daemon
	recorder *recorder

	// The rest belongs to the scheduler's goroutine.
	client      sched.Client
	holdings    map[uint64]*holding // by the key of their group
	lastHolding uint64
	spent       []*holding // with no jobs left, to be closed
	appetite
}

// A holding is a run that the queue has handed over. It is one group, in which a
// job's position is its id.
type holding struct {
	key    uint64
	group  *sched.Group
	left   span.Set // jobs still to be answered for
	starts int      // their mark when they came
	bytes  int
	since  time.Duration
	causes map[uint64]pb.Cause // of jobs that are being cancelled one by one
}

func newFeed(d *daemon) *feed {
	f := &feed{daemon: d, recorder: newRecorder(), holdings: map[uint64]*holding{}}
	f.client = sched.Client{Sink: f, Mark: f.mark, Gate: f.gate, Ahead: func(task string) int {
		if slices.Contains(d.config.OneByOne, task) {
			return 1
		}
		return maxMarked
	}}
	return f
}

func (f *feed) Hold(r *pb.Run) { f.boss.events <- func() { f.hold(r) } }

func (f *feed) Cancel(ids span.Span, cause pb.Cause) {
	f.boss.events <- func() { f.stop(ids, cause, false) }
}

func (f *feed) Revoke(ids span.Span) {
	f.boss.events <- func() { f.stop(ids, pb.Cause_CAUSE_CANCEL, true) }
}

func (f *feed) Log(level slog.Level, event, detail string) {
	f.boss.events <- func() { f.boss.log(level, event, detail) }
}

func (f *feed) hold(r *pb.Run) {
	b, spec, inputs := f.boss, r.Spec, wire.Batch{Sizes: r.Inputs.GetSizes(), Data: r.Inputs.GetData()}
	f.taken.Jobs += uint64(r.Count)
	f.taken.Bytes += uint64(len(inputs.Data))
	open := &pb.Open{Steps: spec.Steps, FailFast: spec.FailFast}
	if spec.DeadlineNs != 0 {
		open.DeadlineNs = spec.DeadlineNs - time.Now().UnixNano()
	}
	switch tasks := b.tasks.Load(); {
	case !mayStart(r):
		failure := &pb.Failure{Status: pb.Status_STATUS_CRASHED, Message: []byte("the boss stopped before it had the job's result, so the job may have run")}
		f.end(&pb.Run{Id: r.Id, Count: r.Count, Step: r.Step, Starts: r.Starts, Outcome: &pb.Outcome{Failure: failure}})
	case spec.DeadlineNs != 0 && open.DeadlineNs <= 0:
		f.end(queue.Stopped(r, pb.Cause_CAUSE_DEADLINE))
	case b.ending || tasks == nil || !tasks.has(spec.Steps[0].Task):
		f.giveBack(span.Of(r))
	default:
		f.lastHolding++
		open.Group = f.lastHolding
		h := &holding{key: open.Group, left: span.Set{span.Of(r)}, starts: int(r.Starts), bytes: len(inputs.Data), since: clock.Now()}
		h.group, f.holdings[h.key] = b.sched.Open(&f.client, open), h
		f.heldJobs += int(r.Count)
		f.heldBytes += h.bytes
		b.sched.Resume(h.group, r.Id, inputs, h.starts)
	}
}

// mayStart reports whether jobs with r's mark may start, from their first step.
func mayStart(r *pb.Run) bool {
	steps := r.Spec.Steps
	if int(r.Step) >= len(steps) || slices.ContainsFunc(steps[:r.Step], func(s *pb.Step) bool { return !s.Idempotent }) {
		return false
	}
	allowed := max(steps[r.Step].Attempts, 1)
	if steps[r.Step].Idempotent {
		allowed += idempotentReruns
	}
	return r.Starts < allowed
}

func (f *feed) stop(ids span.Span, cause pb.Cause, revoked bool) {
	scheduler := f.boss.sched
	for _, h := range f.holdings {
		hit := h.left.Within(ids)
		all := hit.Len() == h.left.Len()
		for _, s := range hit {
			if revoked {
				f.release(h, s)
			}
			for id := s.From; id < s.To && !all; id++ {
				if h.causes == nil {
					h.causes = map[uint64]pb.Cause{}
				}
				h.causes[id] = cause
				scheduler.CancelJob(h.group, id)
			}
		}
		if all {
			scheduler.Cancel(h.group, cause)
		}
	}
	// The next event may be the word that these jobs can be sent.
	scheduler.Settle()
}

// release stops answering for jobs.
func (f *feed) release(h *holding, ids span.Span) {
	f.heldJobs -= int(ids.Len())
	if h.left.Remove(ids); len(h.left) == 0 {
		f.spent = append(f.spent, h)
	}
}

// held returns a group's holding, and those of some of its jobs that are still held.
func (f *feed) held(group, id uint64, count int) (*holding, span.Set) {
	if h := f.holdings[group]; h != nil {
		return h, h.left.Within(span.Span{From: id, To: id + uint64(count)})
	}
	return nil, nil
}

func (f *feed) mark(group, id uint64, count, step, starts int) {
	h, held := f.held(group, id, count)
	for _, s := range held {
		if step > 0 {
			// A chain begins again at its first step, which must not reset the count.
			starts = max(starts, h.starts+1)
		}
		mark := &pb.Run{Id: s.From, Count: uint32(s.Len()), Step: uint32(step), Starts: uint32(starts)}
		f.recorder.Add(0, func(r *record) { r.Marks = append(r.Marks, mark) })
	}
}

func (f *feed) gate(_, _ uint64, _ int, proceed func()) {
	f.recorder.Add(0, func(r *record) { r.then = append(r.then, proceed) })
}

func (f *feed) Output(o *pb.Output, data []byte) {
	if _, held := f.held(o.Group, o.Index, 1); len(held) == 0 {
		return
	}
	f.recorder.Add(len(data), func(r *record) {
		if o.Credit != nil {
			r.then = append(r.then, func() { f.boss.credit(o.Credit) })
		} else {
			r.Output = append(r.Output, &pb.Piece{Id: o.Index, Attempt: o.Attempt, Stderr: o.Stderr, Data: data})
		}
	})
}

func (f *feed) Deliver(r *pb.Results, outputs []byte) {
	h, held := f.held(r.Group, r.Index, int(r.Count))
	if len(held) == 0 {
		return
	}
	outcome := &pb.Outcome{Failure: r.Failure, StartsNs: slices.Clone(r.StartsNs), DurationsNs: r.DurationsNs, Slot: r.Slot}
	if len(r.Sizes) > 0 {
		outcome.Outputs = &pb.Values{Sizes: r.Sizes, Data: outputs}
	}
	for i, epoch := 0, clock.Epoch(); i < len(r.StartsNs); i++ {
		outcome.StartsNs[i] += epoch
	}
	cause := r.Failure.GetCause()
	if given, ok := h.causes[r.Index]; ok && cause == pb.Cause_CAUSE_CANCEL {
		r.Failure.Cause = given
	}
	f.noteQuick(r.DurationsNs)
	result := &pb.Run{Id: r.Index, Count: r.Count, Step: r.Step, Starts: r.Attempts, Outcome: outcome}
	for _, s := range held {
		// Trouble with this boss is no verdict on a job. Its mark tells the next what to do.
		if f.release(h, s); cause == pb.Cause_CAUSE_CLOSED || cause == pb.Cause_CAUSE_NO_WORKERS {
			f.giveBack(s)
		} else {
			f.end(span.Cut(result, s))
		}
	}
}

func (f *feed) end(result *pb.Run) {
	o := result.Outcome
	f.count(&pb.Results{Count: result.Count, Failure: o.Failure, DurationsNs: o.DurationsNs})
	f.recorder.Add(len(o.Outputs.GetData()), func(r *record) { r.Results = append(r.Results, result) })
}

func (f *feed) giveBack(ids span.Span) {
	f.recorder.Add(0, func(r *record) { r.Returned = append(r.Returned, ids) })
}
