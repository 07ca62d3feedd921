package process

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/hashicorp/go-plugin"
)

// parent is what watchParent learns from the pipe that the parent holds open.
var parent = struct {
	settingsRead chan struct{} // closed once the next three fields are set
	socketDir    []byte
	note         []byte
	err          error

	gone        chan struct{}
	stopWorking atomic.Pointer[func()]
	// A boss is ended by its main function if that calls Parent while the parent lives,
	// and otherwise by watchParent. Whichever comes first sets this.
	endClaimed atomic.Bool
}{settingsRead: make(chan struct{}), gone: make(chan struct{})}

// Parent returns the note that the parent left for this child, and a channel that
// is closed when the parent dies or closes its pipe. Call it once, before Serve.
func Parent() (note []byte, gone <-chan struct{}, err error) {
	if !claimEnd() {
		select {} // watchParent is ending the process
	}
	<-parent.settingsRead
	if parent.err != nil {
		return nil, nil, parent.err
	}
	if _, err := executable(); err != nil {
		return nil, nil, err
	}
	return parent.note, parent.gone, os.Setenv(plugin.EnvUnixSocketDir, string(parent.socketDir))
}

// ownSocketDir returns the directory that the parent has made for this child, if it is known.
func ownSocketDir() string {
	select {
	case <-parent.settingsRead:
		if len(parent.socketDir) > 0 {
			return string(parent.socketDir)
		}
	default:
	}
	return os.Getenv(plugin.EnvUnixSocketDir)
}

// OnOrphaned has a worker call stop as soon as its boss is gone. The worker then
// kills all that it has started, and exits.
func OnOrphaned(stop func()) { parent.stopWorking.Store(&stop) }

// watchParent starts before the application's init functions, so that a child
// which hangs in one of them still ends with its parent.
func watchParent() {
	// In non-blocking mode the wait takes no thread.
	if err := syscall.SetNonblock(fds.Parent, true); err != nil {
		Exit(fmt.Errorf("%s is set, but no pool started this process: %w", roleVariable, err))
	}
	pipe := os.NewFile(uintptr(fds.Parent), "parent")
	var err error
	parent.socketDir, err = readFrame(pipe)
	if err == nil {
		parent.note, err = readFrame(pipe)
	}
	if err != nil {
		parent.err = fmt.Errorf("reading from the parent process: %w", err)
	}
	close(parent.settingsRead)
	_, _ = pipe.Read(make([]byte, 1))
	close(parent.gone)
	if claimEnd() || role == Worker {
		exitOrphaned()
	}
}

func claimEnd() bool { return parent.endClaimed.CompareAndSwap(false, true) }

// exitOrphaned kills all that this child has started, since there may be nobody else
// left to do it.
func exitOrphaned() {
	if stop := parent.stopWorking.Load(); stop != nil {
		(*stop)()
	}
	syscall.ForkLock.RLock() // no running handler can start another process
	Tree{Mark: mark, Sessions: []int{os.Getpid()}}.Kill()
	Exit(nil)
}

func appendFrame(frames, data []byte) []byte {
	return append(binary.LittleEndian.AppendUint32(frames, uint32(len(data))), data...)
}

func readFrame(r io.Reader) ([]byte, error) {
	var size uint32
	if err := binary.Read(r, binary.LittleEndian, &size); err != nil {
		return nil, err
	}
	data := make([]byte, size)
	_, err := io.ReadFull(r, data)
	return data, err
}
