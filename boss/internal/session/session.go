// Package session is the boss's side of one client's stream. It passes the client's
// requests to the scheduler, and queues the answers.
package session

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/boss/internal/loop"
	"github.com/bossworker/bossworker/boss/internal/sched"
	"github.com/bossworker/bossworker/internal/attrs"
	"github.com/bossworker/bossworker/internal/clock"
	"github.com/bossworker/bossworker/internal/shm"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	// A client's jobs stop starting while it is this many bytes behind.
	maxBacklog = 32 << 20
	// A client that has closed its side cannot say that it has retained its last
	// results. It waits for them for much less than this.
	lastResultsKept = 5 * time.Second
	// ItemSize is roughly what an item of a message costs in memory, besides its payload.
	ItemSize = 128
)

// A Host decides what differs between the application that started the boss and a
// client that has dialed it. It is called on the loop's goroutine.
type Host interface {
	// Configure takes in a request's resize and reload, if the client may set them.
	Configure(*pb.SessionRequest)
	// Credit says that the client has read all output up to the one with this credit.
	Credit(*pb.Credit)
	// Leave says that the client has closed its side, or how it broke the protocol.
	Leave(error)
}

// A Session serves one client. Transmit, Receive and Send may be called from any
// goroutine. All else belongs to the loop.
type Session struct {
	// Client stands for the session in the scheduler. Its Sink is the session, unless
	// the host puts something in between.
	Client sched.Client

	loop   *loop.Loop
	host   Host
	out    *wire.Sender[pb.SessionResponse]
	behind atomic.Bool
	loans  shm.Loans // results in shared memory that the client has not yet retained

	groups       map[uint64]*sched.Group
	unfinished   int
	closed       bool
	sharesMemory bool // the client can read references
}

// New returns a session that has no stream yet.
func New(l *loop.Loop, host Host) *Session {
	s := &Session{loop: l, host: host, out: wire.NewSender[pb.SessionResponse](), groups: map[uint64]*sched.Group{}}
	s.Client.Sink = s
	return s
}

// Group returns an open group, or nil.
func (s *Session) Group(id uint64) *sched.Group { return s.groups[id] }

// Unfinished counts the client's jobs that have no result.
func (s *Session) Unfinished() int { return s.unfinished }

// Transmit sends until the session has ended or the stream breaks.
func (s *Session) Transmit(stream pb.BossService_SessionServer) error {
	return s.out.Run(func(m *pb.SessionResponse) error {
		if s.behind.Load() {
			s.loop.Post(backlogShrank{s})
		}
		// A forwarded job may run on another machine.
		if m.Ready != nil && !m.Ready.Cluster {
			m.Ready.SharedMemory = shm.Address()
		}
		m.EpochNs = clock.Epoch()
		return stream.Send(m)
	})
}

// Receive reads until the client closes its side or the stream breaks.
func (s *Session) Receive(stream pb.BossService_SessionServer) {
	for {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			s.loop.Post(clientFinished{s})
			time.AfterFunc(lastResultsKept, s.loans.Close)
			return
		}
		if err != nil {
			s.loans.Close()
			return
		}
		s.loans.Settle(request.Retained)
		s.loop.Post(requestReceived{s, request})
	}
}

func (s *Session) handle(request *pb.SessionRequest) error {
	scheduler := s.loop.Scheduler
	s.sharesMemory = s.sharesMemory || request.SharedMemory
	if len(request.Retained) > 0 {
		s.checkBacklog()
	}
	for _, open := range request.Opens {
		if len(open.Steps) == 0 || s.groups[open.Group] != nil {
			return fmt.Errorf("group %d has no steps, or is open already", open.Group)
		}
		s.groups[open.Group] = scheduler.Open(&s.Client, open)
	}
	for _, jobs := range request.Jobs {
		if err := s.add(jobs, request.Payloads); err != nil {
			return err
		}
	}
	sortCancels(request.Controls)
	for _, control := range request.Controls {
		s.control(control)
	}
	for _, credit := range request.Credits {
		s.host.Credit(credit)
	}
	s.host.Configure(request)
	if request.Suspension != pb.Suspension_SUSPENSION_UNSPECIFIED {
		scheduler.Suspend(&s.Client, request.Suspension == pb.Suspension_SUSPENSION_SUSPEND)
	}
	for range request.Stats {
		scheduler.Schedule()
		stats := scheduler.Stats()
		// There is no telling which of the forwarded jobs another boss has started.
		stats.Queued += uint64(s.Client.Forwarded())
		s.Send(ItemSize, func(m *pb.SessionResponse) { m.Stats = append(m.Stats, stats) })
	}
	return nil
}

func (s *Session) add(jobs *pb.Jobs, payloads [][]byte) error {
	inputs, err := wire.BatchOf(payloads, jobs.Payload, jobs.Sizes)
	if err != nil {
		return err
	}
	g := s.groups[jobs.Group]
	if g == nil {
		return fmt.Errorf("group %d is not open", jobs.Group)
	}
	if !attrs.Valid(jobs.Attributes, inputs.Len()) {
		return errors.New("some jobs' attributes do not match their number")
	}
	if err := s.retain(inputs); err != nil {
		return err
	}
	added := sched.Jobs{Index: jobs.Index, Inputs: inputs, Attributes: jobs.Attributes}
	if len(jobs.Attributes.GetNotBeforeNs()) > 0 {
		added.Epoch = clock.Epoch()
	}
	s.unfinished += inputs.Len()
	s.loop.Scheduler.Add(g, added)
	return nil
}

