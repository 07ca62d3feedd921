package worker

import (
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/internal/ledger"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// A little output waits this long for its job's result to take it along. A message
// of its own would cost a quick command a fifth of its time.
const outputHold = longestHold

// A reporter gets records to the boss so that a crash loses none. Send only
// queues, so each is first written to the ledger, or else waited for.
type reporter struct {
	mu        sync.Mutex
	stream    pb.WorkerService_WorkServer
	outbox    *ledger.Writer
	confirmed chan struct{}
	wanted    chan struct{} // a flush
	later     *time.Timer   // a flush, if armed
	armed     bool
}

func newReporter(stream pb.WorkerService_WorkServer, outbox *ledger.Writer) *reporter {
	r := &reporter{stream: stream, outbox: outbox, confirmed: make(chan struct{}, 1), wanted: make(chan struct{}, 1)}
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
	}
	if len(record.Failure)+len(record.Body) > ledger.MaxRecord {
		response := &pb.WorkResponse{Confirm: true}
		response.Reports = []*pb.Report{{
			Number: record.Number, Failure: failure, StartNs: int64(record.Start), DurationNs: int64(record.Duration),
			Payload: wire.Attach(&response.Payloads, record.Body),
		}}
		r.send(response)
		return true, 0
	}
	waited, backlog = r.record(record)
	if failure != nil && failFast {
		r.send(&pb.WorkResponse{Confirm: true})
		return true, 0
	}
	return waited, backlog
}

// log sends a log record to the pool's owner.
func (r *reporter) log(body []byte) {
	if len(body) > ledger.MaxRecord {
		r.send(&pb.WorkResponse{Records: [][]byte{body}, Confirm: true})
		return
	}
	r.record(&ledger.Record{Kind: ledger.Log, Body: body})
	r.flushLater()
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
func (r *reporter) flushSoon() { nudge(r.wanted) }

// flushLater has the outbox sent within outputHold.
func (r *reporter) flushLater() {
	r.mu.Lock()
	defer r.mu.Unlock()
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
	// Without its stream a worker is about to be killed, or to lose its lifeline.
	_ = r.stream.Send(response)
	if response.Confirm {
		<-r.confirmed
	}
}
