package client

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"

	"github.com/bossworker/bossworker/internal/process"
	"github.com/bossworker/bossworker/internal/shm"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// runStream carries the pool's one stream, and ends the pool when that ends.
func (p *Pool) runStream(conn *grpc.ClientConn, stream pb.BossService_SessionClient) {
	go func() {
		if p.out.Run(stream.Send) == nil {
			_ = stream.CloseSend() // a broken stream is noticed below
		}
	}()
	clean, err := p.receiveAll(stream)
	ending := p.boss.lost(clean)
	_ = conn.Close()
	p.out.Close()
	p.loans.Close()
	p.arena.TrimLater()
	p.arena.Close()

	p.mu.Lock()
	defer p.mu.Unlock()
	p.config.shared.Close()
	p.err = ErrClosed
	left := StatusSkipped
	switch {
	case clean && p.closing.Err() != nil:
	case clean:
		p.err = fmt.Errorf("%w: the daemon has stopped", ErrClosed)
	case p.forced:
		left = StatusCancelled
	case errors.Is(err, wire.ErrMalformed):
		left, p.err = StatusCrashed, bossError(fmt.Sprintf("the boss was killed: %v", err))
	default:
		left, p.err = StatusCrashed, bossError(ending)
	}
	p.refuse(p.err)
	for _, g := range p.groups {
		g.abandon(localError(left, g.name(), p.err))
	}
	p.reportStart(p.err)
	close(p.done)
}

// A bossError says that a pool ended because its boss died.
type bossError string

func (e bossError) Error() string   { return string(e) }
func (e bossError) Unwrap() []error { return []error{ErrClosed, ErrCrashed} }

// reportStart tells Start, if that is still waiting, how it went.
func (p *Pool) reportStart(err error) {
	select {
	case p.ready <- err:
	default:
	}
}

// receiveAll takes in the boss's messages, and reports whether it heard the last.
func (p *Pool) receiveAll(stream pb.BossService_SessionClient) (clean bool, err error) {
	for {
		response, err := stream.Recv()
		if err != nil {
			return false, err
		}
		passOnRaces(response.Logs)
		p.receiveNews(response)
		p.exchangeReferences(response)
		if err := p.receive(response); err != nil || response.Ended {
			return err == nil, err
		}
	}
}

// passOnRaces fails a test under -race whose handler had a data race, whether or
// not the test looks at that job's error.
func passOnRaces(entries []*pb.Log) {
	for _, e := range entries {
		if bytes.Contains(e.Detail, []byte("WARNING: DATA RACE")) {
			process.ReportRace()
		}
	}
}

// exchangeReferences joins the boss's shared memory, lets go of the inputs that the
// boss has retained there, and retains the results.
func (p *Pool) exchangeReferences(response *pb.SessionResponse) {
	if address := response.Ready.GetSharedMemory(); address != nil {
		p.arena, _ = shm.Join(address) // without it, large values travel in messages
		if p.arena != nil {
			p.out.Add(0, func(m *pb.SessionRequest) { m.SharedMemory = true })
		}
	}
	p.loans.Settle(response.Retained)
	for _, r := range response.Results {
		output, _ := wire.Payload(response.Payloads, r.Payload) // receive checks it
		if !shm.IsReference(output) {
			continue
		}
		// If this fails, so does the decoding, and that tells the job's caller.
		if id, err := shm.Receive(output); err == nil {
			p.out.Add(8, func(m *pb.SessionRequest) { m.Retained = append(m.Retained, id) })
		}
	}
}

func (p *Pool) receive(response *pb.SessionResponse) error {
	p.boss.track(response.Born, response.Dead)
	p.mu.Lock()
	defer p.mu.Unlock()
	if ready := response.Ready; ready != nil {
		if p.dialed() {
			p.workers, p.config.Timeout, p.config.MaxQueued = max(int(ready.Workers), 1), time.Duration(ready.TimeoutNs), int(ready.MaxQueued)
			p.queue.outdated = !ready.ExtendedQueue
		}
		p.inCluster = ready.Cluster
		p.reportStart(startError(ready.Failure))
	}
	for _, o := range response.Outputs {
		data, err := wire.Payload(response.Payloads, o.Payload)
		if len(o.Sizes) > 0 {
			_, err = wire.BatchOf(response.Payloads, o.Payload, o.Sizes)
		}
		if err != nil || p.groups[o.Group] == nil || len(o.Sizes) != len(o.Offsets) {
			return wire.ErrMalformed
		}
		p.groups[o.Group].receiveOutput(o, data)
	}
	for _, r := range response.Results {
		outputs, err := wire.BatchOf(response.Payloads, r.Payload, r.Sizes)
		if err != nil || p.groups[r.Group] == nil {
			return wire.ErrMalformed
		}
		if err := p.groups[r.Group].receiveResults(r, outputs, response.EpochNs); err != nil {
			return err
		}
	}
	for _, stats := range response.Stats {
		p.stats[0] <- stats
		p.stats = p.stats[1:]
	}
	return nil
}

func startError(f *pb.Failure) error {
	if f == nil {
		return nil
	}
	if f.Cause == pb.Cause_CAUSE_CLOSED {
		return errors.New(string(f.Message))
	}
	e := remoteError(f, "a worker did not start", 0, nil)
	e.Status = StatusFailed
	return e
}
