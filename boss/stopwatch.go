package boss

import (
	"time"

	"github.com/bossworker/bossworker/internal/clock"
	pb "github.com/bossworker/bossworker/proto"
)

// A stopwatch times the jobs of a worker without a ledger, whose clock need not
// be ours. It is nil for the others.
type stopwatch map[uint64]time.Duration

func (s stopwatch) start(number uint64) {
	if s != nil {
		s[number] = clock.Now()
	}
}

func (s stopwatch) stop(reports []*pb.Report) {
	if s == nil {
		return
	}
	for _, r := range reports {
		r.StartNs, r.DurationNs = int64(s[r.Number]), int64(clock.Now()-s[r.Number])
		delete(s, r.Number)
	}
}
