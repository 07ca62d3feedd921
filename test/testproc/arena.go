package testproc

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// ArenaBytes returns how much memory the shared files for large values that a process
// has open take. It is 0 on systems that have none.
func ArenaBytes(pid int) (size int64) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	seen := map[uint64]bool{}
	for _, path := range paths {
		var stat syscall.Stat_t
		target, _ := os.Readlink(path)
		if strings.HasPrefix(target, "/memfd:bossworker-values") && syscall.Stat(path, &stat) == nil && !seen[stat.Ino] {
			seen[stat.Ino] = true
			size += stat.Blocks * 512
		}
	}
	return size
}
