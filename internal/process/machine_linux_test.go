package process

import (
	"testing"
	"testing/fstest"
)

func TestMachineMemoryHeedsAContainersLimit(t *testing.T) {
	const mib = 1 << 20
	for name, c := range map[string]struct {
		files            map[string]string
		total, available int64
	}{
		"no limit": {map[string]string{"proc/self/cgroup": "0::/a\n", "sys/fs/cgroup/a/memory.max": "max\n"}, 1000, 600},
		"version 2, on a parent": {map[string]string{
			"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/memory.max": "104857600\n", "sys/fs/cgroup/a/memory.current": "52428800\n",
			"sys/fs/cgroup/a/memory.stat": "anon 1\ninactive_file 10485760\nactive_file 1048576\n",
		}, 100, 61},
		"version 1, mounted at its own group": {map[string]string{
			"proc/self/cgroup": "5:cpu:/x\n4:memory:/docker/x\n", "sys/fs/cgroup/memory/memory.limit_in_bytes": "209715200\n",
			"sys/fs/cgroup/memory/memory.usage_in_bytes": "104857600\n", "sys/fs/cgroup/memory/memory.stat": "total_inactive_file 1048576\n",
		}, 200, 101},
	} {
		root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal: 1024000 kB\nMemAvailable:  614400 kB\n")}}
		for path, text := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if total, available := machineMemory(root); total != c.total*mib || available != c.available*mib {
			t.Errorf("%s: got %d and %d MiB, want %d and %d", name, total/mib, available/mib, c.total, c.available)
		}
	}
}
