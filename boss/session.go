package boss

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync/atomic"

	"github.com/bossworker/bossworker/boss/internal/sched"
	"github.com/bossworker/bossworker/internal/clock"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	// A client's jobs stop starting while it is this many bytes behind.
	maxBacklog = 32 << 20
	// What an item costs in memory besides its payload, roughly.
	itemSize = 128
)

// A session is the boss's side of one client.
type session struct {
	boss      *boss
	out       *wire.Sender[pb.SessionResponse]
	connected atomic.Bool
	gone      chan struct{}
	stalled   atomic.Bool

	// These belong to the scheduler's goroutine.
	client sched.Client
	groups map[uint64]*sched.Group
}

func newSession(b *boss) *session {
	s := &session{boss: b, out: wire.NewSender[pb.SessionResponse](), gone: make(chan struct{}), groups: map[uint64]*sched.Group{}}
	s.client.Sink = s
	return s
}

// Session serves the application that started this boss.
func (b *boss) Session(stream pb.BossService_SessionServer) error {
	s := b.owner
	if s.connected.Swap(true) {
		return errors.New("this boss serves only the application that started it")
	}
	go s.receive(stream)
	go func() { _ = s.out.Run(func(m *pb.SessionResponse) error { return s.transmit(stream, m) }) }()
	<-stream.Context().Done()
	close(s.gone)
	b.events <- b.abort
	return nil
}

func (s *session) transmit(stream pb.BossService_SessionServer, m *pb.SessionResponse) error {
	if s.stalled.Load() {
		s.boss.events <- s.checkBacklog
	}
	m.EpochNs = clock.Epoch()
	return stream.Send(m)
}

func (s *session) receive(stream pb.BossService_SessionServer) {
	b := s.boss
	for {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			b.events <- func() { b.sched.Resize(0) }
		}
		if err != nil {
			return
		}
		b.events <- func() {
			if err := s.handle(request); err != nil {
				b.Log(&pb.Log{Level: int32(slog.LevelError), Event: "bad request", Detail: []byte(err.Error())})
				b.abort()
			}
		}
	}
}

func (s *session) handle(request *pb.SessionRequest) error {
	b := s.boss
	if b.aborted {
		return nil
	}
	for _, open := range request.Opens {
		if len(open.Steps) == 0 || s.groups[open.Group] != nil {
			return fmt.Errorf("group %d has no steps, or is open already", open.Group)
		}
		s.groups[open.Group] = b.sched.Open(&s.client, open)
	}
	for _, jobs := range request.Jobs {
		inputs, err := wire.BatchOf(request.Payloads, jobs.Payload, jobs.Sizes)
		if err != nil || s.groups[jobs.Group] == nil {
			return errors.Join(fmt.Errorf("bad jobs for group %d", jobs.Group), err)
		}
		b.sched.Add(s.groups[jobs.Group], b.nextJob, jobs.Index, inputs)
		b.nextJob += uint64(inputs.Len())
	}
	for _, control := range request.Controls {
		s.control(control)
	}
	for _, credit := range request.Credits {
		if l := b.links[credit.Worker]; l != nil {
			l.out.Add(0, func(m *pb.WorkRequest) { m.Credits = append(m.Credits, credit.Number) })
		}
	}
	if request.Resize > 0 {
		b.sched.Resize(int(request.Resize))
	}
	for range request.Stats {
		b.sched.Settle()
		stats := b.sched.Stats()
		s.send(itemSize, func(m *pb.SessionResponse) { m.Stats = append(m.Stats, stats) })
	}
	return nil
}

func (s *session) control(control *pb.Control) {
	g, scheduler := s.groups[control.Group], s.boss.sched
	if g == nil {
		return
	}
	switch action := control.Action.(type) {
	case *pb.Control_Cancel:
		scheduler.Cancel(g, action.Cancel)
	case *pb.Control_CancelJob:
		scheduler.CancelJob(g, action.CancelJob)
	case *pb.Control_Hold:
		scheduler.Hold(g, action.Hold)
	case *pb.Control_Close:
		scheduler.Close(g)
		delete(s.groups, control.Group)
	}
}

// Deliver queues results for the client.
func (s *session) Deliver(r *pb.Results, outputs []byte) {
	s.send(itemSize+len(outputs)+20*len(r.Sizes)+len(r.Failure.GetMessage())+len(r.Failure.GetReport()), func(m *pb.SessionResponse) {
		r.Payload = wire.Attach(&m.Payloads, outputs)
		m.Results = append(m.Results, r)
	})
}

// Output queues a piece of a job's output for the client.
func (s *session) Output(o *pb.Output, data []byte) {
	s.send(itemSize+len(data), func(m *pb.SessionResponse) {
		o.Payload = wire.Attach(&m.Payloads, data)
		m.Outputs = append(m.Outputs, o)
	})
}

func (s *session) send(size int, fill func(*pb.SessionResponse)) {
	if s.out.Add(size, fill) > maxBacklog {
		s.stalled.Store(true)
		s.checkBacklog()
	}
}

func (s *session) checkBacklog() {
	s.client.Stalled = s.out.Backlog() > maxBacklog
	s.stalled.Store(s.client.Stalled)
}

// end sends the last message. Events go nowhere from now on.
func (s *session) end() {
	s.send(0, func(m *pb.SessionResponse) { m.Ended = true })
	go func() {
		for range s.boss.events {
		}
	}()
}
