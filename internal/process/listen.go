package process

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
)

// The longest path that a socket's address holds on every system.
const longestSocket = 103

func checkLength(path string) error {
	if len(path) > longestSocket {
		return fmt.Errorf("the socket %s has a path of %d bytes, and the most is %d; choose a shorter one", path, len(path), longestSocket)
	}
	return nil
}

// Listen makes a daemon's socket, which only its owner can reach. It changes the
// umask for a moment, so nothing else may be making files or processes.
func Listen(path string) (net.Listener, error) {
	if err := checkLength(path); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, fmt.Errorf("making the socket's directory: %w", err)
	}
	if err := RemoveStale(path); err != nil {
		return nil, err
	}
	defer syscall.Umask(syscall.Umask(0o177))
	return net.Listen("unix", path)
}

// RemoveStale removes a socket on which nobody listens. Anything else that is in
// its place is an error.
func RemoveStale(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return fmt.Errorf("%s is in the way of the socket, and is not one", path)
	}
	conn, err := net.Dial("unix", path)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return os.Remove(path)
	}
	if err == nil {
		_ = conn.Close()
		err = fmt.Errorf("another daemon is listening on %s", path)
	}
	return err
}

// Dial connects to a daemon's socket. Jobs carry secrets, so it must be this
// user's own; only root, whom no permission stops, may use another's.
func Dial(path string) (net.Conn, error) {
	if err := checkLength(path); err != nil {
		return nil, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if owner, me := int(info.Sys().(*syscall.Stat_t).Uid), os.Geteuid(); owner != me && me != 0 {
		return nil, fmt.Errorf("the socket %s belongs to another user (%d)", path, owner)
	}
	return net.Dial("unix", path)
}
