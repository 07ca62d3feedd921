package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/internal/shm"
)

// processes returns the pids of the workers, the boss and the application.
func processes(p *client.Pool) []int {
	stats, err := p.Stats()
	check(err == nil, err)
	var pids []int
	for _, w := range stats.Workers {
		pids = append(pids, w.PID)
	}
	return append(pids, int(field(pids[0], "status", "PPid:")), os.Getpid())
}

// field returns the number after a label in one of a process's files.
func field(pid int, file, label string) float64 {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	_, after, found := strings.Cut(string(text), "\n"+label)
	check(found, err)
	n, err := strconv.ParseFloat(strings.Fields(after)[0], 64)
	check(err == nil, err)
	return n
}

const megabytesPerKiB = 1024 / 1e6

// peakMemory adds up peak resident sizes, so it counts the shared binary each time.
func peakMemory(p *client.Pool) (megabytes float64) {
	for _, pid := range processes(p) {
		megabytes += field(pid, "status", "VmHWM:") * megabytesPerKiB
	}
	return megabytes
}

// sampledPeak returns the most bytes that some processes hold together during some
// work. Their shared memory counts once. So do mapped files, such as their common
// binary, by the process that has the most.
func sampledPeak(pids []int, work func()) (peak float64) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	for last := false; !last; {
		select {
		case <-done:
			last = true
		case <-time.After(2 * time.Millisecond):
		}
		var private, files float64
		for _, pid := range pids {
			private += 1024 * field(pid, "status", "RssAnon:")
			files = max(files, 1024*field(pid, "status", "RssFile:"))
		}
		peak = max(peak, private+files+float64(shm.InUse(pids[0])))
	}
	return peak
}

func idleMemory(p *client.Pool) float64 {
	pid := processes(p)[0]
	return (field(pid, "smaps_rollup", "Private_Dirty:") + field(pid, "smaps_rollup", "Private_Clean:")) * megabytesPerKiB
}

// idleCPU counts the time of every thread of the boss and the workers.
func idleCPU(p *client.Pool) float64 {
	pids := processes(p)[:workers+1]
	used := func() (nanoseconds float64) {
		for _, pid := range pids {
			files, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
			check(len(files) > 0, err)
			for _, file := range files {
				var ran float64
				text, _ := os.ReadFile(file)
				_, err := fmt.Sscan(string(text), &ran)
				check(err == nil, err)
				nanoseconds += ran
			}
		}
		return nanoseconds
	}
	time.Sleep(100 * time.Millisecond)
	before := used()
	time.Sleep(2 * time.Second)
	return (used() - before) / 1e6
}
