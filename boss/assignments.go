package boss

import (
	"bytes"
	"slices"

	"github.com/bossworker/bossworker/internal/shm"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// Inputs above this size are not copied in order to join two assignments.
const largestJoined = 1 << 10

// addAssignment puts an assignment into a message. Each retried job has a history of its
// own, and so comes alone. Consecutive ones are joined again here, which makes a burst
// of retries much cheaper to send.
func addAssignment(m *pb.WorkRequest, a *pb.Assignment, inputs []byte) {
	if len(m.Assignments) > 0 && len(inputs) <= largestJoined && !shm.IsReference(inputs) {
		last := m.Assignments[len(m.Assignments)-1]
		payload := &m.Payloads[last.Payload]
		if continues(last, a) && len(*payload) <= len(last.Sizes)*largestJoined && !shm.IsReference(*payload) {
			last.Sizes = append(last.Sizes, a.Sizes...)
			*payload = append(*payload, inputs...)
			return
		}
	}
	// The scheduler still uses both slices, so an append must copy them.
	a.Sizes = slices.Clip(a.Sizes)
	a.Payload = wire.Attach(&m.Payloads, slices.Clip(inputs))
	m.Assignments = append(m.Assignments, a)
}

// continues reports whether b is retries that follow a's jobs, and are like them in all else.
func continues(a, b *pb.Assignment) bool {
	jobs := uint64(len(a.Sizes))
	return b.Attempt > 1 && a.Number+jobs == b.Number && a.Id+jobs == b.Id &&
		a.Task == b.Task && a.Attempt == b.Attempt && a.Slot == b.Slot && a.FailFast == b.FailFast &&
		a.TimeoutNs == b.TimeoutNs && a.StallTimeoutNs == b.StallTimeoutNs && a.DeadlineNs == b.DeadlineNs &&
		bytes.Equal(a.Carrier, b.Carrier) && !a.Shared && !b.Shared && len(a.Slots)+len(b.Slots)+len(a.Gpus)+len(b.Gpus) == 0
}
