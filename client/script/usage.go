package script

import (
	"context"
	"syscall"
	"time"

	"github.com/bossworker/bossworker/client/script/internal/resident"
	"github.com/bossworker/bossworker/internal/clock"
	"github.com/bossworker/bossworker/worker"
)

// A job that takes less time than this is not measured, so that it pays nothing.
const measuredFrom = 5 * time.Millisecond

// A meter tells the pool what a job has used in the program, which the worker's own
// figures leave out. Earlier jobs add no more than measuredFrom to one's CPU time.
type meter struct {
	began, readAt time.Duration
	cpu           time.Duration
}

func (m *meter) begin(p *resident.Process) {
	m.began = clock.Now()
	if m.began-m.readAt >= measuredFrom {
		m.readAt, m.cpu = m.began, p.CPU()
	}
}

func (m *meter) end(ctx context.Context, p *resident.Process) {
	if clock.Now()-m.began < measuredFrom {
		return
	}
	used := syscall.Rusage{Utime: syscall.NsecToTimeval(int64(max(p.CPU()-m.cpu, 0)))}
	setNumber(&used.Maxrss, p.ResidentKiB())
	worker.CountUsage(ctx, &used)
}

// setNumber is for a field whose width depends on the machine.
func setNumber[T int32 | int64](field *T, value int64) { *field = T(value) }
