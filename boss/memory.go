package boss

import (
	"time"

	"github.com/bossworker/bossworker/internal/process"
)

// watchMemory checks a worker against MaxMemory for as long as it has jobs.
func (l *link) watchMemory() {
	b := l.boss
	if b.config.MaxMemory <= 0 || l.watching {
		return
	}
	l.watching = true
	time.AfterFunc(10*process.ResidentInterval, func() {
		size := process.Resident(l.pid)
		b.events <- func() {
			l.watching = false
			if size > b.config.MaxMemory {
				b.sched.OverMemory(l.worker, size)
			}
			if !l.worker.Idle() {
				l.watchMemory()
			}
		}
	})
}
