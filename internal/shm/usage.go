package shm

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// InUse returns how much memory the arenas that a process has open take.
// It is 0 on systems that have none.
func InUse(pid int) (size int64) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	seen := map[uint64]bool{}
	for _, path := range paths {
		var stat syscall.Stat_t
		target, _ := os.Readlink(path)
		if strings.HasPrefix(target, "/memfd:"+fileName) && syscall.Stat(path, &stat) == nil && !seen[stat.Ino] {
			seen[stat.Ino] = true
			size += stat.Blocks * 512
		}
	}
	return size
}
