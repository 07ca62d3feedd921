package process

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/hashicorp/go-plugin"
)

// indirect is the role in the environment of a worker that is started through a
// shell or a wrapper. A worker in another language leaves it there, where whatever
// it starts will find it. The value is part of the worker protocol.
const indirect Role = "guest"

// inheritedRole reads the role from the environment. An indirect one is our worker
// only if it has a worker's descriptors too.
func inheritedRole() Role {
	named := Role(os.Getenv(roleVariable))
	if named != indirect {
		return named
	}
	is := func(fd int, kind uint32) bool {
		var stat syscall.Stat_t
		return syscall.Fstat(fd, &stat) == nil && uint32(stat.Mode)&syscall.S_IFMT == kind //nolint:unconvert // narrower on macOS
	}
	if is(fds.Parent, syscall.S_IFIFO) && is(fds.Handshake, syscall.S_IFIFO) && is(fds.Ledger, syscall.S_IFREG) {
		return Worker
	}
	return Application
}

// splitStdout returns a stdout for a foreign worker. The first line on it that looks
// like a handshake goes to handshakePipe, and all else to our own stdout. It takes
// handshakePipe over, and closes it when the child is done.
func (c *Child) splitStdout(handshakePipe *os.File) (*os.File, error) {
	go func() {
		<-c.done
		_ = handshakePipe.Close()
	}()
	ours, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	go func() {
		defer ours.Close()
		lines, opening := bufio.NewReader(ours), fmt.Appendf(nil, "%d|", plugin.CoreProtocolVersion)
		for {
			line, err := lines.ReadSlice('\n')
			if err == nil && bytes.HasPrefix(line, opening) && bytes.Count(line, []byte("|")) >= 3 {
				if _, err := handshakePipe.Write(line); err == nil {
					break
				}
			}
			_, _ = os.Stdout.Write(line)
			if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
				return
			}
		}
		// Our stdout may have gone, which is no reason to stop reading.
		for buffer := make([]byte, 32<<10); ; {
			n, err := lines.Read(buffer)
			_, _ = os.Stdout.Write(buffer[:n])
			if err != nil {
				return
			}
		}
	}()
	return theirs, nil
}
