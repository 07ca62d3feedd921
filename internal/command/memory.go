package command

import (
	"sync"
	"time"
)

const memoryInterval = 50 * time.Millisecond

// usage is one process in the system's table.
type usage struct {
	parent, group int
	resident      int64
}

// table lets all of a worker's jobs share one reading of the process table.
var table struct {
	sync.Mutex
	read      time.Time
	processes map[int]usage
}

func recentProcesses() map[int]usage {
	table.Lock()
	defer table.Unlock()
	if time.Since(table.read) > memoryInterval/2 {
		table.processes, table.read = readProcesses(), time.Now()
	}
	return table.processes
}

// outgrows waits until the program and its descendants hold more than limit, or
// until finished is closed, and reports which.
func (p *process) outgrows(limit int64, finished <-chan struct{}) bool {
	ticker := time.NewTicker(memoryInterval)
	defer ticker.Stop()
	for {
		select {
		case <-finished:
			return false
		case <-ticker.C:
		}
		members := family(recentProcesses(), p.pid)
		var resident, proportional int64
		for _, size := range members {
			resident += size
		}
		if resident <= limit {
			continue
		}
		// That sum counts a shared page once for each process. The exact one is slow to take.
		for pid, size := range members {
			proportional += share(pid, size)
		}
		if proportional > limit {
			return true
		}
	}
}

// family returns the resident sizes of leader's group and of all below it.
func family(processes map[int]usage, leader int) map[int]int64 {
	members := map[int]int64{}
	for pid, process := range processes {
		// The table is no snapshot, so a reused pid could make a loop.
		for ancestor, steps := process, 0; ancestor.parent != 0 && steps < len(processes); steps++ {
			if ancestor.group == leader {
				members[pid] = process.resident
				break
			}
			ancestor = processes[ancestor.parent]
		}
	}
	return members
}
