package process

import (
	"bytes"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
)

// MachineMemory returns how many bytes of memory this process and its descendants could
// have, and how many of them are available now. It heeds the limits of its control
// groups, such as a container's.
func MachineMemory() (total, available int64) { return machineMemory(os.DirFS("/")) }

// cgroupFiles are the names that a version of control groups gives to its figures.
type cgroupFiles struct{ root, limit, usage, reclaimable string }

var (
	cgroupV1 = cgroupFiles{"sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"}
	cgroupV2 = cgroupFiles{"sys/fs/cgroup", "memory.max", "memory.current", ""}
)

func machineMemory(root fs.FS) (total, available int64) {
	info, _ := fs.ReadFile(root, "proc/meminfo")
	info = append([]byte("\n"), info...)
	total, available = sizeField(info, "MemTotal"), sizeField(info, "MemAvailable")
	groups, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 || (fields[1] != "" && !strings.Contains(fields[1], "memory")) {
			continue
		}
		files := cgroupV1
		if fields[1] == "" {
			files = cgroupV2
		}
		// In a container only the top of this path may exist, as its own group.
		for group := path.Clean("/" + fields[2]); ; group = path.Dir(group) {
			if limit, free, limited := files.read(root, group, total); limited {
				total, available = limit, min(available, free)
			}
			if group == "/" {
				break
			}
		}
	}
	return total, available
}

// read returns a group's limit and what is left of it, if that is no more than total.
func (f cgroupFiles) read(root fs.FS, group string, total int64) (limit, free int64, limited bool) {
	file := func(name string) []byte {
		text, _ := fs.ReadFile(root, path.Join(f.root, group, name))
		return text
	}
	number := func(text []byte) int64 {
		line, _, _ := bytes.Cut(text, []byte("\n"))
		n, _ := strconv.ParseInt(string(line), 10, 64) // "max" gives 0
		return n
	}
	limit = number(file(f.limit))
	if limit <= 0 || limit > total {
		return 0, 0, false
	}
	free = limit - number(file(f.usage))
	statistics := append([]byte("\n"), file("memory.stat")...)
	for _, cache := range []string{"inactive_file", "active_file"} {
		_, rest, _ := bytes.Cut(statistics, []byte("\n"+f.reclaimable+cache+" "))
		free += number(rest)
	}
	return limit, max(free, 0), true
}
