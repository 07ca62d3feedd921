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

// guest is the role in the environment of a worker that is another program. One
// in another language leaves it there, where whatever it starts will find it.
const guest Role = "guest"

// inheritedRole reads the role from the environment. A guest is our worker only
// if it has a worker's descriptors too.
func inheritedRole() Role {
	named := Role(os.Getenv(roleVariable))
	if named != guest {
		return named
	}
	is := func(fd int, kind uint32) bool {
		var stat syscall.Stat_t
		return syscall.Fstat(fd, &stat) == nil && uint32(stat.Mode)&syscall.S_IFMT == kind //nolint:unconvert // narrower on macOS
	}
	if is(lifelineFD, syscall.S_IFIFO) && is(handshakeFD, syscall.S_IFIFO) && is(ledgerFD, syscall.S_IFREG) {
		return Worker
	}
	return Application
}

// sift returns a stdout for a guest. The first line on it that looks like a
// handshake goes to greeting, and all else to our own stdout. It takes greeting
// over, and closes it when the child is done.
func (c *Child) sift(greeting *os.File) (*os.File, error) {
	go func() {
		<-c.done
		_ = greeting.Close()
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
				if _, err := greeting.Write(line); err == nil {
					break
				}
			}
			if _, _ = os.Stdout.Write(line); err != nil && !errors.Is(err, bufio.ErrBufferFull) {
				return
			}
		}
		// Our stdout may have gone, which is no reason to stop reading.
		for buffer := make([]byte, 32<<10); ; {
			n, err := lines.Read(buffer)
			if _, _ = os.Stdout.Write(buffer[:n]); err != nil {
				return
			}
		}
	}()
	return theirs, nil
}
