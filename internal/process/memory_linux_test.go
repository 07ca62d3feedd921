package process

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestResidentCountsOnlyWhatCannotBeReclaimed(t *testing.T) {
	const size = 64 << 20
	file, err := os.Create(filepath.Join(t.TempDir(), "model"))
	if err == nil {
		err = file.Truncate(size)
	}
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	for name, c := range map[string]struct {
		fd, protection, flags int
		counts                bool
	}{
		"a file, read-only": {int(file.Fd()), unix.PROT_READ, unix.MAP_SHARED, false},
		"a file, changed":   {int(file.Fd()), unix.PROT_READ | unix.PROT_WRITE, unix.MAP_PRIVATE, true},
		"private memory":    {-1, unix.PROT_READ | unix.PROT_WRITE, unix.MAP_PRIVATE | unix.MAP_ANON, true},
		"shared memory":     {-1, unix.PROT_READ | unix.PROT_WRITE, unix.MAP_SHARED | unix.MAP_ANON, true},
	} {
		before := Resident(os.Getpid())
		mapping, err := unix.Mmap(c.fd, 0, size, c.protection, c.flags|unix.MAP_POPULATE)
		if err != nil {
			t.Fatal(err)
		}
		alone, inGroup := Resident(os.Getpid())-before, proportionalSize(os.Getpid(), 0)-before
		if (alone > size/2) != c.counts || (inGroup > size/2) != c.counts {
			t.Errorf("%s: 64 MiB count as %d bytes, and in a group as %d", name, alone, inGroup)
		}
		if err := unix.Munmap(mapping); err != nil {
			t.Fatal(err)
		}
	}
}
