package spool

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/pipes"
)

const (
	// offeredBlocks lets workers go on while their references are on the way.
	offeredBlocks = 32
	tokenSize     = 8

	// A read of bulkRead bytes shows a program that writes faster than its output is sent.
	bulkRead = 32 << 10
	// A block is handed over once its program has been silent for pause.
	pause = 2 * time.Millisecond
	// maxTurn is how long Send may keep its caller from the job's stderr.
	maxTurn = 20 * time.Millisecond
)

// Share returns a link to the spool for local workers, or nil if none can be made. Call
// it before any buffer is written. Buffers must then be filled with Receive.
func (s *Spool) Share() *Link {
	// Unlike Getpid, this is right in a PID namespace that has no /proc of its own.
	pid, err := os.Readlink("/proc/self")
	if err != nil || s.open() != nil || unix.Pipe2(s.tokens[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
		return nil
	}
	s.link = &Link{
		File:   fmt.Sprintf("/proc/%s/fd/%d", pid, s.file.Fd()),
		Tokens: fmt.Sprintf("/proc/%s/fd/%d", pid, s.tokens[0]),
		Marker: rand.Text(),
	}
	s.offerBlocks()
	return s.link
}

// offerBlocks fills up the tokens. Counting those in the pipe also makes up for any that
// died with a worker.
func (s *Spool) offerBlocks() {
	waiting, err := unix.IoctlGetInt(s.tokens[0], unix.TIOCINQ)
	if err != nil {
		return
	}
	var tokens []byte
	for range offeredBlocks - waiting/tokenSize {
		tokens = binary.BigEndian.AppendUint64(tokens, uint64(s.allocate()))
	}
	_, _ = unix.Write(s.tokens[1], tokens) // less than PIPE_BUF, so all or nothing
}

// discard gives a free block's room back to the file system.
func (s *Spool) discard(offset int64) {
	_ = unix.Fallocate(int(s.file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, blockSize)
}

// A sender is a worker's end of a link.
type sender struct{ file, tokens int }

// senders maps a Link to a func() (sender, error). A worker serves one run, so they are never closed.
var senders sync.Map

func (l *Link) sender() (sender, error) {
	open, _ := senders.LoadOrStore(*l, sync.OnceValues(func() (s sender, err error) {
		s.file, err = unix.Open(l.File, unix.O_WRONLY|unix.O_CLOEXEC, 0)
		if err == nil {
			s.tokens, err = unix.Open(l.Tokens, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		}
		return s, err
	}))
	return open.(func() (sender, error))()
}

// Send writes data, which has just been read from a program's pipe, to the job's stdout.
// If the program writes in bulk, data goes into the spool, and so does what follows it in
// the pipe. The link may be nil.
func (l *Link) Send(stdout io.Writer, data []byte, pipe int) {
	if l != nil && len(data) >= bulkRead && len(data) <= blockSize {
		s, err := l.sender()
		if err == nil {
			data = l.sendBlocks(s, stdout, data, pipe)
		}
	}
	if len(data) > 0 {
		_, _ = stdout.Write(data) // fails only after the job has been stopped
	}
}

// sendBlocks returns the part of data that it could not send.
func (l *Link) sendBlocks(s sender, stdout io.Writer, data []byte, pipe int) (unsent []byte) {
	pipes.Grow(pipe)
	deadline := time.Now().Add(maxTurn)
	for {
		var token [tokenSize]byte
		n, _ := unix.Read(s.tokens, token[:])
		if n != tokenSize {
			return data
		}
		block := extent{offset: int64(binary.BigEndian.Uint64(token[:]))}
		if len(data) > 0 {
			n, _ = unix.Pwrite(s.file, data, block.offset)
			block.length = int64(max(n, 0))
			data = data[block.length:]
		}
		if len(data) == 0 {
			s.fill(&block, pipe, deadline)
		}
		_, err := stdout.Write(l.reference(block))
		if err != nil || block.length < blockSize || time.Now().After(deadline) || !isReadable(pipe) {
			return data
		}
	}
}

func (l *Link) reference(e extent) []byte {
	reference := binary.BigEndian.AppendUint64([]byte(l.Marker), uint64(e.offset))
	return binary.BigEndian.AppendUint64(reference, uint64(e.length))
}

// fill moves bytes from the pipe to the end of a block, for as long as they keep coming.
// After a failure they stay in the pipe.
func (s sender) fill(block *extent, pipe int, deadline time.Time) {
	for block.length < blockSize {
		end := block.offset + block.length
		n, err := unix.Splice(pipe, nil, s.file, &end, int(blockSize-block.length), unix.SPLICE_F_NONBLOCK)
		switch {
		case n > 0:
			block.length += int64(n) //nolint:unconvert // n is an int on 32-bit systems
		case !errors.Is(err, unix.EAGAIN) || time.Now().After(deadline) || !isReadable(pipe):
			return
		}
	}
}

// isReadable waits up to pause for bytes in a pipe.
func isReadable(pipe int) bool {
	events := []unix.PollFd{{Fd: int32(pipe), Events: unix.POLLIN}}
	_, _ = unix.Poll(events, int(pause.Milliseconds()))
	return events[0].Revents&unix.POLLIN != 0
}
