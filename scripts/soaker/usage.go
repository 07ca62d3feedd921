package main

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/bossworker/bossworker/test/testproc"
)

// usage is what one process holds. Sizes are in MiB.
type usage struct {
	memory      int // private, since the record is mapped too
	shared      int // in the files of shared memory that it has open
	disk        int // in the other files that it has open, deleted ones included
	descriptors int
}

func (u usage) String() string {
	return fmt.Sprintf("%d MiB of memory, %d shared, %d on disk, %d descriptors", u.memory, u.shared, u.disk, u.descriptors)
}

func (u usage) max(v usage) usage {
	return usage{max(u.memory, v.memory), max(u.shared, v.shared), max(u.disk, v.disk), max(u.descriptors, v.descriptors)}
}

func (u usage) min(v usage) usage {
	return usage{min(u.memory, v.memory), min(u.shared, v.shared), min(u.disk, v.disk), min(u.descriptors, v.descriptors)}
}

func (u usage) plus(v usage) usage {
	return usage{u.memory + v.memory, u.shared + v.shared, u.disk + v.disk, u.descriptors + v.descriptors}
}

func (u usage) exceeds(limit usage) bool { return u.max(limit) != limit }

// bounds returns the least and the most of each quantity.
func bounds(samples []usage) (least, most usage) {
	least = samples[0]
	for _, u := range samples {
		least, most = least.min(u), most.max(u)
	}
	return least, most
}

var recordInode = sync.OnceValue(func() uint64 {
	var stat syscall.Stat_t
	_ = syscall.Stat(os.Getenv(recordVariable), &stat) // the soak has made it
	return stat.Ino
})

func usageOf(pid int) usage {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	var shared, disk int64
	seen := map[uint64]bool{recordInode(): true} // each worker opens that for a moment
	for _, path := range paths {
		var stat syscall.Stat_t
		target, _ := os.Readlink(path)
		if syscall.Stat(path, &stat) != nil || stat.Mode&syscall.S_IFMT != syscall.S_IFREG || seen[stat.Ino] {
			continue
		}
		seen[stat.Ino] = true
		if strings.HasPrefix(target, "/memfd:") {
			shared += stat.Blocks * 512
		} else {
			disk += stat.Blocks * 512
		}
	}
	return usage{statusNumber(pid, "RssAnon") >> 10, int(shared >> 20), int(disk >> 20), len(paths)}
}

// diskUsage returns the MiB that the files below a directory hold.
func diskUsage(dir string) int {
	var size int64
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		if info, err := os.Lstat(path); err == nil { // files come and go
			size += info.Size()
		}
		return nil
	})
	return int(size >> 20)
}

// ceilings are the most that a process may hold at any time, by its role. The application
// is the soak, which also holds all the jobs of six calls.
var ceilings = map[string]usage{
	"application":  {memory: 512, shared: 1024, disk: 64, descriptors: 256},
	"run or map":   {memory: 150, shared: 256, disk: 512, descriptors: 256},
	"boss":         {memory: 512, shared: 1024, disk: 1024, descriptors: 256},
	"NATS servers": {disk: 2048},
	"worker":       {memory: 160, shared: 1024, disk: 64, descriptors: 256},
}

// roleOf returns "" for a process that is not the product's.
func roleOf(pid int) string {
	switch name := status(pid, "Name"); {
	case pid == ownPID:
		return "application"
	case strings.HasPrefix(name, "boss:"):
		return "boss"
	case strings.HasPrefix(name, "worker:"):
		return "worker"
	case name == "bossworker":
		return "run or map"
	default:
		return ""
	}
}

// measureAll holds the soak and each of the product's processes against its ceiling.
func (s *soak) measureAll() {
	for pending := []int{ownPID}; len(pending) > 0; pending = pending[1:] {
		pid := pending[0]
		role := roleOf(pid)
		if role == "" {
			continue
		}
		u := usageOf(pid)
		s.figures.notePeak(role, u)
		s.requireBelowCeiling(role, u)
		if role != "worker" {
			pending = append(pending, children(pid)...)
		}
	}
}

func (k *checker) requireBelowCeiling(role string, u usage) {
	ceiling := ceilings[role]
	ceiling.memory = inThisBuild(ceiling.memory)
	if u.exceeds(ceiling) {
		k.broken(8, "the %s holds %v, where the most is %v", role, u, ceiling)
	}
}

// requireIdleMemory waits until a daemon's boss, whose queue is empty, has given back its
// garbage. What it holds then is live, so this finds a much smaller leak than requireFlat.
func (k *checker) requireIdleMemory(measure func() usage) {
	most := inThisBuild(64)
	if !eventually(k.slack, func() bool { return measure().memory <= most }) {
		k.broken(8, "an idle daemon's boss holds %v, where the most is %d MiB", measure(), most)
	}
}

// inThisBuild raises a limit on memory if the race detector is built in.
func inThisBuild(mebibytes int) int {
	if testproc.RaceDetector() {
		return 10 * mebibytes
	}
	return mebibytes
}

// A history is what some processes held in each idle time, by their names.
type history map[string][]usage

func (h history) add(who string, u usage) { h[who] = append(h[who], u) }

// judgeHistory compares the last third of each process's samples with the first. A leak
// raises the floor, whereas the collector's rhythm only moves the peaks.
func (s *soak) judgeHistory(h history) {
	for _, who := range slices.Sorted(maps.Keys(h)) {
		samples := h[who]
		if third := len(samples) / 3; third >= 2 {
			early, late := samples[:third], samples[len(samples)-third:]
			s.figures.noteGrowth(who, early, late)
			s.requireFlat(who, early, late)
		}
	}
}

func (k *checker) requireFlat(who string, early, late []usage) {
	// A collection's worth, a few large values, a file's step of growth, and a spare worker.
	allowed := usage{memory: 48, shared: 48, disk: 64, descriptors: 8}
	_, highest := bounds(early)
	lowest, _ := bounds(late)
	if lowest.exceeds(highest.plus(allowed)) {
		k.broken(8, "the %s grows: from %q to %q", who, early, late)
	}
}
