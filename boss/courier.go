package boss

import (
	"fmt"
	"time"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/boss/internal/sched"
	"github.com/bossworker/bossworker/internal/span"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// Jobs cannot be held back once they are in the queue. So a group has only as many
// there as it expects to bring back relayBytes, within these bounds.
const (
	relayBytes  = 32 << 20
	leastWindow = 256
	firstWindow = 1 << 10
	mostWindow  = 32 << 10

	// How long a client waits to hear how its cancelled jobs ended.
	stoppingTime = 5 * time.Second
	// Further ahead than this, a time would overflow.
	farthest = 100 * 365 * 24 * time.Hour
)

// A courier is the route of a guest's jobs through a shared queue.
type courier struct {
	*daemon
	shared  queue.SharedQueue
	session *session
	groups  map[uint64]*relayed
	behind  bool

	limited map[*relayed]struct{} // the groups with a Concurrency
	due     map[string]time.Time  // when the next job of a task with a Rate may go
	away    map[string]int        // jobs in the queue, by each task of their steps
}

func newCourier(d *daemon, shared queue.SharedQueue, s *session) *courier {
	return &courier{
		daemon: d, shared: shared, session: s, groups: map[uint64]*relayed{},
		limited: map[*relayed]struct{}{}, away: map[string]int{}, due: map[string]time.Time{},
	}
}

// relayed is one of a courier's groups.
type relayed struct {
	*courier
	key     uint64
	spec    *pb.Spec
	limits  map[string]int // Concurrency, by task
	pacing  bool           // a timer is set for the rates
	hold    uint64
	stop    *pb.Failure // why nothing more starts
	timer   *time.Timer // for the deadline, and then for stoppingTime
	waiting []waiting   // not yet in the queue, in order

	flights                 map[*flight]struct{}
	storing                 bool // a flight has no ids yet
	flying, flyingBytes     int
	returned, returnedBytes int
}

type waiting struct {
	index uint64
	wire.Batch
}

func (r *courier) open(open *pb.Open) error {
	if len(open.Steps) == 0 || r.groups[open.Group] != nil {
		return fmt.Errorf("group %d has no steps, or is open already", open.Group)
	}
	g := &relayed{
		courier: r, key: open.Group, spec: &pb.Spec{Steps: open.Steps, FailFast: open.FailFast},
		hold: sched.NoHold, limits: map[string]int{}, flights: map[*flight]struct{}{},
	}
	r.groups[g.key] = g
	g.noteLimits()
	if why := r.boss.unknown(open.Steps); why != "" {
		g.stop = &pb.Failure{Cause: pb.Cause_CAUSE_UNKNOWN_TASK, Message: []byte(why)}
	} else if left := time.Duration(open.DeadlineNs); left > 0 {
		g.spec.DeadlineNs = time.Now().Add(min(left, farthest)).UnixNano()
		g.after(left, func() { g.cancel(&pb.Failure{Cause: pb.Cause_CAUSE_DEADLINE}) })
	}
	return nil
}

// after replaces the group's timer.
func (g *relayed) after(delay time.Duration, fn func()) {
	g.stopTimer()
	g.timer = time.AfterFunc(delay, func() { g.boss.events <- fn })
}

func (g *relayed) stopTimer() {
	if g.timer != nil {
		g.timer.Stop()
	}
}

func (r *courier) add(group, index uint64, inputs wire.Batch) error {
	g := r.groups[group]
	if g == nil {
		return fmt.Errorf("group %d is not open", group)
	}
	if inputs.Len() > 0 {
		g.waiting = append(g.waiting, waiting{index, inputs})
		// The rest of the client's message should travel along.
		r.boss.settled = append(r.boss.settled, g.advance)
	}
	return nil
}

// advance sends waiting jobs to the queue, or skips them if the group has stopped.
func (g *relayed) advance() {
	if g.stop != nil {
		skipped := g.waiting
		g.waiting = nil
		for _, w := range skipped {
			g.refuse(span.Span{From: w.index, To: w.index + uint64(w.Len())}, pb.Status_STATUS_SKIPPED, g.stop)
		}
	}
	window := g.window()
	// Topping up by little would make many small submissions.
	if len(g.waiting) == 0 || g.storing || g.behind || g.flyingBytes > relayBytes || g.flying > window-window/4 {
		return
	}
	room := g.paced(g.allowed(window - g.flying))
	index, inputs := g.waiting[0].index, new(pb.Values)
	for len(g.waiting) > 0 && len(inputs.Data) < relayBytes/8 {
		next, count := &g.waiting[0], len(inputs.Sizes)
		if next.index != index+uint64(count) || next.index >= g.hold || count >= room {
			break
		}
		n := min(next.Len(), room-count, int(min(g.hold-next.index, mostWindow)))
		cut := next.Cut(n)
		inputs.Sizes, inputs.Data = append(inputs.Sizes, cut.Sizes...), append(inputs.Data, cut.Data...)
		if next.index += uint64(n); next.Len() == 0 {
			*next = waiting{}
			g.waiting = g.waiting[1:]
		}
	}
	if len(inputs.Sizes) > 0 {
		g.spend(len(inputs.Sizes))
		g.launch(index, inputs)
	}
}

func (g *relayed) window() int {
	sharing := 1
	for _, step := range g.spec.Steps {
		sharing = max(sharing, int(min(step.PerWorker, mostWindow)))
	}
	window := firstWindow * sharing
	if g.returned > 0 {
		window = max(min(relayBytes/(g.returnedBytes/g.returned+1), window+2*g.returned), leastWindow*sharing)
	}
	return min(window, mostWindow)
}

// refuse gives jobs a result that no boss has recorded.
func (g *relayed) refuse(positions span.Span, status pb.Status, why *pb.Failure) {
	failure := &pb.Failure{Status: status, Cause: why.Cause, Message: why.Message}
	g.session.Deliver(&pb.Results{Group: g.key, Index: positions.From, Count: uint32(positions.Len()), Failure: failure}, nil)
}

func (r *courier) control(control *pb.Control) {
	g := r.groups[control.Group]
	if g == nil {
		return
	}
	switch action := control.Action.(type) {
	case *pb.Control_Cancel:
		g.cancel(&pb.Failure{Cause: action.Cancel})
	case *pb.Control_CancelJob:
		g.cancelJob(action.CancelJob)
	case *pb.Control_Hold:
		g.hold = action.Hold
		g.resume()
	case *pb.Control_Close:
		g.close()
	}
}

// resume goes on with what the client's being behind has stopped.
func (g *relayed) resume() {
	for f := range g.flights {
		f.resume()
	}
	g.advance()
}

func (g *relayed) cancel(why *pb.Failure) {
	if g.stop != nil {
		return
	}
	g.stop = why
	for f := range g.flights {
		f.cancel(f.left, why.Cause)
	}
	g.resume()
	g.after(stoppingTime, func() {
		g.abandon(&pb.Failure{Cause: why.Cause, Message: []byte("the cluster has not confirmed it, so the job may still be running")})
	})
}

func (g *relayed) cancelJob(index uint64) {
	job, why := span.Span{From: index, To: index + 1}, &pb.Failure{Cause: pb.Cause_CAUSE_CANCEL}
	for f := range g.flights {
		f.cancel(f.left.Within(job), why.Cause)
	}
	for i, w := range g.waiting {
		if index-w.index >= uint64(w.Len()) {
			continue
		}
		rest := g.waiting[i+1:]
		g.waiting = g.waiting[:i:i]
		if before := w.Cut(int(index - w.index)); before.Len() > 0 {
			g.waiting = append(g.waiting, waiting{w.index, before})
		}
		if w.Pop(); w.Len() > 0 {
			g.waiting = append(g.waiting, waiting{index + 1, w.Batch})
		}
		g.waiting = append(g.waiting, rest...)
		g.refuse(job, pb.Status_STATUS_SKIPPED, why)
		if g.spec.FailFast {
			g.cancel(why)
		}
		return
	}
}

// abandon stops waiting for cancelled jobs. It cannot tell which had started.
func (g *relayed) abandon(why *pb.Failure) {
	for f := range g.flights {
		f.giveUp(pb.Status_STATUS_CANCELLED, why)
	}
}

func (g *relayed) close() {
	why := &pb.Failure{Cause: pb.Cause_CAUSE_CLOSED}
	g.cancel(why)
	g.advance()
	g.stopTimer()
	g.abandon(why)
	delete(g.groups, g.key)
	g.boss.settled = append(g.boss.settled, func() {
		if _, was := g.limited[g]; was || len(g.limited) > 0 {
			delete(g.limited, g)
			g.advanceGroups()
		}
	})
}

// The queue takes output off the workers, so no job waits for a client's credit.
func (*courier) credit(*pb.Credit) {}

func (r *courier) stall(behind bool) {
	if was := r.behind; was != behind {
		if r.behind = behind; was {
			for _, g := range r.groups {
				g.resume()
			}
		}
	}
}

// It cannot tell which of them another boss has started.
func (r *courier) queued() int { return r.session.unfinished }

func (r *courier) close() {
	for _, g := range r.groups {
		g.close()
	}
}
