package process

import (
	"sync"
	"time"
)

// groupInterval is the time between two looks at a process group.
const groupInterval = 50 * time.Millisecond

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
	if time.Since(table.read) > groupInterval/2 {
		table.processes, table.read = readProcesses(), time.Now()
	}
	return table.processes
}

// GroupOutgrows waits until a process group, with all below it, holds more than limit
// bytes of memory that the system cannot reclaim. It reports false if done is closed first.
func GroupOutgrows(leader int, limit int64, done <-chan struct{}) bool {
	ticker := time.NewTicker(groupInterval)
	defer ticker.Stop()
	for {
		select {
		case <-done:
			return false
		case <-ticker.C:
		}
		if groupExceeds(leader, limit) {
			return true
		}
	}
}

func groupExceeds(leader int, limit int64) bool {
	sizes := members(recentProcesses(), leader)
	var resident, proportional int64
	for _, size := range sizes {
		resident += size
	}
	if resident <= limit {
		return false
	}
	// That sum counts mapped files, and a shared page once for each process.
	// The exact one is slow to take.
	for pid, size := range sizes {
		proportional += proportionalSize(pid, size)
	}
	return proportional > limit
}

// members returns the resident sizes of leader's group and of all below it.
func members(processes map[int]usage, leader int) map[int]int64 {
	found := map[int]int64{}
	for pid, process := range processes {
		// The table is no snapshot, so a reused pid could make a loop.
		for ancestor, steps := process, 0; ancestor.parent != 0 && steps < len(processes); steps++ {
			if ancestor.group == leader {
				found[pid] = process.resident
				break
			}
			ancestor = processes[ancestor.parent]
		}
	}
	return found
}
