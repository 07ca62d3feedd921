package worker

import (
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/internal/ledger"
	"github.com/bossworker/bossworker/internal/shm"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// A little output waits this long for its job's result to take it along. A message
// of its own would cost a quick command a fifth of its time.
const outputHold = longestHold

// A worker waits for the boss while this many bytes of its results are not yet retained.
const maxLent = 32 << 20

// A reporter gets records to the boss so that a crash loses none. Send only
// queues, so each is first written to the ledger, or else waited for.
type reporter struct {
	mu        sync.Mutex
	stream    pb.WorkerService_WorkServer
	outbox    *ledger.Writer
	arena     *shm.Arena
	loans     shm.Loans // results that the boss has not yet retained
	confirmed chan struct{}
	wanted    chan struct{} // a flush
	later     *time.Timer   // a flush, if armed
	armed     bool
	first     firstOutput
	logged    int // bytes of log records since the boss last confirmed any
}

func newReporter(stream pb.WorkerService_WorkServer, outbox *ledger.Writer, arena *shm.Arena) *reporter {
	r := &reporter{stream: stream, outbox: outbox, arena: arena, confirmed: make(chan struct{}, 1), wanted: make(chan struct{}, 1)}
	r.later = time.AfterFunc(outputHold, r.flush)
	r.later.Stop()
	go func() {
		for range r.wanted {
			r.flush()
		}
	}()
	return r
}

// result records the end of a job. Under failFast, a failure returns only when
// the boss has taken back the jobs behind it.
func (r *reporter) result(record *ledger.Record, failure *pb.Failure, failFast bool) (waited bool, backlog int) {
	if failure != nil {
		record.Failure, _ = proto.Marshal(failure) // it has no field that can be invalid
		record.Failure = r.shorten(record.Failure)
	}
	r.loans.Add(record.Body)
	if len(record.Failure)+len(record.Body) > ledger.MaxRecord {
		shm.Release(record.Failure)
		response := &pb.WorkResponse{Confirm: true}
		response.Reports = []*pb.Report{{
			Number: record.Number, Failure: failure, StartNs: int64(record.Start), DurationNs: int64(record.Duration),
			Payload: wire.Attach(&response.Payloads, record.Body),
		}}
		r.send(response)
		return true, 0
	}
	waited, backlog = r.record(record)
	switch {
	case failure != nil && failFast:
		r.send(&pb.WorkResponse{Confirm: true})
	case shm.IsReference(record.Body) || shm.IsReference(record.Failure):
		// The boss must hear of large results at once, to stop a flood of them in time.
		r.send(&pb.WorkResponse{Confirm: r.loans.Bytes() > maxLent})
	default:
		return waited, backlog
	}
	return true, 0
}

// shorten moves an encoded failure to shared memory if, beside an output, it might not
// fit in a record.
func (r *reporter) shorten(failure []byte) []byte {
	if len(failure) <= ledger.MaxRecord-shm.Threshold || r.arena == nil {
		return failure
	}
	reference, err := r.arena.Pack(nil, shm.Value{Pieces: [][]byte{failure}})
	if err != nil {
		return failure
	}
	r.loans.Add(reference)
	return reference
}

// log sends a log record to the pool's owner.
func (r *reporter) log(body []byte) {
	if len(body) > ledger.MaxRecord {
		r.send(&pb.WorkResponse{Records: [][]byte{body}, Confirm: true})
		return
	}
	r.record(&ledger.Record{Kind: ledger.Log, Body: body})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.logged += len(body)
	if r.logged < outputWindow {
		r.armLocked()
		return
	}
	// The boss answers late while the application's logger is behind.
	r.logged = 0
	r.sendLocked(&pb.WorkResponse{Confirm: true})
}

// record writes to the outbox, waiting for the boss if that is full.
func (r *reporter) record(record *ledger.Record) (waited bool, backlog int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for !r.outbox.Append(record) {
		r.sendLocked(&pb.WorkResponse{Confirm: true})
		waited = true
	}
	return waited, r.outbox.Backlog()
}

// flushSoon has the outbox sent, together with whatever joins it meanwhile.
func (r *reporter) flushSoon() { notify(r.wanted) }

// flushLater has the outbox sent within outputHold.
func (r *reporter) flushLater() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.armLocked()
}

func (r *reporter) armLocked() {
	if !r.armed && r.outbox.Backlog() > 0 {
		r.armed = true
		r.later.Reset(outputHold)
	}
}

func (r *reporter) flush() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.armed || r.outbox.Backlog() > 0 {
		r.sendLocked(new(pb.WorkResponse))
	}
}

// send sends a response, after the outbox, and waits if it asks to be confirmed.
func (r *reporter) send(response *pb.WorkResponse) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sendLocked(response)
}

func (r *reporter) sendLocked(response *pb.WorkResponse) {
	if r.armed {
		r.armed = false
		r.later.Stop()
	}
	if position, records := r.outbox.Unsent(); len(records) > 0 {
		response.Outbox = &pb.Outbox{Position: position, Payload: wire.Attach(&response.Payloads, records)}
	}
	// Without its stream a worker is about to be killed, or to find its boss gone.
	_ = r.stream.Send(response)
	if response.Confirm {
		<-r.confirmed
	}
}