// sortCancels puts controls that all cancel single jobs into the order of those jobs.
// They came together, so their order means nothing, and the boss and the client both
// find neighbouring jobs much sooner than scattered ones.
func sortCancels(controls []*pb.Control) {
	for _, control := range controls {
		if _, cancelsJob := control.Action.(*pb.Control_CancelJob); !cancelsJob {
			return
		}
	}
	slices.SortFunc(controls, func(a, b *pb.Control) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.GetCancelJob(), b.GetCancelJob()))
	})
}

func (s *Session) control(control *pb.Control) {
	g, scheduler := s.groups[control.Group], s.loop.Scheduler
	if g == nil {
		return
	}
	switch action := control.Action.(type) {
	case *pb.Control_Cancel:
		scheduler.Cancel(g, action.Cancel)
	case *pb.Control_CancelJob:
		scheduler.CancelJob(g, action.CancelJob, &pb.Failure{Cause: pb.Cause_CAUSE_CANCEL})
	case *pb.Control_Hold:
		scheduler.PauseFrom(g, action.Hold)
	case *pb.Control_Close:
		scheduler.Close(g)
		delete(s.groups, control.Group)
	}
}

// Deliver queues results for the client.
func (s *Session) Deliver(r *pb.Results, outputs []byte) {
	s.unfinished -= int(r.Count)
	if !s.sharesMemory {
		outputs = Inline(r, outputs)
	}
	s.loans.Add(outputs)
	size := ItemSize + len(outputs) + 20*len(r.Sizes) + len(r.Failure.GetMessage()) + len(r.Failure.GetReport())
	s.sendCounted(size, func(m *pb.SessionResponse) {
		r.Payload = wire.Attach(&m.Payloads, outputs)
		m.Results = append(m.Results, r)
	})
}

// Output queues a piece of a job's output for the client.
func (s *Session) Output(o *pb.Output, data []byte) {
	s.sendCounted(ItemSize+len(data), func(m *pb.SessionResponse) {
		if !s.sharesMemory || !joinLast(m, o, data) {
			o.Payload = wire.Attach(&m.Payloads, slices.Clip(data))
			m.Outputs = append(m.Outputs, o)
		}
	})
}

// joinLast adds a small piece to the message's last output, if they are alike. A client
// that shares memory is recent enough to take such a run apart.
func joinLast(m *pb.SessionResponse, o *pb.Output, data []byte) bool {
	const smallPiece, fullRun = 1 << 10, 32 << 10
	if len(m.Outputs) == 0 || len(data) > smallPiece || o.Credit != nil {
		return false
	}
	last := m.Outputs[len(m.Outputs)-1]
	joined, offset := &m.Payloads[last.Payload], o.Index-last.Index
	alike := last.Group == o.Group && last.Attempt == o.Attempt && last.Stderr == o.Stderr && last.Credit == nil
	if !alike || offset > math.MaxUint32 || len(*joined) >= fullRun {
		return false
	}
	if len(last.Sizes) == 0 {
		last.Sizes, last.Offsets = []uint32{uint32(len(*joined))}, []uint32{0}
	}
	last.Sizes = append(last.Sizes, uint32(len(data)))
	last.Offsets = append(last.Offsets, uint32(offset))
	*joined = append(*joined, data...)
	return true
}

// Backlog returns how many bytes wait to be sent.
func (s *Session) Backlog() int { return s.out.Backlog() }

// Send lets fill put an item of about the given size into the next message. It
// returns how many bytes are now waiting to be sent.
func (s *Session) Send(size int, fill func(*pb.SessionResponse)) (backlog int) {
	return s.out.Add(size, fill)
}

// sendCounted is Send for what the client's own jobs cause, so that starting no
// more of them bounds the backlog.
func (s *Session) sendCounted(size int, fill func(*pb.SessionResponse)) {
	if s.Send(size, fill)+s.loans.Bytes() > maxBacklog {
		// Set first, so that Transmit cannot empty the backlog without telling the loop.
		s.behind.Store(true)
		s.checkBacklog()
	}
}

func (s *Session) checkBacklog() {
	s.Client.Behind = s.out.Backlog()+s.loans.Bytes() > maxBacklog
	s.behind.Store(s.Client.Behind)
}

// Close ends all the client's jobs with CAUSE_CLOSED, and ignores its later requests.
func (s *Session) Close() {
	s.closed = true
	for _, g := range s.groups {
		s.loop.Scheduler.Close(g)
	}
	clear(s.groups)
	s.loop.Scheduler.Schedule()
}

// End sends the last message.
func (s *Session) End() {
	s.Send(0, func(m *pb.SessionResponse) { m.Ended = true })
	s.out.Close()
}
