package boss

import (
	"errors"
	"io"
	"log/slog"
	"sync/atomic"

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

// A session is the boss's side of one client: its owner, or a guest of a daemon.
type session struct {
	boss    *boss
	out     *wire.Sender[pb.SessionResponse]
	stalled atomic.Bool

	// These belong to the scheduler's goroutine.
	route      route
	unfinished int // jobs
	ended      bool
}

func newSession(b *boss) *session {
	return &session{boss: b, out: wire.NewSender[pb.SessionResponse]()}
}

// Session serves the application that started this boss.
func (b *boss) Session(stream pb.BossService_SessionServer) error {
	if b.connected.Swap(true) {
		return errors.New("this boss serves only the application that started it")
	}
	go b.owner.receive(stream, b.finish, func(err error) {
		b.log(slog.LevelError, "bad request", err.Error())
		b.abort()
	})
	go func() { _ = b.owner.transmit(stream) }()
	<-stream.Context().Done()
	close(b.ownerGone)
	b.events <- b.abort
	return nil
}

// transmit sends until out is closed or the stream breaks.
func (s *session) transmit(stream pb.BossService_SessionServer) error {
	return s.out.Run(func(m *pb.SessionResponse) error {
		if s.stalled.Load() {
			s.boss.events <- s.checkBacklog
		}
		m.EpochNs = clock.Epoch()
		return stream.Send(m)
	})
}

// receive reads until the stream breaks. It has the scheduler's goroutine call
// finished if the client closes its side, and broken if it breaks the protocol.
func (s *session) receive(stream pb.BossService_SessionServer, finished func(), broken func(error)) {
	for {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			s.boss.events <- finished
		}
		if err != nil {
			return
		}
		s.boss.events <- func() {
			if err := s.handle(request); err != nil {
				broken(err)
			}
		}
	}
}

func (s *session) handle(request *pb.SessionRequest) error {
	b := s.boss
	if b.aborted || s.ended {
		return nil
	}
	for _, open := range request.Opens {
		if err := s.route.open(open); err != nil {
			return err
		}
	}
	for _, jobs := range request.Jobs {
		inputs, err := wire.BatchOf(request.Payloads, jobs.Payload, jobs.Sizes)
		if err == nil {
			s.unfinished += inputs.Len()
			err = s.route.add(jobs.Group, jobs.Index, inputs)
		}
		if err != nil {
			return err
		}
	}
	for _, control := range request.Controls {
		s.route.control(control)
	}
	for _, credit := range request.Credits {
		s.route.credit(credit)
	}
	if request.Resize > 0 && s == b.owner {
		b.config.Workers = request.Resize
		b.resize()
	}
	for range request.Stats {
		b.sched.Settle()
		stats := b.sched.Stats()
		stats.Queued += uint64(s.route.queued())
		s.send(itemSize, func(m *pb.SessionResponse) { m.Stats = append(m.Stats, stats) })
	}
	return nil
}

// Deliver queues results for the client.
func (s *session) Deliver(r *pb.Results, outputs []byte) {
	s.unfinished -= int(r.Count)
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
	if stalled := s.out.Backlog() > maxBacklog; !s.ended {
		s.stalled.Store(stalled)
		s.route.stall(stalled)
	}
}

// end sends the last message.
func (s *session) end() {
	s.ended = true
	s.send(0, func(m *pb.SessionResponse) { m.Ended = true })
	s.out.Close()
}
