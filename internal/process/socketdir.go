package process

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
)

// A socket's path must fit in 104 bytes, and the names below the base take at most 72.
const longestBase = 31

// On a disk, making and removing a socket's directories is a tenth of a start.
const memoryBase = "/dev/shm"

func socketBases() []string {
	bases := []string{memoryBase, "/tmp", "/var/tmp"}
	// The handshake is one line, with bars between its fields.
	if preferred := os.Getenv("TMPDIR"); preferred != "" && len(preferred) <= longestBase && !strings.ContainsAny(preferred, "|\n") {
		return append([]string{preferred}, bases...)
	}
	return bases
}

func socketPrefix(pool Mark) string { return "bossworker-" + path.Base(string(pool)) + "-" }

// makeSocketDir makes a private directory, which lasts only until the child that
// listens there has been reached.
func (s *Spec) makeSocketDir() (string, error) {
	var failures []error
	for _, base := range socketBases() {
		if base == memoryBase && len(s.Wrap) > 0 && base != os.Getenv("TMPDIR") {
			continue // most sandboxes have a /dev of their own
		}
		dir, err := os.MkdirTemp(base, socketPrefix(s.Pool))
		if err == nil {
			return dir, nil
		}
		failures = append(failures, err)
	}
	return "", fmt.Errorf("no directory can hold a socket; set TMPDIR to a short, writable one: %w", errors.Join(failures...))
}

// removeSocketDir removes what it can by name, since walking a directory takes
// descriptors, and there may be none to spare.
func removeSocketDir(socket, inner, dir string) {
	if filepath.Dir(socket) == dir { // a foreign worker may listen where it likes
		_ = os.Remove(socket)
	}
	_ = syscall.Rmdir(inner)
	if syscall.Rmdir(dir) != nil {
		_ = os.RemoveAll(dir)
	}
}

// RemoveSockets removes the directories of a pool whose boss, or application, was
// killed while it started a child.
func RemoveSockets(pool Mark) {
	for _, base := range socketBases() {
		entries, _ := os.ReadDir(base)
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name(), socketPrefix(pool)) {
				_ = os.RemoveAll(filepath.Join(base, entry.Name()))
			}
		}
	}
}
