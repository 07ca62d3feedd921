package command

import (
	"time"

	system "github.com/bossworker/bossworker/internal/process"
)

// outgrows waits until the program and its descendants hold more than limit, or
// until finished is closed, and reports which.
func (p *process) outgrows(limit int64, finished <-chan struct{}) bool {
	ticker := time.NewTicker(system.GroupInterval)
	defer ticker.Stop()
	for {
		select {
		case <-finished:
			return false
		case <-ticker.C:
		}
		if system.GroupExceeds(p.pid, limit) {
			return true
		}
	}
}
