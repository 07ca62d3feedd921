package boss

import (
	"time"

	"github.com/bossworker/bossworker/internal/process"
)

// watchMemory checks a worker against MaxMemory for as long as it has jobs.
func (c *connection) watchMemory() {
	if c.config.MaxMemory <= 0 || c.watching {
		return
	}
	c.watching = true
	time.AfterFunc(10*process.ResidentInterval, func() { c.boss.loop.Post(memoryMeasured{c, process.Resident(c.pid)}) })
}

func (c *connection) checkMemory(size int64) {
	c.watching = false
	if size > c.config.MaxMemory {
		c.boss.sched.OverMemory(c.worker, size)
	}
	if !c.worker.Idle() {
		c.watchMemory()
	}
}
