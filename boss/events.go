package boss

import (
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

// ownerLost says that the application has died, or has cut its connection.
type ownerLost struct{ boss *boss }

func (e ownerLost) Handle() { e.boss.Abort() }

// workerResponded is a message from a worker.
type workerResponded struct {
	worker   *connection
	response *pb.WorkResponse
}

func (e workerResponded) Handle() { e.worker.handle(e.response) }

// confirmationDue says that the scheduler has acted on all that a worker has sent.
type confirmationDue struct{ worker *connection }

// A worker that logs waits while the owner is this many bytes behind.
const maxLogBacklog = 16 << 20

func (e confirmationDue) Handle() {
	if b := e.worker.boss; e.worker.logged && b.owner.Backlog() > maxLogBacklog {
		b.loop.PostAfter(10*time.Millisecond, e)
		return
	}
	e.worker.logged = false
	e.worker.out.Add(0, func(m *pb.WorkRequest) { m.Confirmed = true })
}

// memoryMeasured is a worker's size in bytes.
type memoryMeasured struct {
	worker *connection
	size   int64
}

func (e memoryMeasured) Handle() { e.worker.checkMemory(e.size) }

// workerExited says that a worker is dead with all that it started, or could not
// be started. It is the last event about that worker's jobs.
type workerExited struct {
	worker *connection
	death  *pb.Failure
}

func (e workerExited) Handle() { e.worker.reap(e.death) }
